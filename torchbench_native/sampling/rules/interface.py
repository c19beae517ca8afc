"""The interface of a stopping rule."""

from collections.abc import Iterator

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.turns import TakeSamples, Turn, turn_length

# Without --max-time, a slow model gets this long to reach the minimum number of replicates or
# rounds.
PATIENCE_SECONDS = 60


class StoppingRule:
    """Decides when a turn, a replicate and the whole measurement end. It never measures."""

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        """Yields one model's turns for this round. Each is taken before the next is requested."""
        yield TakeSamples(turn_length(sampler))

    def wants_round(self, history: History) -> bool:
        """Whether to run another round in the current replicate."""
        raise NotImplementedError

    def wants_replicate(self, history: History) -> bool:
        return False

    def progress(self, history: History) -> float:
        """The share that is done."""
        raise NotImplementedError

    def status(self, history: History) -> str:
        """The estimate so far, for the progress bar."""
        return ""
