"""The warm-up, which runs a model until its time is steady, and decides whether to batch calls."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from statistics import fmean

from torchbench_native.processes.sampler import Block, Sampler
from torchbench_native.sampling.turns import CACHES_MATTER_BELOW_NS, by_cycle, count_for, typical_ns
from torchbench_native.stats.order import median, ordered, percentile
from torchbench_native.stats.patterns import steady, still_moving

_FIRST_BLOCK_NS = 3e6
_LONG_CALL_NS = 50e6
CALLS_WATCHED, _SLOW_CALLS_WATCHED = 100, 30
CALLS_EXAMINED = 2 * CALLS_WATCHED  # for a late drop in the time
_CLEAR_DROP, _FEWEST_SLOW_SAMPLES = 1.5, 4
_SAME_SPEED, _NEARLY_STEADY = 1.03, 1.15
_CHEAP_TO_PROVE_NS = 2e6  # below this call time, every process checks that its own time is steady
# In multiples of the clock's granularity. Calls shorter than TOO_SHORT are batched, until a sample
# lasts _LONG_ENOUGH.
TOO_SHORT, _LONG_ENOUGH = 100, 500


@dataclass(frozen=True)
class Watch:
    """How long the first process continues, in case its time drops after a while."""

    seconds: float = 0
    seconds_if_slow: float = 0  # for a model that has not yet made 30 calls
    calls: int = CALLS_WATCHED

    def continues(self, calls: int, seconds: float) -> bool:
        limit = max(self.seconds, self.seconds_if_slow if calls < _SLOW_CALLS_WATCHED else 0)
        return calls < self.calls and seconds < limit


@dataclass
class WarmUp:
    """The warm-up of one model. What it learns in one process shortens it in the next."""

    calls: int | None  # the exact number of calls, or None to run until the time is steady
    seconds: float = 0  # the time limit, from the end of the first call
    batches: bool = False  # whether to batch calls that are too short for the clock
    watch: Watch | None = None  # if the stopping rule does not watch the first process itself
    # Until this time, samples that turn out to have been warm-up are taken again.
    starts_over_within: float = 0
    # Later processes get at most this multiple of the shortest time that any process took to
    # settle.
    stretch: float = math.inf
    # Whether a call counts as a sample or as warm-up is decided afterwards, by its time.
    keeps_steady_calls: bool = False
    _quickest: float = math.inf
    _steady_ns: float | None = None
    _settled: bool = True
    _slow_calls: int = 0  # the number of slow calls at the start of a process

    def first_call(self, sampler: Sampler) -> None:
        """Makes the first call. It may compile for minutes, so no budget includes it."""
        if self.calls != 0 and not sampler.blocks and sampler.needs_warm_up:
            sampler.take(1, warmup=True)

    def run(self, sampler: Sampler, clock: Callable[[], float]) -> None:
        if self.calls is not None:
            self._exactly(sampler, self.calls)
            return
        if not sampler.needs_warm_up:
            return
        self.first_call(sampler)
        if self._steady_ns is not None:
            self._catch_up(sampler, self._steady_ns)
            if self._steady_ns >= _CHEAP_TO_PROVE_NS:
                sampler.settled = self._settled
                return
        elif self.watch:
            self._watch(sampler, self.watch, clock)
        began = clock()
        self._settled = sampler.settled = self._until_steady(sampler, clock)
        if sampler.settled:
            self._quickest = min(self._quickest, clock() - began)

    def learn(self, sampler: Sampler) -> bool:
        """Learns the steady time from the first process, and how soon it was reached.

        Returns whether the first samples were still part of the warm-up.
        """
        if self.calls is not None or self._steady_ns is not None or not sampler.needs_warm_up:
            return False
        # Only early calls are used: a change long after the warm-up is more likely due to the
        # machine.
        warmup, samples = sampler.column(warmup=True), sampler.column()
        if not (times := by_cycle(warmup + samples[:CALLS_WATCHED], sampler.cycle)):
            return False
        steady_ns, slow = _steady_and_slow(times)
        if self.keeps_steady_calls:  # no watch came before the samples
            later = _steady_and_slow(by_cycle(warmup + samples[:CALLS_EXAMINED], sampler.cycle))
            if later[1] and median(later[1]) > _CLEAR_DROP * later[0]:
                steady_ns, slow = later
        self._steady_ns = steady_ns
        self._slow_calls = (1 + len(slow)) * sampler.cycle
        timed = slow[len(sampler.column(warmup=True)) // sampler.cycle :]
        return len(timed) >= _FEWEST_SLOW_SAMPLES and median(timed) > _CLEAR_DROP * steady_ns

    def keep_steady_calls(self, sampler: Sampler, is_first: bool) -> None:
        """Moves the end of a process's warm-up to where its time became steady."""
        if not self.keeps_steady_calls or self._steady_ns is None or not sampler.column():
            return
        # Only the first process has shown which calls are slow. In later ones, slow samples are
        # more likely due to the machine.
        slow_calls, made = self._slow_calls if is_first else sampler.cycle, 0
        candidates: list[Block] = []
        for block in sampler.blocks[:-1]:
            if made < slow_calls:
                block.warmup = True
            elif block.warmup and made % sampler.cycle == 0:
                candidates.append(block)
            elif block.warmup:
                candidates.clear()  # samples must start with a whole cycle of the shapes
            made += len(block.columns["elapsed"])
        early = ordered(by_cycle(sampler.column()[: CALLS_WATCHED * sampler.cycle], sampler.cycle))
        usual = max(fmean(early or sampler.column()), 1e-3)
        slow_sample = percentile(early or [usual], 90)
        within_noise = min(max(_SAME_SPEED, slow_sample / usual), _NEARLY_STEADY)

        def is_slower(block: Block, factor: float) -> bool:
            times = block.columns["elapsed"]
            slowest = max(fmean(times), fmean(times[: sampler.cycle]))  # it may still be falling
            return block.batch != sampler.batch or slowest > factor * usual

        # The steady calls start at the first block of the usual speed after the last very slow one.
        last = [*takewhile(lambda each: not is_slower(each, _CLEAR_DROP), reversed(candidates))]
        for block in dropwhile(lambda each: is_slower(each, within_noise), reversed(last)):
            block.warmup = False
        self._slow_calls = min(self._slow_calls, len(sampler.column(warmup=True)))

    def _catch_up(self, sampler: Sampler, steady_ns: float) -> None:
        """Makes as many calls as were slow in the first process, or until the time is steady."""
        sampler.take(sampler.cycle - 1, warmup=True)
        while (made := len(sampler.column(warmup=True))) < self._slow_calls:
            count = min(self._slow_calls - made, count_for(sampler, _FIRST_BLOCK_NS))
            if typical_ns(sampler, sampler.take(count, warmup=True)) <= _NEARLY_STEADY * steady_ns:
                break

    def _watch(self, sampler: Sampler, watch: Watch, clock: Callable[[], float]) -> None:
        began, took = clock(), 0.0
        sampler.take(sampler.cycle - 1, warmup=True)
        while watch.continues(made := len(sampler.column(warmup=True)), clock() - began + took):
            count = min(CALLS_WATCHED - made, count_for(sampler, _FIRST_BLOCK_NS))
            cycles = math.ceil(count / sampler.cycle)
            took = sum(sampler.take(cycles * sampler.cycle, warmup=True)) / 1e9

    def _choose_batch(self, sampler: Sampler, per_call_ns: float) -> None:
        clock_ns, sampler.batch = sampler.opened.clock_ns, 1
        if self.batches and sampler.batchable and per_call_ns < TOO_SHORT * clock_ns:
            sampler.batch = 2 ** math.ceil(math.log2(_LONG_ENOUGH * clock_ns / max(per_call_ns, 1)))

    def _exactly(self, sampler: Sampler, calls: int) -> None:
        left = calls - len(sampler.column(warmup=True))
        while left > 0:  # short blocks, so that a timeout means one slow call and not many
            left -= len(sampler.take(left, warmup=True, budget_ns=_LONG_CALL_NS))
        if calls:
            self._choose_batch(sampler, min(sampler.column(warmup=True)))

    def _until_steady(self, sampler: Sampler, clock: Callable[[], float]) -> bool:
        """Runs until the time is steady. Returns False if it was still trending at the limit."""
        # Each shape's first call may compile, and TorchScript optimises during the second.
        sampler.take(sampler.cycle - len(sampler.column(warmup=True)), warmup=True)
        deadline = clock() + min(self.seconds, self.stretch * self._quickest)
        sampler.take(2 * sampler.cycle - len(sampler.column(warmup=True)), warmup=True)
        # One long call is a block in itself.
        is_long = sampler.cycle == 1 and typical_ns(sampler) >= CACHES_MATTER_BELOW_NS
        earlier = sampler.blocks[-1].columns["elapsed"] if is_long else []
        # After many calls, a trend shows only in blocks that are a fair share of them.
        least = 1 if is_long else max(1, len(sampler.column(warmup=True)) // 4)
        levels = [typical_ns(sampler)]
        while (len(levels) == 1 and not is_long) or clock() < deadline:
            quick = typical_ns(sampler) < CACHES_MATTER_BELOW_NS
            budget = None if sampler.cycle > 1 else max(deadline - clock(), 0) * 1e9
            count = count_for(sampler, _FIRST_BLOCK_NS, max(least, 3 if quick else 1))
            later, batch = sampler.take(count, warmup=True, budget_ns=budget), sampler.batch
            levels.append(typical_ns(sampler, later))
            self._choose_batch(sampler, levels[-1])
            rebatched = not batch / 2 <= sampler.batch <= batch * 2
            if earlier and len(later) == count and not rebatched and steady(earlier, later):
                return True
            # Longer blocks bring out a slow trend.
            earlier, least = later, 1 if rebatched else count * 2 if earlier else count
        return not still_moving(levels)


def _steady_and_slow(times: Sequence[float]) -> tuple[float, list[float]]:
    """The time at the end, and the unbroken series of slower times that follows the first."""
    steady_ns = median(times[-math.ceil(len(times) / 3) :])
    return steady_ns, [*takewhile(lambda each: each > _NEARLY_STEADY * steady_ns, times[1:])]
