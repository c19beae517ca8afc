"""A sampling profiler for one thread. Tracing each line would inflate loops many times over."""

import contextlib
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchbench_native import system
from torchbench_native.models import frames

_MEAN_INTERVAL_SECONDS = 0.001
# The sampled thread gives up the GIL after this long. With a longer time, plain Python would be
# charged to the next torch operator, which gives it up at once.
_SWITCH_SECONDS = 2e-5


class Sample(NamedTuple):
    """What the thread was found doing."""

    stack: frames.Stack
    part: str


class Tally:
    """The time and the page faults that each kind of sample stands for."""

    def __init__(self) -> None:
        self.nanoseconds: Counter[Sample] = Counter()
        self.page_faults: Counter[Sample] = Counter()

    def add(self, other: "Tally") -> None:
        self.nanoseconds.update(other.nanoseconds)
        self.page_faults.update(other.page_faults)


class LineSampler:
    """Samples the thread that creates it, from another thread, whenever `part` names a part."""

    def __init__(self, part: Callable[[], str | None], stops_at_ours: bool) -> None:
        self._part, self._stops_at_ours = part, stops_at_ours
        self._thread, self._tally = threading.get_ident(), Tally()

    def take(self) -> Tally:
        """Returns the samples since the last call."""
        taken, self._tally = self._tally, Tally()
        return taken

    def _sample(self, stop: threading.Event) -> None:
        # Random intervals cannot fall into step with the loop. The global generator is the user's.
        chance, last, faults = random.Random(), time.monotonic_ns(), system.page_faults()
        while not stop.wait(_MEAN_INTERVAL_SECONDS * chance.uniform(0.5, 1.5)):
            stack = frames.read(sys._current_frames().get(self._thread), self._stops_at_ours)
            now, more, part, tally = (
                time.monotonic_ns(),
                system.page_faults(),
                self._part(),
                self._tally,
            )
            if part is not None:
                sample = Sample(stack, "backward" if stack.is_in_backward else part)
                # A call that holds the GIL delays the sample, so each is weighted by its time.
                tally.nanoseconds[sample] += now - last
                tally.page_faults[sample] += more - faults
            last, faults = now, more

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stop, usual = threading.Event(), sys.getswitchinterval()
        thread = threading.Thread(target=self._sample, args=(stop,), daemon=True)
        sys.setswitchinterval(_SWITCH_SECONDS)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            sys.setswitchinterval(usual)
