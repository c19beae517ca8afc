"""Cold starts of each form, from the end of `import torch`.

What comes before is the same for all, and its noise would drown their differences.
"""

from __future__ import annotations

import random
from collections.abc import Sequence

from torchbench_native.errors import BenchmarkError
from torchbench_native.measure.cold import ColdStarts
from torchbench_native.measure.formats.building import Candidate
from torchbench_native.measure.workers import Worker
from torchbench_native.results.notices import Notice

# Every form starts once, and those that are not far behind the quickest start again.
_STARTS, _FAR_BEHIND = 3, 1.5


def start_cold(candidates: Sequence[Candidate], worker: Worker, count: int | None) -> list[Notice]:
    """Adds its series and the peak memory to each candidate, or else an error."""
    every = [(each, ColdStarts(each.spec, worker)) for each in candidates if each.spec]
    turns = every
    for _ in range(count or _STARTS):
        for candidate, starts in random.SystemRandom().sample(turns, len(turns)):
            try:
                starts.sample_after_import()
            except BenchmarkError as error:
                candidate.error = f"It fails in a new process: {error}"
                worker.tidy()
        turns = every = [(each, starts) for each, starts in every if each.error is None]
        if count is None:
            times = [min(start["cold_start"] for start in starts.starts) for _, starts in every]
            pairs = zip(every, times, strict=True)
            turns = [turn for turn, took in pairs if took < _FAR_BEHIND * min(times)]
    notices: dict[str, Notice] = {}
    for candidate, starts in every:
        result = starts.result()
        answer, *phases = result.benchmarks[0].series
        answer.phase = "after_import"
        candidate.series += [answer, *(each for each in phases if each.phase.endswith("_forward"))]
        candidate.peak_bytes = result.benchmarks[0].metrics.get("peak_bytes")
        notices |= {each.code: each for each in result.notices if "evict" in each.code}
    return list(notices.values())
