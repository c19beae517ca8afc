"""What a measurement has done so far. Stopping rules read it, and results are built from it."""

from collections import defaultdict
from dataclasses import dataclass, field

from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import Readings


@dataclass
class TimedReference:
    """The reference workload's readings between two rounds."""

    readings: Readings
    blocks: dict[Sampler, int]  # how many blocks each sampler had taken by then


@dataclass
class Replicate:
    """One opening of the models, and its rounds. Times are those of History.elapsed."""

    samplers: list[Sampler]  # interleaved: one for each model, then any that a workflow adds
    started: float
    warm: float = 0  # when the rounds began
    rounds: int = 0
    complete: bool = False
    # For each sampler, the samples of each of its turns.
    samples: dict[Sampler, list[list[float]]] = field(default_factory=lambda: defaultdict(list))
    # Each sampler's first block after warm-up.
    start: dict[Sampler, int] = field(default_factory=dict)
    reference: list[TimedReference] = field(default_factory=list)

    @property
    def overhead(self) -> float:
        return self.warm - self.started


@dataclass
class History:
    """The replicates of a measurement. It survives a failure, so finished samples are kept."""

    executor: Executor
    replicates: list[Replicate] = field(default_factory=list)
    began: float | None = None
    first_opening: float = 0  # the seconds before that, for loading and for the first calls
    samples: int = 0  # the first model's samples, without warm-up

    @property
    def current(self) -> Replicate:
        return self.replicates[-1]

    @property
    def complete(self) -> list[Replicate]:
        return [each for each in self.replicates if each.complete]

    def elapsed(self) -> float:
        """Seconds since the end of the very first calls."""
        return 0 if self.began is None else self.executor.seconds() - self.began

    def after_another_replicate(self) -> float:
        """What `elapsed` would be after another replicate as long as the current one."""
        return 2 * self.elapsed() - self.current.started

    def count_as_warm_up(self) -> None:
        """Reclassifies all the rounds so far, which are the first replicate's, as warm-up."""
        replicate, self.samples = self.current, 0
        for block in (block for sampler in replicate.samplers for block in sampler.blocks):
            block.warmup = True
        replicate.samples.clear()
        replicate.rounds, replicate.complete, replicate.warm = 0, False, self.elapsed()

    def samplers_of(self, model: int) -> list[Sampler]:
        return list(dict.fromkeys(each.samplers[model] for each in self.replicates))
