"""Keeps a data loader in the steady state that a long training run would reach.

Loader workers prefetch whenever no step is running, so the steps after a pause find their batches
ready, however slow the loader is. The prefetched batches are therefore used up after each pause.

N workers also deliver N batches at once, so only one step in N may have to wait. A sample is
therefore N steps.
"""

import contextlib
import gc
import math
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.torch_private import module_internals
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted

_USUAL_PREFETCH = 2  # batches per worker
# A loader that needs less than this share of a step's time keeps up, even on shared cores.
_KEEPS_UP = 1 / 3
_FEWEST_SAMPLES = 2
_HARMLESS_PAUSE_NS, _HARMLESS_PAUSE_SHARE = 2e6, 0.02


def prefetching_of(loader: object) -> tuple[int, int]:
    """Returns a loader's worker count and prefetch factor, looking inside any wrappers."""
    held = [loader]
    for _ in range(3):
        if found := next(filter(None, map(module_internals.prefetching_of, held)), None):
            return found[0], found[1] or _USUAL_PREFETCH
        held = gc.get_referents(*(each for each in held if not isinstance(each, list | type)))
    return getattr(loader, "num_workers", 0), _USUAL_PREFETCH


class SteadyLoader:
    """Wraps a data loader so that samples see its steady state.

    Call `plan` before each block of samples, `settle` before each sample, and `pause` after a
    block.
    """

    def __init__(self, loader: Iterable[Any], step: Callable[[], object], batches: int) -> None:
        """Wraps `loader`. `step` runs one untimed step, which consumes `batches` batches."""
        self._loader, self._step, self._batches_in_step = loader, step, batches
        self._iterator: Iterator[Any] | None = None
        self._taken = 0  # batches taken in this epoch
        self._length: float = math.inf  # batches per epoch, once that is known
        with contextlib.suppress(TypeError):  # a DataLoader of a stream has no length
            self._length = len(loader) if isinstance(loader, Sized) else math.inf
        self.workers, self._prefetch_factor = prefetching_of(loader)
        self.has_run_out = False
        self.batch_size: int | None = getattr(loader, "batch_size", None)
        self.waited_ns = 0  # total time spent waiting for batches
        self._period_ns: float | None = None  # time per batch when the loader runs freely
        self._quickest_step_ns = math.inf  # excluding the wait for data
        self._paused_at: int | None = None
        self._may_starve = self._is_settled = False

    def _start_epoch(self) -> Any:
        self.close()
        others = set(multiprocessing.active_children())
        self._iterator = iterator = iter(self._loader)
        if (batch := next(iterator, iterator)) is iterator:
            self.has_run_out = True
            count = "no batches" if self._length == math.inf else f"only {self._length:,} batches"
            advice = "Give a DataLoader or a Dataset, which can be restarted, or give more batches."
            raise UsageError(f"The data has {count}.", advice)
        # A generator may hide a DataLoader.
        self.workers = self.workers or len(set(multiprocessing.active_children()) - others)
        self._taken = 1
        return batch

    def next(self) -> Any:
        began, iterator = time.monotonic_ns(), self._iterator
        if iterator is None:
            batch = self._start_epoch()
        elif (batch := next(iterator, iterator)) is iterator:
            self._length = self._taken
            batch = self._start_epoch()
        else:
            self._taken += 1
        self.waited_ns += time.monotonic_ns() - began
        return batch

    def close(self) -> None:
        """Drops the iterator, which ends the loader's workers."""
        self._iterator, self._is_settled = None, False

    @property
    def _prefetched(self) -> int:
        return self.workers * self._prefetch_factor

    @property
    def _cycle(self) -> int:
        """The fewest steps that take the same number of batches from each worker."""
        workers = max(1, self.workers)
        return workers // math.gcd(workers, self._batches_in_step)

    @property
    def _has_steady_state(self) -> bool:
        return self._length > 1 + self._prefetched + 2 * self._cycle * self._batches_in_step

    def _make_room(self, batches: int) -> None:
        """Starts a new epoch unless this many batches remain.

        Neither the start of an epoch nor its last, smaller batch belongs to the steady state.
        """
        if self._iterator is None or self._taken + batches >= self._length:
            self._start_epoch()

    def _skip(self, batches: int) -> None:
        for _ in range(batches):
            self.next()

    def _timed_step(self) -> None:
        began, waited = time.monotonic_ns(), self.waited_ns
        self._step()
        self.saw_step(time.monotonic_ns() - began - (self.waited_ns - waited))

    def saw_step(self, own_ns: float) -> None:
        self._quickest_step_ns = min(self._quickest_step_ns, own_ns)

    def _measure_period(self) -> float:
        self._make_room(self._prefetched + self.workers + self._batches_in_step)
        self._timed_step()
        self._skip(self._prefetched)
        began = time.monotonic_ns()
        self._skip(self.workers)
        return (time.monotonic_ns() - began) / self.workers

    def plan(self, whole_cycles: bool = False) -> int:
        """Returns the number of steps in one sample."""
        if not self.workers:
            return 1
        if not self._has_steady_state:
            return math.ceil(self._length / self._batches_in_step)  # an epoch
        if self._period_ns is None:
            self._period_ns = self._measure_period()
        needs_ns = self._period_ns * self._batches_in_step
        self._may_starve |= whole_cycles or needs_ns > _KEEPS_UP * self._quickest_step_ns
        harmless = max(_HARMLESS_PAUSE_NS, _HARMLESS_PAUSE_SHARE * needs_ns * self._cycle)
        if self._paused_at is None or time.monotonic_ns() - self._paused_at > harmless:
            self._is_settled = False
        return self._cycle if self._may_starve else 1

    def settle(self) -> None:
        if not self._has_steady_state:
            return
        cycle = self._cycle * self._batches_in_step
        self._make_room(cycle if self._may_starve else self._batches_in_step)
        if self._may_starve and not self._is_settled:
            self._make_room(self._prefetched + 2 * cycle)
            self._skip(self._prefetched)
            for _ in range(self._cycle):
                self._timed_step()
            self._is_settled = True

    def pause(self) -> None:
        self._paused_at = time.monotonic_ns()

    def share_of_waiting(self, seconds: float) -> tuple[float, int]:
        """Runs whole cycles of steps for about `seconds`.

        Returns the share of the time that was spent waiting for data, and the number of steps.
        """
        self._timed_step()
        count, steps, whole, waiting = self.plan(), 0, 0, 0
        while whole < seconds * 1e9 or steps < _FEWEST_SAMPLES * count:
            self.settle()
            began, waited = time.monotonic_ns(), self.waited_ns
            for _ in range(count):
                self._step()
            whole += time.monotonic_ns() - began
            steps, waiting = steps + count, waiting + self.waited_ns - waited
        return waiting / whole, steps

    def notices(self) -> list[Notice]:
        if not self.workers or self._has_steady_state:
            return []
        message = f"An epoch of {counted(int(self._length), 'batch')} is too short for "
        message += f"{counted(self.workers, 'worker')} to reach a steady state."
        advice = "The reported wait for data therefore includes the start of each epoch."
        return [Notice("short_epoch", message, advice)]
