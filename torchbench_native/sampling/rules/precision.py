"""Stop when one model's median is precise, or the time is up."""

from collections.abc import Iterator

from torchbench_native.options import StoppingOptions
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import PATIENCE_SECONDS, StoppingRule
from torchbench_native.sampling.turns import TakeSamples, Turn, count_for, typical_ns
from torchbench_native.sampling.warmup import Watch
from torchbench_native.stats.intervals import FEWEST_PROCESS_MEDIANS
from torchbench_native.stats.summary import WANDER, summarize

# The reference workload runs between blocks. With longer ones, it follows the model less closely.
BLOCK_NS = 50e6
_USUAL_PROCESSES = 10
# A process samples for this multiple of its set-up time, so that most of the time goes to samples.
# Past _LONG_STRETCH_SECONDS, it samples only for as long as its set-up took.
_LENGTH_IN_SET_UPS, _LONG_STRETCH_SECONDS = 9, 3
# A few processes sometimes agree by chance, so with fewer than this the error must be half the
# target.
_ENOUGH_TO_TRUST = 10
_FEWEST_SAMPLES, _MOST_SAMPLES = 10, 200_000
_FEWEST_IN_A_PROCESS = 3
_MOST_IN_A_STRETCH = _MOST_SAMPLES / 20
_LONGEST_STRETCH_SHARE = 1 / 16
# A machine's speed drifts over seconds, so a narrow interval from a shorter time is not trusted.
_SHORTEST_SECONDS, _SHORTEST_LOCAL_SECONDS = 2.0, 0.5


class Precision(StoppingRule):
    """Takes one stretch of samples per process, or all the stretches if there is one process."""

    def __init__(self, options: StoppingOptions, budget: float, watch: Watch) -> None:
        self._options, self._budget, self._watch = options, budget, watch
        self._patience = options.max_time or PATIENCE_SECONDS
        self._planned_end: float | None = None

    def _end(self, history: History) -> float:
        """The end of the budget. By default it excludes the first warm-up, the longest one."""
        return self._budget + (0 if self._options.max_time else history.replicates[0].warm)

    def _error(self, history: History) -> float | None:
        """The sampling error so far, or None if there are not enough samples yet."""
        shortest = _SHORTEST_SECONDS if history.executor.new_processes else _SHORTEST_LOCAL_SECONDS
        if history.elapsed() - history.replicates[0].warm < shortest:
            return None
        summary = summarize([each.column() for each in history.samplers_of(0)], WANDER)
        return summary.sampling_error if summary else None

    def _processes_agree(self, history: History) -> bool:
        error, doubt = self._error(history), 1 if history.replicates[_ENOUGH_TO_TRUST - 1 :] else 2
        return error is not None and doubt * error <= self._options.precision

    def _reached_planned_end(self, history: History) -> bool:
        """Whether the planned length has been reached.

        The length is fixed from a single estimate of the error. Checking repeatedly, and stopping
        as soon as the confidence interval is narrow, would make the interval too optimistic.
        """
        if self._planned_end is None and (error := self._error(history)) is not None:
            warm, effort = history.current.warm, (error / self._options.precision) ** 2
            self._planned_end = warm + (history.elapsed() - warm) * effort
        return self._planned_end is not None and history.elapsed() >= self._planned_end

    def _has_one_process(self, history: History) -> bool:
        if self._options.processes or not history.executor.new_processes:
            return (self._options.processes or 1) == 1
        return FEWEST_PROCESS_MEDIANS * history.replicates[0].overhead > self._patience

    def _seconds_in_process(self, history: History) -> float:
        replicate, processes = history.current, self._options.processes
        set_up = replicate.overhead
        usual = self._budget / processes if processes else min(self._budget / _USUAL_PROCESSES, 1)
        # The first process's own set-up is mostly a warm-up whose calls are kept as samples.
        cost = set_up if history.replicates[1:] else history.first_opening
        longest = _LONG_STRETCH_SECONDS * min(1, FEWEST_PROCESS_MEDIANS / (processes or 1))
        efficient = min(_LENGTH_IN_SET_UPS * cost, max(longest, set_up))
        to_come = max(1, (processes or FEWEST_PROCESS_MEDIANS) - len(history.complete))
        affordable = (self._patience - replicate.started) / to_come - set_up
        least = min(set_up / 2, _LONGEST_STRETCH_SHARE * self._budget)
        return max(least, min(max(usual, efficient), affordable))

    def _start_stretch(self, history: History) -> None:
        longest, elapsed = _LONGEST_STRETCH_SHARE * self._budget, history.elapsed()
        if self._has_one_process(history):
            seconds, self._least = min(longest, self._end(history) - elapsed), 1
        else:
            seconds, self._least = self._seconds_in_process(history), _FEWEST_IN_A_PROCESS
        self._deadline, self._samples_before = elapsed + seconds, history.samples

    def _is_watching(self, history: History) -> bool:
        if history.replicates[1:] or self._options.warmup is not None:
            return False
        return self._watch.continues(history.samples, history.elapsed())

    def wants_round(self, history: History) -> bool:
        """Whether to take another block. The first block of a stretch sets when that ends."""
        if history.current.rounds:
            taken, elapsed = history.samples - self._samples_before, history.elapsed()
            if taken < self._least or (elapsed < self._deadline and taken < _MOST_IN_A_STRETCH):
                return True
            if self._is_watching(history):
                return True
            limit = self._patience if history.samples < _FEWEST_SAMPLES else self._end(history)
            if not self._has_one_process(history) or elapsed >= limit:
                return False
            if history.samples >= _MOST_SAMPLES or self._reached_planned_end(history):
                return False
        self._start_stretch(history)
        return True

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        span = min(BLOCK_NS, max(self._deadline - history.elapsed(), 0) * 1e9)
        budget = BLOCK_NS * 2 if sampler.cycle == 1 else None
        yield TakeSamples(count_for(sampler, span), budget_ns=budget)

    def _shortest_process_ends(self, history: History) -> float:
        replicate = history.current
        calls = _FEWEST_IN_A_PROCESS * typical_ns(replicate.samplers[0]) / 1e9
        return history.elapsed() + replicate.overhead + calls

    def wants_replicate(self, history: History) -> bool:
        done, after_next = len(history.replicates), history.after_another_replicate()
        if self._has_one_process(history):
            return False
        if self._options.processes:
            return done < self._options.processes
        if done < FEWEST_PROCESS_MEDIANS:
            return self._shortest_process_ends(history) <= self._patience
        return after_next <= self._end(history) and not self._processes_agree(history)

    def progress(self, history: History) -> float:
        return history.elapsed() / self._end(history)
