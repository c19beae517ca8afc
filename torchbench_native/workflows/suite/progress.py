"""A line for each finished case, with an estimate of the time left."""

import time
from collections.abc import Callable

from torchbench_native.results.model import Benchmark
from torchbench_native.text import duration

Tell = Callable[[str], None]


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class ProgressLines:
    """Prints a line per finished case. `total` includes the cases that an earlier run finished."""

    def __init__(self, total: int, pending: int, tell: Tell) -> None:
        self._total, self._pending, self._tell = total, pending, tell
        self._began = time.monotonic()

    def add(self, benchmark: Benchmark, finished: int) -> None:
        """Prints a case's line. `finished` counts the cases of this run, on all ranks."""
        left = self._pending - finished
        summary = benchmark.headline and benchmark.headline.summary
        outcome = duration(summary.p50) if summary else "done"
        if benchmark.error:
            outcome = "failed"
        line = f"[{self._total - left}/{self._total}] {benchmark.name}: {outcome}"
        seconds = (time.monotonic() - self._began) / finished * left
        self._tell(f"{line}; about {_roughly(seconds)} left" if left else line)
