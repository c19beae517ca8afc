"""Runs `tune` from start to end: the search, the proof, and the kept file."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Sequence

from torchbench_native import protocol, tuning
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.models.changes import Traits
from torchbench_native.options import INSTANCE_MARGIN, TUNE_SECONDS, StoppingOptions, TuneOptions
from torchbench_native.processes.executors.choosing import refuse_live
from torchbench_native.processes.live_models import in_files
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.contents import tolerance_for
from torchbench_native.results.model import Result
from torchbench_native.results.workloads import FORWARD
from torchbench_native.spec import ModelSpec
from torchbench_native.text import listed
from torchbench_native.tuning.step import Recipe, Step
from torchbench_native.workflows import layers
from torchbench_native.workflows.tune import lines, proof
from torchbench_native.workflows.tune.checks import Check, EvidenceCheck, OutputCheck
from torchbench_native.workflows.tune.outcome import Outcome, result_of
from torchbench_native.workflows.tune.search import Search
from torchbench_native.workflows.tune.trials import Trial, Trials

_PROFILE_SECONDS, _SHORTEST_TIME_WITH_A_PROFILE = 1, 120
_QUIET_AUTOTUNING = {
    "TORCHINDUCTOR_AUTOTUNE_NUM_CHOICES_DISPLAYED": "0",
    "TORCHINDUCTOR_MAX_AUTOTUNE_REPORT_CHOICES_STATS": "0",
}
Tell = Callable[[str], None]


def _check_request(spec: ModelSpec, asked: TuneOptions) -> None:
    if spec.runtime.has_own_threads:
        cause = f"{spec.name} is an {spec.source.format.title} file, and `tune` stays in torch."
        raise UsageError(cause, "Give the model that it was made from, or use `formats`.")
    if asked.keep and spec.source.runs_itself:
        raise UsageError("--keep is for a model.", "Leave it out: a script's edits are printed.")
    if asked.metric and spec.workload is not FORWARD:
        raise UsageError("--metric is for a model's forward pass.", "Leave it out.")
    if asked.keep:
        lines.check_folder(asked.keep)


def _traits(original: Trial) -> Traits:
    traits, sampler, spec = original.traits, original.sampler, original.spec
    traits.is_script = spec.source.runs_itself
    traits.phase = "forward" if traits.is_script else spec.workload.name
    traits.phase = "train" if sampler.opened.settings["mode"] == "train" else traits.phase
    traits.data_share = sum(sampler.column("data", True)) / sum(sampler.column(warmup=True))
    return traits


def _reason_to_leave_out(step: Step, spec: ModelSpec, asked: TuneOptions) -> str | None:
    has_data = spec.work.data or spec.work.loader is not None or spec.source.runs_itself
    if step.lossy and asked.exact:
        return "It lowers the precision, and --exact was given."
    if step.lossy and not has_data:
        return "It lowers the precision, so it must be checked on real data. Give --data."
    if step.group == "threads" and spec.process.threads:
        return "--threads was given."
    return None


def _offered(traits: Traits, only: Sequence[str]) -> list[Step]:
    steps = [step for offer in tuning.OFFERS for step in offer(traits)]
    if not any(each.compiles for each in steps):
        steps = [each for each in steps if not each.needs_compiling]
    names = [each.name for each in steps]
    wanted = [name.strip() for each in only for name in each.split(",")]
    if unknown := [name for name in wanted if name not in names]:
        cause = f"No step named {unknown[0]!r} applies to this model."
        raise UsageError(cause, f"Use any of {listed(names, 30)}.")
    return [each for each in steps if not wanted or each.name in wanted]


class _Run:
    """One run of `tune`."""

    def __init__(
        self, trials: Trials, asked: TuneOptions, seconds: float, scratch: str, tell: Tell
    ) -> None:
        self._trials, self._asked, self._tell = trials, asked, tell
        self._began = time.monotonic()
        self._deadline, spec = self._began + seconds, trials.given
        tell(f"Measuring {spec.name} as it is")
        self._findings = self._profile() if seconds >= _SHORTEST_TIME_WITH_A_PROFILE else []
        self._check: Check
        if spec.workload is FORWARD:
            self._check = OutputCheck(trials, asked, scratch)
        self._original = original = trials.start(Recipe())
        if spec.workload is not FORWARD:
            self._check = EvidenceCheck(
                trials, asked, tolerance_for(original.sampler.opened.settings)
            )
        self._steps = _offered(_traits(original), asked.only)
        reasons = {e.name: _reason_to_leave_out(e, spec, asked) for e in self._steps}
        self._left_out = {name: reason for name, reason in reasons.items() if reason}
        self._building: list[str] = []
        self._proven_so_far: Outcome | None = None
        self._saved = os.path.join(scratch, lines.ORIGINAL)
        if asked.keep:
            self._building = original.sampler.ask(protocol.GetBuildingCode(self._saved))
        self._search = Search(trials, original, self._check, self._deadline, tell)

    def _profile(self) -> list[str]:
        """The codes of the profile's findings. They only order the search, so it may fail."""
        trials = self._trials
        options = StoppingOptions(max_time=_PROFILE_SECONDS, timeout=trials.timeout)
        with contextlib.suppress(BenchmarkError):
            (found,) = layers.profile([trials.spec_for(Recipe())], options, trials.pool).benchmarks
            return [each.code for each in found.findings or ()]
        return []

    def _prove(self, trial: Trial) -> tuple[proof.Proof, str]:
        """Returns a recipe's proof, and a sentence on how well its outputs agree."""
        self._tell(f"Measuring {trial.recipe} again, in new processes")
        checked = self._check(trial.recipe, held_out=True)
        return proof.prove(self._trials, self._original, trial, self._deadline), checked

    def _without_lucky_steps(self, best: Trial, proven: proof.Proof) -> Outcome | None:
        """Proves a recipe again without the steps that only won in the search by luck."""
        rest = functools.reduce(Recipe.without, proven.steps_without_gain(best.recipe), best.recipe)
        needed = proof.seconds_needed(self._original, best, self._search.original_ns)
        if not 0 < len(rest) < len(best.recipe) or time.monotonic() + needed > self._deadline:
            return None
        with contextlib.suppress(BenchmarkError):
            (trial := self._trials.start(rest)).process.close()
            again, checked = self._prove(trial)
            if again.is_as_fast_as(proven):
                reason = "In new processes it showed no gain."
                self._search.reasons |= dict.fromkeys(best.recipe.names - rest.names, reason)
                return Outcome(trial, again, checked)
        return None

    def _proven(self) -> Outcome:
        """Proves the best recipe. If its outputs fail, the best before it gets its turn."""
        search = self._search
        search.best.process.close()
        while (best := search.best).recipe:
            try:
                proven, checked = self._prove(best)
            except BenchmarkError as error:
                search.reject_best(error.cause)
                continue
            if not proven.is_a_gain:
                return self._after_no_gain(best.recipe, proven)
            self._proven_so_far = Outcome(best, proven, checked)
            return self._without_lucky_steps(best, proven) or self._proven_so_far
        return Outcome(self._original)

    def _after_no_gain(self, recipe: Recipe, proven: proof.Proof) -> Outcome:
        """Searches again without the steps that the proof showed to be a loss, if there are any.

        One thread wins while another program is busy, for example, and then hides other gains.
        """
        losses = {
            step.name: f"In new processes it was {rung.value:.2f}x slower."
            for step, rung in zip(recipe, proven.rungs, strict=False)
            if rung.exceeds(INSTANCE_MARGIN)
        }
        if not losses:
            reason = f"In new processes it showed no clear gain ({1 / proven.total.value:.2f}x)."
            self._search.reasons |= dict.fromkeys(recipe.names, reason)
            return Outcome(self._original, failed_proof=proven)
        self._left_out |= losses
        self._tell(f"Searching again, without {listed([*losses])}")
        original = self._trials.start(Recipe())
        self._search = Search(self._trials, original, self._check, self._deadline, self._tell)
        return self._searched_and_proven()

    def _searched_and_proven(self) -> Outcome:
        search = self._search
        search.reasons = dict(self._left_out)
        search.original.sampler.take(search.original.sampler.cycle)
        search.run([e for e in self._steps if e.name not in self._left_out], self._findings)
        return self._proven()

    def _keep(self, outcome: Outcome) -> str | None:
        """Writes the file that --keep asks for, and returns its path."""
        keep, original, recipe = self._asked.keep, self._original, outcome.best.recipe
        # An unconfirmed recipe must not replace one that an earlier run has proven.
        if not keep or (not outcome.proof and os.path.exists(os.path.join(keep, lines.FILE))):
            return None
        may_skip_autograd = "autograd" not in original.sampler.opened.settings
        body = lines.body(original.spec, recipe, original.traits, may_skip_autograd)
        return lines.write(keep, recipe, [*self._building, *body], self._saved)

    def _result(self, outcome: Outcome) -> Result:
        result = result_of(outcome, self._original, self._search, self._steps)
        assert result.tuning is not None
        result.tuning.seconds = time.monotonic() - self._began
        try:
            result.tuning.file = self._keep(outcome)
        except (KeyboardInterrupt, BenchmarkError) as stop:
            stop.result = result  # type: ignore[union-attr]
            raise
        return result

    def finish(self) -> Result:
        try:
            outcome = self._searched_and_proven()
        except (KeyboardInterrupt, BenchmarkError) as stop:
            so_far = self._proven_so_far or Outcome(self._search.best)
            stop.result = self._result(so_far)  # type: ignore[union-attr]
            raise
        result = self._result(outcome)
        if self._trials.given.source.runs_itself:
            result.benchmarks[0].metrics["files_made"] = self._trials.made.listed([])
        return result


def tune(
    spec: ModelSpec, options: StoppingOptions, asked: TuneOptions, tell: Tell = lambda _line: None
) -> Result:
    _check_request(spec, asked)
    with contextlib.ExitStack() as undo:
        pool = undo.enter_context(WorkerPool(variables=_QUIET_AUTOTUNING, shares_imports=True))
        # An idle worker owns the scratch folder, since it cleans up even if this process is killed.
        scratch = os.path.join(undo.enter_context(pool.bare(spec, None)).folder, "tune")
        os.mkdir(scratch)
        refuse_live([spec := in_files(spec, scratch)], "Tuning")
        trials = undo.enter_context(Trials(spec, pool, options.timeout))
        return _Run(trials, asked, options.max_time or TUNE_SECONDS, scratch, tell).finish()
