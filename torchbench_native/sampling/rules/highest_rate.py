"""Stop when the highest request rate that meets a latency bound is known, or the time is up.

Confirming one rate takes hundreds of requests, so there is time for only a few rates. They are
chosen by simulating the queue with the measured call times.

After a stray miss a trial continues, for up to two more misses than it planned for. That can raise
the false-positive rate, for a bound that is only just violated, from 1% to about 3%.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from torchbench_native.processes.executors.serving import Server, Traffic
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.rules.rates import tidy
from torchbench_native.sampling.trials import SendRequests
from torchbench_native.sampling.turns import Turn
from torchbench_native.stats import tails
from torchbench_native.syntax.quantities import Bound

_USUAL_SECONDS, _SECONDS_FOR_A_FIRST_RATE = 90, 240
_FIRST_LOADS, _SHARE_OF_EACH = (0.2, 0.45, 0.7), 1 / 30  # short trials, to measure call times
_TRIAL_SECONDS, _MOST_REQUESTS = 8, 100_000
_SECONDS_IF_HOPELESS = 15
_MORE_MISSES = 2  # allowed beyond the planned number
_RESOLUTION, _STEP = 1.1, 1.03
_STEP_DOWN, _STEP_UP = 0.8, 1.25  # used where the simulation proved wrong
_LOWEST_LOAD = 0.01
_EVEN_CHANCE = 0.6
_CALLS_REPLAYED, _SIMULATED = 5000, 20_000
_FEWEST_SLOW_CALLS = 5


def misses_in(traffic: Traffic, bound: Bound) -> int:
    return sum(each > bound.ns for each in traffic.responses)


def _passes(traffic: Traffic, bound: Bound) -> bool:
    is_whole = not traffic.is_overloaded and not traffic.served.stopped
    allowed = tails.misses_allowed(len(traffic.responses), bound.percentile)
    return is_whole and misses_in(traffic, bound) <= allowed


def was_lucky(traffic: Traffic, bound: Bound) -> bool:
    """Whether a trial passed, but a longer simulation with its call times misses the bound.

    The binomial test assumes that misses are independent. Under load they come in rare bursts,
    which a trial can escape, even at a rate whose true share of misses is three times the limit.
    """
    allowed = 1 - bound.percentile / 100
    return _passes(traffic, bound) and traffic.replayed_misses(bound.ns) > allowed


def holds(traffic: Traffic, bound: Bound) -> bool:
    return _passes(traffic, bound) and not was_lucky(traffic, bound)


def is_too_slow(server: Server, bound: Bound) -> bool:
    """Whether single-request calls alone clearly miss the bound, so that no rate can meet it."""
    pairs = (
        pair for each in server.trials for pair in zip(each.calls, each.served.batch, strict=True)
    )
    slow = [ns > bound.ns for ns, size in pairs if size == 1]
    is_shown = tails.is_shown_to_miss(sum(slow), len(slow), bound.percentile)
    return sum(slow) >= _FEWEST_SLOW_CALLS and is_shown


class _Search:
    """The search for one server's highest rate. `_low` has met the bound, and `_high` has not."""

    def __init__(self, server: Server, bound: Bound, max_time: float | None) -> None:
        self._server, self._bound, self._max_time = server, bound, max_time
        self._low, self._high = 0.0, server.saturation
        self._fewest = tails.requests_needed(0, bound.percentile)
        self._has_failed = self.is_over = False

    @property
    def _spent(self) -> float:
        return sum(max(each.served.ended, default=0) for each in self._server.trials) / 1e9

    @property
    def _left(self) -> float:
        usual = _USUAL_SECONDS if self._low else _SECONDS_FOR_A_FIRST_RATE
        return (self._max_time or usual) - self._spent

    @property
    def progress(self) -> float:
        return 1 if self.is_over else self._spent / (self._spent + max(self._left, 0))

    def _requests_at(self, rate: float) -> int:
        """The requests for a trial: enough to allow two misses, if time remains for another."""
        percentile = self._bound.percentile
        wanted = max(
            tails.requests_needed(2, percentile), min(rate * _TRIAL_SECONDS, _MOST_REQUESTS)
        )
        count = int(max(self._fewest, min(wanted, rate * self._left / 3)))
        return tails.requests_needed(tails.misses_allowed(count, percentile), percentile)

    def _simulated_best(self) -> float | None:
        server, bound = self._server, self._bound
        slowdowns = [each for trial in server.trials for each in trial.slowdowns][-_CALLS_REPLAYED:]

        def would_hold(rate: float) -> bool:
            share = server.queue.share_of_misses(rate, bound.ns, slowdowns, _SIMULATED)
            count = self._requests_at(rate)
            allowed = tails.misses_allowed(count, bound.percentile)
            return tails.chance_of_at_most(allowed, count, share) >= _EVEN_CHANCE

        steps = range(1, int(math.log(1 / _LOWEST_LOAD, _STEP)))
        descending = [server.saturation / _STEP**step for step in steps]
        return next(iter(descending[bisect_left(descending, True, key=would_hold) :]), None)

    def _next_rate(self) -> float:
        best, middle = self._simulated_best(), math.sqrt(self._low * self._high)
        if not self._low:
            # Never go below the lowest rate that there is still time to confirm.
            best = max(best or 0, _STEP * self._fewest / self._left)
            return min(best, self._high * (_STEP_DOWN if self._has_failed else 1 / _STEP))
        if best and self._low * _RESOLUTION < best < self._high / _RESOLUTION:
            return best
        return min(middle, self._low * _STEP_UP)

    def _try_to_show(self, rate: float, count: int) -> Iterator[Turn]:
        """Runs a trial, and extends it after a stray miss, as MLPerf's LoadGen would."""
        percentile, ns = self._bound.percentile, int(self._bound.ns)
        planned, affordable = (
            tails.misses_allowed(int(n), percentile) for n in (count, rate * self._left)
        )
        most = min(planned + _MORE_MISSES, affordable)
        yield SendRequests(rate, count, ns, most)
        while not (traffic := self._server.trials[-1]).served.stopped and not traffic.is_overloaded:
            misses = misses_in(traffic, self._bound)
            if (more := tails.requests_needed(misses, percentile) - len(traffic.responses)) <= 0:
                break
            yield SendRequests(rate, more, ns, most - misses, continues=True)

    def _try(self, rate: float, count: int, must_hold: bool) -> Iterator[Turn]:
        yield from self._try_to_show(rate, count) if must_hold else [SendRequests(rate, count)]
        bound, traffic = self._bound, self._server.trials[-1]
        counts = misses_in(traffic, bound), len(traffic.responses)
        if holds(traffic, bound):
            self._low = max(self._low, rate)
        elif (
            must_hold or traffic.is_overloaded or tails.is_shown_to_miss(*counts, bound.percentile)
        ):
            self._high, self._has_failed = min(self._high, rate), True
        # A stall at a lower rate is no upper limit.
        if self._high <= self._low or not self._has_failed:
            self._high = self._server.saturation

    def step(self) -> Iterator[Turn]:
        """Advances the search by at most one trial."""
        server = self._server
        if (done := len(server.trials)) < len(_FIRST_LOADS):
            rate = tidy(_FIRST_LOADS[done] * server.saturation)
            count = min(rate * _SHARE_OF_EACH * (self._max_time or _USUAL_SECONDS), _MOST_REQUESTS)
            yield from self._try(rate, max(_FEWEST_SLOW_CALLS, int(count)), must_hold=False)
        elif self._left <= 0:
            self.is_over = True
        elif (count := self._requests_at(rate := tidy(self._next_rate()))) <= rate * self._left:
            yield from self._try(rate, count, must_hold=True)
        else:
            if not self._low:  # one last trial, to report how much more time is needed
                rate = tidy(min(rate, self._simulated_best() or rate))
                seconds = min(self._left, _SECONDS_IF_HOPELESS)
                yield from self._try(
                    rate, max(_FEWEST_SLOW_CALLS, int(rate * seconds)), must_hold=False
                )
            self.is_over = True
        is_known = self._high <= self._low * _RESOLUTION
        self.is_over |= is_known or (not self._low and is_too_slow(server, self._bound))


@dataclass
class HighestRate(StoppingRule):
    """Searches for each server's highest rate, interleaving the servers' trials."""

    bound: Bound
    max_time: float | None  # per server
    after_trial: Callable[[Server], None]
    _searches: dict[Sampler, _Search] = field(default_factory=dict)

    def wants_round(self, history: History) -> bool:
        return not self._searches or not all(each.is_over for each in self._searches.values())

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        assert isinstance(sampler, Server)
        search = self._searches.setdefault(sampler, _Search(sampler, self.bound, self.max_time))
        before = len(sampler.trials)
        if not search.is_over:
            yield from search.step()
        if len(sampler.trials) > before:
            self.after_trial(sampler)

    def progress(self, history: History) -> float:
        return sum(each.progress for each in self._searches.values()) / len(self._searches)
