"""The real comparison method, run again and again on times that real models took."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

from tests.support.simulation import SimulatedMachine
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.sampler import Sampler
from torchbench_native.workflows.compare.interleaved import Interleaving

Process = list[list[float]]  # each side's calls in one process, warm-up first


class Replay(SimulatedMachine):
    """Replays recorded processes, assigning their two instances to the sides at random."""

    def __init__(
        self,
        processes: Sequence[Process],
        set_up_ns: float,
        seed: int,
        levels: Sequence[float] = (1, 1),
    ) -> None:
        """Replays a comparison, with each side's times multiplied by its level."""
        super().__init__(self._side(0, levels[0]), self._side(1, levels[1]), seed=seed)
        self._processes, self._set_up_ns = processes, set_up_ns

    def _side(self, side: int, level: float) -> Any:
        def took(calls: int, _seconds: float) -> float:
            if calls == len(self._now[side]):  # it outlasts the recording, so another goes on
                self._now[side] += self._more[side]
            return level * self._now[side][calls]

        return took

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        self._now = [[*side] for side in self.random.sample(self.random.choice(self._processes), 2)]
        self._more = [side[len(side) // 4 :] for side in self.random.choice(self._processes)]
        self.random.shuffle(self._more)
        self.now_ns += self._set_up_ns
        with super().replicate() as samplers:
            yield samplers


def recorded(documents: Sequence[Any]) -> tuple[list[Process], float]:
    """The processes of a model compared with itself, and the nanoseconds of each one's set-up."""
    processes: list[Process] = []
    for document in documents:
        sides = (each["series"][0]["runs"] for each in document["benchmarks"])
        processes += [
            [r["warmup"] + r["samples"] for r in runs] for runs in zip(*sides, strict=True)
        ]
    seconds = sum(each["comparisons"][0]["seconds"] for each in documents)
    set_up_ns = max(0, 1e9 * seconds - sum(sum(map(sum, e)) for e in processes)) / len(processes)
    return processes, set_up_ns


def verdicts(documents: Sequence[Any], count: int) -> list[str]:
    processes, set_up_ns = recorded(documents)
    machines = (Replay(processes, set_up_ns, seed) for seed in range(count))
    results = (Interleaving(each, StoppingOptions()).measure(random.Random(0)) for each in machines)
    return [result.comparisons[0].verdict for result in results]
