"""Stop when every candidate has a verdict against the first model, or none is within reach.

A "look" is one significance test of the data so far. Even a single look, as with --max-time, uses
only a third of the false-positive rate. In simulation, that keeps the confidence interval at 95%
when three replicates understate how much instances differ.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from torchbench_native.options import COMPARE_SECONDS, StoppingOptions
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.pairings import Pairing, in_words, on_data, pairings
from torchbench_native.sampling.rules.interface import PATIENCE_SECONDS, StoppingRule
from torchbench_native.sampling.turns import TakeSamples, Turn, turn_length
from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.judgement import BEYOND_DOUBT, Judgement
from torchbench_native.stats.paired import FEWEST_REPLICATES
from torchbench_native.stats.patterns import faults_differ
from torchbench_native.stats.ratios import Ratio

# The times of the looks, in seconds, when there is no --max-time.
_LOOKS = (COMPARE_SECONDS, 18, 33, PATIENCE_SECONDS)
# A script takes seconds to start, so an early look would have too few replicates. The last leaves
# time for its first start.
_LOOKS_IF_COSTLY, _LENGTH_IF_COSTLY = (26, 46), 2
# Each look's share of the false-positive rate. The module's docstring says why a single look gets
# no more.
_SHARE_OF_A_LOOK = 1 / 3
_FEWEST_TO_STOP_EARLY, _GROWTH_BETWEEN_EARLY_LOOKS = 4, 1.4
_LENGTH_IN_SET_UPS = 7  # a replicate's length, so that most of the time goes to samples
_SHORTEST_REPLICATE_SECONDS = 0.06
# If malloc gives the instances different numbers of page faults, each replicate is one draw of
# that, and three often agree by chance. More and shorter replicates are then taken.
_FEWEST_IF_FAULTS_DIFFER, _LENGTH_IF_FAULTS_DIFFER = 8, 2.5
_FEWEST_ROUNDS_TO_END_EARLY = 6
_OBVIOUS = math.log(1.1)  # a difference too large to come from one lucky instance
# No early stop comes before this share of the budget, so that rare slow calls can show.
_SHORTEST_SHARE = 0.1
# Calls of each model in the first replicate, so that a late drop in its time can show.
_CALLS_AT_FIRST, _LONGEST_FIRST_SHARE = 36, 0.45
# Calls of a fast model in the first replicate, so that one slow call in a few hundred can show.
_QUICK_CALLS_AT_FIRST, _LONGEST_QUICK_SHARE = 2000, 0.2
_STATUS_SECONDS = 0.5
# Three replicates give a very wide interval. Whatever the time limit, a large difference without a
# verdict, or an interval of over a factor of two, gets more replicates.
_LARGE, _USELESS_RADIUS, _MOST_IN_OVERTIME = math.log(1.25), math.log(2), 12
_SHARE_IN_OVERTIME = 0.1


def _page_faults_differ(history: History) -> bool:
    if not history.executor.new_instances or not history.executor.specs[0].workload.calls_model:
        return False
    samplers = [each for replicate in history.complete for each in replicate.samplers]
    counts = [each.column("page_faults") for each in samplers]
    if not counts or not all(each and min(each) >= 0 for each in counts):
        return False
    return faults_differ([*map(fmean, counts)], fmean(samplers[0].column()))


class Verdict(StoppingRule):
    """Decides at a few planned looks. Between them, it stops only for an overwhelming result."""

    def __init__(self, options: StoppingOptions) -> None:
        """Plans the looks. By default it exceeds the usual budget if a verdict is within reach."""
        self._options, self._budget = options, options.max_time or COMPARE_SECONDS
        goes_on = not options.max_time and not options.processes
        self._looks: list[float] = [*_LOOKS] if goes_on else [self._budget]  # still to come
        self._next_early_look: float = _FEWEST_TO_STOP_EARLY  # in replicates
        self._status, self._status_due = "", 0.0
        self._fewest, self._length_in_set_ups = FEWEST_REPLICATES, float(_LENGTH_IN_SET_UPS)

    def alpha(self, verdicts: int) -> float:
        """The significance level of each confidence interval."""
        return _SHARE_OF_A_LOOK * ALPHA / (verdicts * self._options.family)

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        calls_model = history.executor.specs[0].workload.calls_model
        yield TakeSamples(turn_length(sampler) if calls_model and not on_data(history) else 1)

    def _plan_replicate(self, history: History) -> None:
        """Sets this replicate's end, to fit as many replicates as possible before the next look."""
        replicate, processes = history.current, self._options.processes
        set_up = replicate.overhead if history.executor.new_instances else 0
        if history.executor.has_costly_replicates:
            self._length_in_set_ups = _LENGTH_IF_COSTLY
            if self._looks == [*_LOOKS]:
                self._looks = [*_LOOKS_IF_COSTLY]
        count = max(1, (processes or self._fewest) - len(history.complete))
        while self._looks[1:] and self._looks[0] < replicate.started + count * 2 * set_up:
            del self._looks[0]
        left = self._looks[0] - replicate.started
        if not processes:
            length = max(self._length_in_set_ups * set_up, _SHORTEST_REPLICATE_SECONDS)
            count = max(count, int(left / length))
        self._earliest_end = replicate.warm + max(set_up / 2, _SHORTEST_REPLICATE_SECONDS)
        self._end = max(replicate.started + left / count, self._earliest_end)

    def wants_round(self, history: History) -> bool:
        replicate, elapsed = history.current, history.elapsed()
        if not replicate.rounds:
            self._plan_replicate(history)
        if not replicate.rounds or replicate.rounds % 2:
            return True
        took = elapsed - replicate.warm
        if self._needs_more_calls(history):
            return True
        # Ends at the nearest whole pair of rounds.
        if elapsed + took / replicate.rounds >= self._end:
            return False
        if elapsed < self._earliest_end or replicate.rounds < _FEWEST_ROUNDS_TO_END_EARLY:
            return True
        self._earliest_end = elapsed + took
        return not self._is_obvious(history)

    def _needs_more_calls(self, history: History) -> bool:
        if history.replicates[1:] or self._options.processes or self._options.warmup is not None:
            return False
        replicate, share = history.current, history.elapsed() / self._budget
        sides = replicate.samples.items()
        calls = min(sampler.batch * sum(map(len, turns)) for sampler, turns in sides)
        if calls < _QUICK_CALLS_AT_FIRST and share < _LONGEST_QUICK_SHARE:
            return history.executor.new_instances or calls < _CALLS_AT_FIRST
        return calls < _CALLS_AT_FIRST and share < _LONGEST_FIRST_SHARE

    def _judged(
        self, history: History, replicates: list[Replicate] | None = None
    ) -> list[Judgement]:
        found = pairings(history, replicates)
        return [each.judged(self.alpha(len(found)), self._options.margin) for each in found]

    def _is_obvious(self, history: History) -> bool:
        """Whether this replicate's result is so clear that only more replicates can add to it."""
        found = pairings(history, [history.current])
        alpha = BEYOND_DOUBT * self.alpha(len(found))
        ratios = (Ratio(each.typical.log, each.typical.radius_of_rounds(alpha)) for each in found)
        large = all(abs(each.typical.log) > _OBVIOUS for each in found)
        plain = not any(each.lie_far_apart for each in self._judged(history, [history.current]))
        return large and plain and all(map(self._decides, ratios))

    def _decides(self, ratio: Ratio) -> bool:
        gate = self._options.fail_if_slower
        return not self._is_open(ratio) and (gate is None or ratio.exceeds(gate) is not None)

    def _is_settled(self, judged: Judgement) -> bool:
        return judged.is_settled(self._options.fail_if_slower)

    def _is_beyond_doubt(self, history: History) -> bool:
        found = pairings(history)
        alpha = self.alpha(len(found))
        for each in found:
            usual = each.judged(alpha, self._options.margin)
            sure = replace(usual, typical=each.typical.ratio(alpha * BEYOND_DOUBT))
            if not (self._is_settled(usual) and self._is_settled(sure)):
                return False
        return True

    def _is_within_reach(self, pairing: Pairing, alpha: float, elapsed: float) -> bool:
        """Whether the last look would decide, for some ratio that is still likely."""
        judged = pairing.judged(alpha, self._options.margin)
        if self._is_settled(judged):
            return False
        if judged.lie_far_apart or judged.total_leads or not math.isfinite(judged.typical.radius):
            return True
        # More replicates shrink Student's t as well as the error.
        radius = pairing.typical.grown(self._looks[-1] / elapsed).ratio(alpha).radius
        low, high = (judged.typical.log + side * judged.typical.radius / 2 for side in (-1, 1))
        likely = low, high, min(max(0.0, low), high)
        return any(self._decides(Ratio(each, radius)) for each in likely)

    def _look(self, history: History) -> bool:
        """Tests the data so far, and returns whether to continue."""
        found, elapsed = pairings(history), history.elapsed()
        self._looks = [look for look in self._looks[1:] if look > elapsed]
        alpha = self.alpha(len(found))
        return bool(self._looks) and any(self._is_within_reach(e, alpha, elapsed) for e in found)

    def _wants_overtime(self, history: History) -> bool:
        """Whether a large difference lacks a verdict, or an interval is uninformative."""
        found = pairings(history)
        # This tests after every replicate, so it asks for stronger evidence than a planned look.
        alpha = self.alpha(len(found)) * _SHARE_IN_OVERTIME
        ratios = (each.judged(alpha, self._options.margin).headline for each in found)
        poor = (each for each in ratios if abs(each.log) > _LARGE or each.radius > _USELESS_RADIUS)
        return any(map(self._is_open, poor))

    def _is_open(self, ratio: Ratio) -> bool:
        return ratio.verdict(self._options.margin) == "inconclusive"

    def _allow_for_malloc(self, history: History) -> None:
        self._fewest, self._length_in_set_ups = FEWEST_REPLICATES, _LENGTH_IN_SET_UPS
        # Page faults alone do not make a large difference.
        is_close = any(abs(each.typical.log) < _LARGE for each in pairings(history))
        if is_close and _page_faults_differ(history):
            self._fewest = _FEWEST_IF_FAULTS_DIFFER
            self._length_in_set_ups = _LENGTH_IF_FAULTS_DIFFER

    def wants_replicate(self, history: History) -> bool:
        done = len(history.replicates)
        if self._options.processes:
            return done < self._options.processes
        self._allow_for_malloc(history)
        if done < self._fewest or self._continues_within_the_time(history):
            return True
        self._looks = self._looks or [history.elapsed()]
        return done < _MOST_IN_OVERTIME and self._wants_overtime(history)

    def _continues_within_the_time(self, history: History) -> bool:
        done, elapsed = len(history.replicates), history.elapsed()
        set_up = history.current.overhead if history.executor.new_instances else 0
        a_round = (elapsed - history.current.warm) / history.current.rounds
        # For the shortest possible replicate.
        next_end = elapsed + set_up + max(set_up / 2, 2 * a_round)
        if next_end > self._looks[0]:
            return self._look(history) and next_end <= self._looks[-1]
        if done < self._next_early_look or elapsed < _SHORTEST_SHARE * self._budget:
            return True
        self._next_early_look = done * _GROWTH_BETWEEN_EARLY_LOOKS
        return not self._is_beyond_doubt(history)

    def progress(self, history: History) -> float:
        return history.elapsed() / self._looks[0] if self._looks else 1

    def status(self, history: History) -> str:
        """Describes the ratio that has the widest confidence interval."""
        if history.elapsed() >= self._status_due:
            self._status_due = history.elapsed() + _STATUS_SECONDS
            ratios = (each.headline for each in self._judged(history, history.replicates))
            self._status = in_words(max(ratios, key=lambda each: each.radius))
        return self._status
