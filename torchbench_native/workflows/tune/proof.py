"""Measures a recipe again in new processes, since picking the best of many inflates its gain."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import INSTANCE_MARGIN, StoppingOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.results.contents import outputs_differ
from torchbench_native.results.model import Result
from torchbench_native.sampling.rules.confirmation import FEWEST_ROUNDS, Confirmation
from torchbench_native.sampling.rules.elimination import ratio_between
from torchbench_native.stats.paired import FEWEST_REPLICATES
from torchbench_native.stats.ratios import Ratio
from torchbench_native.tuning.step import Recipe, Stage, Step
from torchbench_native.workflows.compare.interleaved import Interleaving
from torchbench_native.workflows.tune.trials import Trial, Trials

_MOST_PROCESSES = 8
_LEAST_SECONDS_IN_A_PROCESS, _MOST_SECONDS_IN_A_PROCESS = 2, 5
_LEAST_GAIN = 0.01
_CACHED_COMPILE_SHARE = 0.5  # of the time that the search took to compile


@dataclass
class Proof:
    """The measured ladder. Each ratio is a time divided by the time before."""

    result: Result
    total: Ratio
    rungs: Sequence[Ratio]  # one for each step, or none if only the whole recipe could be timed

    @property
    def is_a_gain(self) -> bool:
        return self.total.exceeds(0) is False

    def steps_without_gain(self, recipe: Recipe) -> list[Step]:
        """The steps whose rungs show no gain, except changes to a model that is then compiled."""
        return [
            step
            for step, rung in zip(recipe, self.rungs, strict=False)
            if rung.value > 1 - _LEAST_GAIN and not _may_pay_off_later(step, recipe)
        ]

    def is_as_fast_as(self, other: "Proof") -> bool:
        return self.is_a_gain and self.total.log < other.total.log + _LEAST_GAIN


def _may_pay_off_later(step: Step, recipe: Recipe) -> bool:
    later = recipe.steps[recipe.steps.index(step) + 1 :]
    return step.stage > Stage.PROCESS and any(e.compiles or e.needs_compiling for e in later)


def _opening_seconds(original: Trial, best: Trial) -> float:
    """The time to open every rung once."""
    compiling = _CACHED_COMPILE_SHARE * best.opening_seconds
    return sum(compiling if e.compiles else original.opening_seconds for e in _rungs(best.recipe))


def _sampling_seconds(original: Trial, best: Trial) -> float:
    half = _opening_seconds(original, best) / 2
    return max(_LEAST_SECONDS_IN_A_PROCESS, min(half, _MOST_SECONDS_IN_A_PROCESS))


def seconds_needed(original: Trial, best: Trial, call_ns: float) -> float:
    """The time to keep for the proof, including its check of the outputs."""
    calls = FEWEST_ROUNDS * len(_rungs(best.recipe)) * original.sampler.cycle
    sampling = max(_sampling_seconds(original, best), calls * call_ns / 1e9)
    return (FEWEST_REPLICATES + 1) * (_opening_seconds(original, best) + sampling)


def _rungs(recipe: Recipe) -> list[Recipe]:
    return [Recipe(recipe.steps[:count]) for count in range(len(recipe) + 1)]


def _measured(
    trials: Trials, recipes: Sequence[Recipe], each_seconds: float, deadline: float
) -> Proof:
    # Here max_time only scales the warm-up, and the sampling of a script's lines.
    options = StoppingOptions(
        processes=_MOST_PROCESSES,
        max_time=FEWEST_REPLICATES * each_seconds,
        timeout=trials.timeout,
    )
    with executor_for([*map(trials.spec_for, recipes)], options, trials.pool) as executor:
        rule = Confirmation(options, each_seconds, deadline - time.monotonic())
        turns = Interleaving(executor, options, verdict=rule)
        result, last = turns.measure(), len(recipes) - 1
    # This comparison has also called both on new input values.
    for each in (e for e in result.comparisons if e.candidate == result.benchmarks[-1].name):
        if each.has_wrong_answers:
            raise UsageError(f"In the proof, {each.objection}.")
        is_comparable = each.phase == "forward" and not recipes[-1].is_lossy
        if is_comparable and outputs_differ(each.output_difference or {}):
            raise UsageError("Its outputs differ on inputs that the search did not see.")
    total = ratio_between(turns.history, last, 0)
    # The user's own process is one more instance, whose memory lies elsewhere.
    widened = Ratio(total.log, math.hypot(total.radius, math.log1p(INSTANCE_MARGIN)))
    rungs = [ratio_between(turns.history, index + 1, index) for index in range(last)]
    return Proof(result, widened, rungs if last == len(recipes[-1]) else [])


def prove(trials: Trials, original: Trial, best: Trial, deadline: float) -> Proof:
    """Times every rung of the ladder in new processes, until the total is precise."""
    rungs, each_seconds = _rungs(best.recipe), _sampling_seconds(original, best)
    try:
        return _measured(trials, rungs, each_seconds, deadline)
    except BenchmarkError as error:  # the search may never have run some of the middle rungs
        if error.model_name not in [trials.spec_for(each).name for each in rungs[1:-1]]:
            raise
    return _measured(trials, [rungs[0], rungs[-1]], each_seconds, deadline)
