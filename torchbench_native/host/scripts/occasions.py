"""Tells a loop's ordinary steps from those with an evaluation, a checkpoint or a new epoch."""

import statistics
from collections import Counter, deque

from torchbench_native.host.scripts import hooks
from torchbench_native.host.scripts.messages import Totals
from torchbench_native.host.scripts.steps import Step

_REMEMBERED = 50
_USUAL_SHARE = 0.6  # what at least this share of the steps does is a part of the step
# A progress bar prints in some steps too. Those stay ordinary unless they are this much slower.
_NOTABLE_LOGGING = 1.2
_FEWEST_LOGGED = 2


class Occasions:
    """Classifies each step by the steps before it, and adds up the occasional work."""

    def __init__(self) -> None:
        self.totals = Totals()
        self._counts: deque[Counter[str]] = deque(maxlen=_REMEMBERED)
        self._quiet: deque[int] = deque(maxlen=_REMEMBERED)  # times of steps that printed nothing
        self._logged: deque[int] = deque(maxlen=_REMEMBERED)

    def _is_unusual(self, step: Step, activity: str) -> bool:
        if not step.counts[activity]:
            return False
        counts = sorted(each[activity] for each in self._counts)
        return step.counts[activity] > counts[int((1 - _USUAL_SHARE) * (len(counts) - 1))]

    def _add(self, activity: str, ns: float) -> None:
        count, total = self.totals.activities.get(activity, (0, 0.0))
        self.totals.activities[activity] = count + 1, total + ns

    def _logging_is_slow(self) -> bool:
        if min(len(self._logged), len(self._quiet)) < _FEWEST_LOGGED:
            return False
        return statistics.median(self._logged) > _NOTABLE_LOGGING * statistics.median(self._quiet)

    def is_ordinary(self, step: Step, is_timed: bool) -> bool:
        """Classifies a step. Only the steps that were timed without an observer add to `totals`."""
        self._counts.append(step.counts)
        names = ("evaluation", "new_epoch", "checkpoint", "logging")
        unusual, took = [each for each in names if self._is_unusual(step, each)], step.host_ns
        if is_timed and unusual in ([], ["logging"]):
            (self._logged if unusual else self._quiet).append(took)
        if unusual == ["logging"] and not self._logging_is_slow():
            unusual = []
        if not is_timed or not self._quiet:
            return not unusual
        self.totals.steps += 1
        self.totals.step_ns += took
        if unusual:
            extra = max(0.0, took - statistics.median(self._quiet))
            if "checkpoint" in unusual[1:]:
                self._add("checkpoint", saving := min(extra, step.host_ns_in(hooks.CHECKPOINT)))
                extra -= saving
            self._add(unusual[0], extra)
        return not unusual
