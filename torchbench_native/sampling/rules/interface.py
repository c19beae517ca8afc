"""What a stopping rule must decide."""

from collections.abc import Iterator

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.turns import TakeSamples, Turn, turn_length

# With no --max-time, a slow model may take this long to reach the fewest replicates or rounds.
PATIENCE_SECONDS = 60


class StoppingRule:
    """Decides when a turn, a replicate and the whole measurement end. It never measures."""

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        """What one model does in this round. Each turn is taken before the next is asked for."""
        yield TakeSamples(turn_length(sampler))

    def wants_round(self, history: History) -> bool:
        """Another in the current replicate."""
        raise NotImplementedError

    def wants_replicate(self, history: History) -> bool:
        return False

    def progress(self, history: History) -> float:
        """The share that is done."""
        raise NotImplementedError

    def status(self, history: History) -> str:
        """The answer so far, for the progress bar."""
        return ""
