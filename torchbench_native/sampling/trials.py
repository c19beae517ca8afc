"""The turn of a server: a trial of requests at one rate."""

from dataclasses import dataclass

from torchbench_native.processes.executors.serving import NO_LIMIT, Server
from torchbench_native.processes.sampler import Sampler


@dataclass(frozen=True)
class SendRequests:
    """A trial, which ends early once more than `most_misses` responses have exceeded the bound."""

    rate: float
    count: int
    bound_ns: int = NO_LIMIT
    most_misses: int = NO_LIMIT
    continues: bool = False  # it extends the trial before it

    def take(self, sampler: Sampler) -> list[float]:
        """Runs the trial. Its outcome goes in the server's `trials`, and it returns no samples."""
        assert isinstance(sampler, Server)
        sampler.send(self.rate, self.count, self.bound_ns, self.most_misses)
        if self.continues:
            sampler.join_last_trials()
        return []
