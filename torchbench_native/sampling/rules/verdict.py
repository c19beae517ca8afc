"""Stop when every candidate has a verdict against the first model, or the time is up."""

import math
import statistics
from dataclasses import dataclass

from torchbench_native.options import StoppingOptions
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import PATIENCE_SECONDS, StoppingRule
from torchbench_native.sampling.turns import turn_length
from torchbench_native.stats.patterns import FEWEST_FOR_A_TAIL
from torchbench_native.stats.ratios import Ratio, paired_doubt

FEWEST_REPLICATES = 6
MOST_STRETCH = 4
_REPLICATE_SECONDS = 0.06
_LONGEST_REPLICATE_SHARE = 1 / 16
# Once there is a verdict, this much longer at most goes on narrowing the interval.
_POLISH_SHARE = 0.1


@dataclass
class Verdict(StoppingRule):
    """Turns are short, so that all models meet the same noise."""

    options: StoppingOptions
    budget: float

    def take_turn(self, sampler: Sampler, history: History) -> list[float]:
        calls_model = history.executor.specs[0].workload.calls_model
        return sampler.take(turn_length(sampler) if calls_model else 1)

    def wants_round(self, history: History) -> bool:
        """A replicate in a noisy spell goes on, since one outlier costs the interval dearly."""
        replicate = history.current
        if not replicate.rounds or replicate.rounds % 2:
            return True
        # Shorter replicates are noisier, and hardly cheaper than their set-up.
        overhead = replicate.overhead if history.executor.new_instances else 0
        least, took = max(_REPLICATE_SECONDS, overhead / 2), history.elapsed() - replicate.warm
        if took >= min(MOST_STRETCH * least, _LONGEST_REPLICATE_SHARE * self.budget):
            return False
        return took < least or self._is_noisy(history)

    def _is_noisy(self, history: History) -> bool:
        replicate, margin = history.current, self.options.margin
        baseline, *candidates = (replicate.turns[each] for each in replicate.samplers)
        for earlier, times in zip(history.log_ratios(), candidates, strict=True):
            past_margin = abs(statistics.fmean(earlier or [0])) - margin
            if paired_doubt(baseline, times) > max(2 * margin, past_margin):
                return True
        return False

    def _is_settled(self, ratio: Ratio, history: History) -> bool:
        options, gate = self.options, self.options.fail_if_slower
        if ratio.verdict(options.margin) == "inconclusive":
            return False
        if gate is not None and ratio.exceeds(gate) is None:
            return False
        narrow, models = ratio.radius <= math.log1p(options.precision), len(history.executor.specs)
        counts = (sum(len(s.column()) for s in history.samplers_of(i)) for i in range(models))
        shows_tails = narrow and min(counts) >= FEWEST_FOR_A_TAIL
        return shows_tails or history.elapsed() >= _POLISH_SHARE * self.budget

    def wants_replicate(self, history: History) -> bool:
        options = self.options
        done, after_next = len(history.replicates), history.after_another_replicate()
        if options.processes:
            return done < options.processes
        if done < FEWEST_REPLICATES:
            return after_next <= (options.max_time or PATIENCE_SECONDS)
        settled = (self._is_settled(each, history) for each in history.ratios(options.family))
        return after_next <= self.budget and not all(settled)

    def progress(self, history: History) -> float:
        return history.elapsed() / self.budget
