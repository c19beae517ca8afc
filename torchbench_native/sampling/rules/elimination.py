"""Time all the forms briefly, and then only those that may still be the fastest."""

from collections.abc import Collection, Iterator

from torchbench_native.options import COMPARE_SECONDS, StoppingOptions
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.pairings import rounds_of
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.turns import TakeSamples, Turn, turn_length, typical_ns
from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.paired import FEWEST_REPLICATES, typical_ratio
from torchbench_native.stats.ratios import Ratio

# Without --processes, a replicate is a stretch of time on the same instances.
_REPLICATES_IN_A_BUDGET, _BEFORE_THE_FIRST_LOOK = 16, 6
_LONG_CALL_NS = 150e6


def ratio_between(history: History, model: int, other: int) -> Ratio:
    """The ratio of one model's time to another's, from the rounds in which both ran."""
    return typical_ratio(rounds_of(history.complete, other, model)).ratio(ALPHA)


class Elimination(StoppingRule):
    """Drops forms that are clearly slower. The first model is the baseline, and always stays."""

    def __init__(self, options: StoppingOptions, may_win: Collection[int]) -> None:
        self._options, self._budget = options, options.max_time or COMPARE_SECONDS
        self._contenders = set(may_win)
        is_short = options.max_time or options.processes
        self._first_look = FEWEST_REPLICATES if is_short else _BEFORE_THE_FIRST_LOOK
        self._end = options.max_time  # by default, a whole budget after the first look

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        model = history.current.samplers.index(sampler)
        is_screening = len(history.replicates) <= self._first_look
        is_timed = is_screening or model == 0 or model in self._contenders
        if not is_timed:
            return
        # A process that was paused resumes with cold caches. Taking a single call would favour the
        # fast forms, which get several calls anyway.
        is_cheap = sampler.blocks and typical_ns(sampler) < _LONG_CALL_NS
        yield TakeSamples(max(turn_length(sampler), 3 if is_cheap else 1))

    def wants_round(self, history: History) -> bool:
        replicate, options = history.current, self._options
        if not replicate.rounds or replicate.rounds % 2:
            return True
        length = self._budget / (options.processes or _REPLICATES_IN_A_BUDGET)
        return history.elapsed() - replicate.warm < length

    def _drop_losers(self, history: History) -> None:
        leader = min(self._contenders, key=lambda m: ratio_between(history, m, 0).log, default=0)
        self._contenders = {
            model
            for model in self._contenders
            if not ratio_between(history, model, leader).exceeds(self._options.margin)
        }

    def wants_replicate(self, history: History) -> bool:
        done, options = len(history.replicates), self._options
        if done >= self._first_look:
            self._drop_losers(history)
        if options.processes or done < self._first_look:
            return done < (options.processes or self._first_look)
        self._end = self._end or history.elapsed() + self._budget
        radii = [ratio_between(history, model, 0).radius for model in self._contenders]
        is_settled = len(radii) <= 1 and max(radii, default=0) <= options.precision
        return not is_settled and history.elapsed() < self._end

    def progress(self, history: History) -> float:
        return history.elapsed() / (self._end or history.elapsed() + self._budget)
