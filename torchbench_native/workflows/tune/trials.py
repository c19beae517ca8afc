"""Opens each recipe in a process of its own, so that its global state never reaches a rival."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torchbench_native import protocol
from torchbench_native.errors import UsageError
from torchbench_native.models.changes import Traits
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.already_open import AlreadyOpen
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.processes.scripts.files import MadeFiles
from torchbench_native.results.workloads import WHOLE_SCRIPT
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.rules.screening import Screening, screened_ratio
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.ratios import Ratio
from torchbench_native.tuning.step import Recipe

_WARM_UP_SECONDS, _SCREENING_SECONDS = 0.5, 2.5


@dataclass
class Trial:
    """A recipe that is open and warm."""

    recipe: Recipe
    spec: ModelSpec
    sampler: Sampler
    traits: Traits
    opening_seconds: float
    process: contextlib.ExitStack  # closing it ends the process


class Trials(contextlib.ExitStack):
    """The processes of one search. Leaving it ends those that are still open."""

    def __init__(self, given: ModelSpec, pool: WorkerPool, timeout: float | None) -> None:
        super().__init__()
        self.given, self.pool, self.timeout = given, pool, timeout
        self.made = self.enter_context(MadeFiles())  # by all the processes of a script

    def spec_for(self, recipe: Recipe, base: ModelSpec | None = None, **check: Any) -> ModelSpec:
        """`check` holds the fields of Changes that a process has if it is checked, not timed."""
        base = base or self.given
        # We time a model in eval mode, which some steps need before the host would set it.
        first = [] if base.trains or base.source.runs_itself else ["model.eval()"]
        name = f"{base.name} with {recipe}" if recipe else base.name
        changes = dataclasses.replace(
            recipe.changes(first), shared_folder=self.made.folder, **check
        )
        own = base.changed(name=name, tuning=changes)
        return own.changed(**recipe.settings) if own.workload.kind == "generate" else own

    @contextlib.contextmanager
    def opened(self, spec: ModelSpec) -> Iterator[Sampler]:
        with executor_for([spec], StoppingOptions(timeout=self.timeout), self.pool) as executor:
            if executor.specs[0].workload is WHOLE_SCRIPT:
                cause = f"No loop was found in `{spec.name}`, so it has no step to tune."
                raise UsageError(cause, "Name its step with --step FILE.py:FUNCTION.")
            with executor.replicate() as (sampler,):
                yield sampler

    def start(self, recipe: Recipe) -> Trial:
        spec, began = self.spec_for(recipe), time.monotonic()
        with contextlib.ExitStack() as process:
            sampler = process.enter_context(self.opened(spec))
            WarmUp(None, _WARM_UP_SECONDS, batches=True).run(sampler, time.monotonic)
            traits = sampler.ask(protocol.GetTraits())
            kept = self.enter_context(process.pop_all())
        return Trial(recipe, spec, sampler, traits, time.monotonic() - began, kept)

    def evidence(self, recipe: Recipe, skipped: int, base: ModelSpec) -> protocol.Evidence:
        spec = self.spec_for(recipe, base, is_checked=True, evidence_after=skipped)
        with self.opened(spec) as sampler:
            for _ in range(skipped + protocol.EVIDENCE_STEPS):
                sampler.take(1, warmup=True)
            return sampler.ask(protocol.GetEvidence())


def screen(incumbent: Trial, rival: Trial, slowdown: float) -> Ratio:
    """Returns the rival's time over the incumbent's, from a short run of interleaved turns."""
    both = incumbent, rival
    longest = max(each.sampler.shortest_turn_ns for each in both)
    for each in both:
        each.sampler.shortest_turn_ns = longest
    history = History(AlreadyOpen([each.spec for each in both], [each.sampler for each in both]))
    sample(history, Screening(_SCREENING_SECONDS, slowdown), WarmUp(0))
    return screened_ratio(history)
