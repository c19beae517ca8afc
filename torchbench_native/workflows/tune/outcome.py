"""The recipe that a run of `tune` ends with, and the result that describes it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchbench_native.results.details.tuning import Tuning, TuningStep
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.stats.ratios import Ratio
from torchbench_native.tuning.step import Step
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder
from torchbench_native.workflows.tune import lines
from torchbench_native.workflows.tune.proof import Proof
from torchbench_native.workflows.tune.search import Search
from torchbench_native.workflows.tune.trials import Trial

# These notices are about the proof's other rungs, or repeat what the checks have settled.
_NOT_ABOUT_THE_RESULT = ("outputs_differ", "took_longer", "recompiled", "same_code", "heavy_tail")


@dataclass
class Outcome:
    """A recipe, with its proof if it has one. If nothing helped, `best` is the original."""

    best: Trial
    proof: Proof | None = None
    checked: str = ""  # a sentence on how well its outputs agree
    failed_proof: Proof | None = None  # of another recipe, which then showed no gain


def _about_other_work(notices: Sequence[Notice]) -> list[Notice]:
    return [each for each in notices if each.code == "busy_machine"][:1]


def _measurements(outcome: Outcome, original: Trial) -> Result:
    if outcome.proof:
        result = outcome.proof.result
        result.comparisons = []
        # Each rung repeats the notices of the original.
        firsts = {each.code: each for each in reversed(result.notices)}
        result.notices = [e for e in firsts.values() if e.code not in _NOT_ABOUT_THE_RESULT]
        return result
    builder, samplers = BenchmarkBuilder(original.spec), [original.sampler]
    benchmark = builder.benchmark(samplers)
    notices = builder.notices(samplers, benchmark, paired=True)
    later = outcome.failed_proof.result.notices if outcome.failed_proof else []
    return builder.result(samplers, [benchmark], _about_other_work([*notices, *later]))


def _inverse(ratio: Ratio) -> Ratio:
    return Ratio(-ratio.log, ratio.radius)


def _ladder(outcome: Outcome, original: Trial, ns: float) -> Iterator[TuningStep]:
    """A row for each kept step, starting from the original's time."""
    for index, step in enumerate(outcome.best.recipe):
        row = TuningStep(step.name, True, step.code, step.lossy)
        row.edits = [*lines.edits(step, original.traits)] if original.traits.is_script else []
        if outcome.proof and outcome.proof.rungs:
            gain = _inverse(outcome.proof.rungs[index])
            row.speed_up, row.interval = gain.value, gain.interval
            row.time_ns = ns = ns / gain.value
        yield row


def _add_totals(found: Tuning, outcome: Outcome, search: Search) -> None:
    best, proof = outcome.best, outcome.proof
    total = _inverse(proof.total) if proof else Ratio(math.log(search.speed_up), math.inf)
    found.speed_up, found.interval, found.checked = total.value, total.interval, outcome.checked
    assert found.baseline_ns is not None
    if proof and proof.rungs:  # the rungs' trimmed means do not multiply out exactly
        found.steps[len(best.recipe) - 1].time_ns = found.baseline_ns / total.value
    # The first recipe to be compiled filled the compiler's caches for the later ones.
    spent = search.longest_compile_ns if best.recipe.compiles else best.traits.one_off_ns
    found.one_off_ns = max(0, spent - search.original.traits.one_off_ns)
    if (saving := found.baseline_ns * (1 - 1 / total.value)) > 0:
        found.pays_off_after = math.ceil(found.one_off_ns / saving)


def result_of(outcome: Outcome, original: Trial, search: Search, offered: Sequence[Step]) -> Result:
    result, recipe = _measurements(outcome, original), outcome.best.recipe
    summary = result.benchmarks[0].series[0].summary if result.benchmarks[0].series else None
    found = result.tuning = Tuning(original.spec.name, [], code=lines.all_code(recipe))
    found.baseline_ns = summary.p50 if summary else search.original_ns
    found.steps += _ladder(outcome, original, found.baseline_ns)
    for step in (each for each in offered if each.name not in recipe.names):
        reason = search.reasons.get(step.name, "It was not tried.")
        found.steps.append(TuningStep(step.name, False, step.code, step.lossy, reason))
    if recipe:
        _add_totals(found, outcome, search)
    return result
