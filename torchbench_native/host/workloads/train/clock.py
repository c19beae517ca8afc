"""Times the parts of a training step. On an accelerator it uses events, so it never waits."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch

PARTS = ("data", "forward", "backward", "optimizer")


def _nanoseconds(earlier: Any, later: Any) -> float:
    return float(later - earlier if isinstance(later, int) else 1e6 * earlier.elapsed_time(later))


class StepClock:
    """Records when each part of a step begins. A part lasts until the next one begins."""

    def __init__(self) -> None:
        self.listener: Callable[[str], None] | None = None  # called as each part begins
        self.part = PARTS[0]  # the part that is running
        self._samples: list[list[tuple[str, Any]]] = []
        self._marks: list[tuple[str, Any]] | None = None  # of the sample that is being taken
        self._device: torch.device | None = None
        # A single stream, because events on different streams have no order.
        self._stream: torch.Stream | None = None

    def start_sample(self, accelerator: torch.device | None) -> None:
        self._device, self._stream, self._marks = accelerator, None, []
        self._samples.append(self._marks)

    def pause(self) -> None:
        self._marks = None

    def _event(self, device: torch.device) -> torch.Event:
        if self._stream is None:
            self._stream = torch.accelerator.current_stream(device)
        event = torch.Event(device, enable_timing=True)
        event.record(self._stream)
        return event

    def _mark(self) -> None:
        if self._marks is not None:
            now = self._event(self._device) if self._device else time.monotonic_ns()
            self._marks.append((self.part, now))

    def begin(self, part: str) -> None:
        self.part = part
        self._mark()
        if self.listener:
            self.listener(part)

    def end_sample(self) -> None:
        """Marks the end of a sample that is not followed by a wait for the device."""
        self._mark()
        self.pause()

    def spans(self, count: int) -> tuple[list[float], float]:
        """The lengths of the latest samples, and the time from their first mark to their last."""
        latest = self._samples[-count:]
        lengths = [sum(_nanoseconds(a, b) for (_, a), (_, b) in pairwise(each)) for each in latest]
        return lengths, _nanoseconds(latest[0][0][1], latest[-1][-1][1])

    def parts(self, elapsed: Sequence[float], steps: int) -> dict[str, list[float]]:
        """Returns the per-step time of each part, for each of the latest samples.

        Time that the marks do not account for is added to a sample's last part.
        """
        found: dict[str, list[float]] = {part: [] for part in PARTS}
        for marks, whole in zip(self._samples[-len(elapsed) :], elapsed, strict=True):
            sums = dict.fromkeys(PARTS, 0.0)
            for (part, began), (_, ended) in pairwise(marks):
                sums[part] += _nanoseconds(began, ended) / steps
            sums[marks[-1][0]] += max(0.0, whole - sum(sums.values()))
            for part, nanoseconds in sums.items():
                found[part].append(nanoseconds)
        self._samples, self._marks = [], None
        return found
