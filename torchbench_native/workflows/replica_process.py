"""The code that each replica runs, in a worker's child. Like host code, it needs only torch."""

import functools
import os
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchbench_native import system
from torchbench_native.processes import failures
from torchbench_native.processes.executors.in_process import InProcess
from torchbench_native.processes.sampler import Block, Samples
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.in_step import RoundInStep
from torchbench_native.sampling.loop import Hooks, sample
from torchbench_native.sampling.rules.fixed_rounds import FixedRounds
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec


@dataclass
class ReplicaSamples:
    """One replica's samples. `samples` has the warm-up and the rounds in which all replicas ran."""

    samples: Samples
    together: list[list[Block]]  # for each round
    alone: dict[int, list[Block]]  # for the rounds in which this replica also ran alone


@dataclass
class ReplicaJob:
    """A callable that runs all replicas. Its process can fork, having no thread pool or device."""

    spec: ModelSpec
    cores: list[list[int]]  # for each replica
    warm_up: WarmUp
    counts: Sequence[int | None]
    budget: float

    def _measure(self, rank: int) -> ReplicaSamples:
        from torchbench_native.processes.launcher import meet

        def pin(_replicate: Replicate) -> None:
            for thread in system.threads():  # OMP_PROC_BIND would have moved them
                system.pin(self.cores[rank], thread)

        history = History(InProcess([self.spec], callers=False))
        rounds = [
            RoundInStep(index, index % len(self.cores) == rank, meet, calls, self.budget)
            for index, calls in enumerate(self.counts)
        ]
        sample(history, FixedRounds(rounds), self.warm_up, hooks=Hooks(before_rounds=pin))
        (sampler,) = history.current.samplers
        blocks = [each for each in sampler.blocks if each.warmup]
        blocks += [each for round_ in rounds for each in round_.together]
        samples = Samples(sampler.opened, blocks, sampler.settled, sampler.findings)
        alone = {each.index: each.alone for each in rounds if each.works_alone}
        return ReplicaSamples(samples, [each.together for each in rounds], alone)

    def _replica(self, folder: str) -> None:
        outcome = failures.attempt(self.spec.name, self._measure, int(rank := os.environ["RANK"]))
        Path(folder, rank).write_bytes(pickle.dumps(outcome))

    def __call__(self) -> list[ReplicaSamples]:
        from torchbench_native.processes.launcher import Launch, LostTouchError, launch_replicas

        with tempfile.TemporaryDirectory() as folder:
            count, store = len(self.cores), f"file://{folder}/store"
            how = Launch(count, "gloo", store, cores=self.cores, start_method="fork")
            launch_replicas(how, functools.partial(self._replica, folder), self.spec.name)
            outcomes = [pickle.loads(Path(folder, str(i)).read_bytes()) for i in range(count)]
        for outcome in sorted(outcomes, key=lambda each: isinstance(each.error, LostTouchError)):
            # Raise the root cause, not the failures that it caused in other replicas.
            outcome.unwrap()
        return [each.value for each in outcomes]
