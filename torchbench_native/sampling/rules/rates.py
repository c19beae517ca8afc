"""Stop when each server has been tried at each of a list of request rates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.serving import Server
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.trials import SendRequests
from torchbench_native.sampling.turns import Turn
from torchbench_native.stats.tails import requests_needed
from torchbench_native.syntax.quantities import Bound

MOST_REQUESTS = 1_000_000
LONGEST_SECONDS = 30  # per rate, unless more is requested or a bound needs more
_USUAL_REQUESTS, _SHORTEST_SECONDS, _MOST_UNASKED = 1000, 5, 100_000
_LONGEST_FOR_A_BOUND = 120
_USUAL_LOADS, _SECONDS_FOR_EACH = (0.25, 0.5, 0.7, 0.85), 10
_FEWEST_REQUESTS = 10


def requests_at(rate: float, options: StoppingOptions, bound: Bound | None) -> int:
    if options.iterations is not None:
        return options.iterations
    if options.max_time:
        return min(round(rate * options.max_time), MOST_REQUESTS)
    wanted, longest = _USUAL_REQUESTS, LONGEST_SECONDS
    if bound:
        wanted, longest = max(wanted, requests_needed(2, bound.percentile)), _LONGEST_FOR_A_BOUND
    return round(min(max(wanted, rate * _SHORTEST_SECONDS), rate * longest, _MOST_UNASKED))


@dataclass
class GivenRates(StoppingRule):
    """Runs a trial at each rate. The default rates are shares of each server's peak throughput."""

    rates: Sequence[float]
    options: StoppingOptions
    bound: Bound | None
    after_trial: Callable[[Server], None]

    def wants_round(self, history: History) -> bool:
        return history.current.rounds < len(self.rates or _USUAL_LOADS)

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        assert isinstance(sampler, Server)
        index = history.current.rounds
        rate = self.rates[index] if self.rates else tidy(_USUAL_LOADS[index] * sampler.saturation)
        count = requests_at(rate, self.options, self.bound)
        if not self.rates and self.options.iterations is None:
            most = count if self.options.max_time else round(rate * _SECONDS_FOR_EACH)
            count = max(_FEWEST_REQUESTS, min(count, most))
        yield SendRequests(rate, count)
        self.after_trial(sampler)

    def progress(self, history: History) -> float:
        return history.current.rounds / len(self.rates or _USUAL_LOADS)


def tidy(rate: float) -> float:
    """Rounds a rate that we chose to the three digits that will be shown."""
    return float(f"{rate:.3g}")
