"""What a stopping rule must decide."""

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.turns import turn_length

# With no --max-time, a slow model may take this long to reach the fewest replicates or rounds.
PATIENCE_SECONDS = 60


class StoppingRule:
    """When a turn, a replicate and the whole measurement end."""

    def take_turn(self, sampler: Sampler, history: History) -> list[float]:
        return sampler.take(turn_length(sampler))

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
