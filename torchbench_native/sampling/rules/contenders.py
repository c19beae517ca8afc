"""Stop after a few cold starts of each model, and sooner for those that are far behind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from torchbench_native.errors import BenchmarkError
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.turns import TakeSamples, Turn

_USUAL_ROUNDS, _FAR_BEHIND = 3, 1.5


@dataclass
class Contenders(StoppingRule):
    """Takes cold starts in rounds, dropping models that fail or are far behind.

    If `rounds` is given, no model is dropped for being behind.
    """

    rounds: int | None
    after_failure: Callable[[], object]
    failed: dict[Sampler, BenchmarkError] = field(default_factory=dict)

    def wants_round(self, history: History) -> bool:
        replicate = history.current
        self._wanted = [each for each in replicate.samplers if each not in self.failed]
        if replicate.rounds and self.rounds is None:
            best = {each: min(replicate.samples[each])[0] for each in self._wanted}
            self._wanted = [each for each in best if best[each] < _FAR_BEHIND * min(best.values())]
        return replicate.rounds < (self.rounds or _USUAL_ROUNDS)

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        def on_failure(error: BenchmarkError) -> None:
            self.failed[sampler] = error
            self.after_failure()

        if sampler in self._wanted:
            yield TakeSamples(1, on_failure=on_failure)
