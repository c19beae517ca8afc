"""What a measurement has done so far. Rules decide on it, and results are built from it."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field

from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler
from torchbench_native.stats.ratios import Ratio, paired_log_ratio, paired_ratio


@dataclass
class Replicate:
    """One opening of the models, and its rounds. Times are those of History.elapsed."""

    samplers: list[Sampler]  # that take turns: one for each model, then any that a workflow adds
    started: float
    warm: float = 0  # when the rounds began
    rounds: int = 0
    complete: bool = False
    # The typical nanoseconds of a call in each of a sampler's turns.
    turns: dict[Sampler, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def overhead(self) -> float:
        return self.warm - self.started

    @functools.cached_property
    def log_ratios(self) -> list[float]:
        """Once it is complete: of each later model's time to the first's."""
        baseline, *others = (self.turns[each] for each in self.samplers)
        return [paired_log_ratio(baseline, each) for each in others]


@dataclass
class History:
    """It outlives a failure, so that the samples that were finished are not lost."""

    executor: Executor
    replicates: list[Replicate] = field(default_factory=list)
    began: float | None = None
    samples: int = 0  # of the first model, without warm-up

    @property
    def current(self) -> Replicate:
        return self.replicates[-1]

    def elapsed(self) -> float:
        """Seconds since the end of the very first calls."""
        return 0 if self.began is None else self.executor.seconds() - self.began

    def after_another_replicate(self) -> float:
        """What `elapsed` would be, if the next took as long as the current one has."""
        return 2 * self.elapsed() - self.current.started

    def samplers_of(self, model: int) -> list[Sampler]:
        return list(dict.fromkeys(each.samplers[model] for each in self.replicates))

    def log_ratios(self) -> list[list[float]]:
        """For each model after the first, one for each complete replicate."""
        complete = [each.log_ratios for each in self.replicates if each.complete]
        return [[each[index] for each in complete] for index in range(len(self.executor.specs) - 1)]

    def ratios(self, family: int) -> list[Ratio]:
        """Of each later model's time to the first's. Empty until a replicate is complete."""
        candidates = self.log_ratios()
        return [paired_ratio(each, max(len(candidates), family)) for each in candidates if each]
