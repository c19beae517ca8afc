"""Footprints of the whole process: estimated, and corrected by each real run."""

from collections.abc import Callable

from torchbench_native.errors import UsageError
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.results.metrics import RealRun
from torchbench_native.text import size
from torchbench_native.workflows.memory.footprints import At, RealRuns, Sizes
from torchbench_native.workflows.memory.overheads import Overheads

NOTABLE_ERROR = 0.05
_MOST_OF_WHAT_IS_FREE = 0.9


class NoRoomError(UsageError):
    """This machine has too little free memory for a real run."""


class Estimator:
    """Estimates process memory from tensor predictions (`predicted`) and real runs (`real`)."""

    def __init__(self, predicted: At, real: RealRuns, tell: Callable[[str], None]) -> None:
        self._predicted, self._real, self._tell = predicted, real, tell
        self._latest: Overheads | None = None
        self._known: dict[Sizes, Footprint] = {}
        self.runs: list[RealRun] = []

    def at(self, sizes: Sizes) -> Footprint:
        if sizes in self._known:
            return self._known[sizes]
        footprint = self._predicted(*sizes)
        if footprint.overheads and self._latest is None:  # it was extrapolated from small real runs
            return footprint
        overheads = self._latest or Overheads.assumed(footprint.settings["device"])
        return overheads.added_to(footprint)

    def is_measured(self, sizes: Sizes) -> bool:
        """Whether a real run has replaced the predicted tensors."""
        return self.at(sizes).moments is not self._predicted(*sizes).moments

    def room(self, sizes: Sizes) -> float:
        device = self._predicted(*sizes).settings["device"]
        return _MOST_OF_WHAT_IS_FREE * self._real.free_bytes(device)

    def run(self, sizes: Sizes) -> int | None:
        """Runs the model, and returns the process's peak memory, or None if memory ran out."""
        if sizes in self._known:
            return self._known[sizes].process_bytes
        predicted, needed = self._predicted(*sizes), self.at(sizes).process_bytes
        if needed > (room := self.room(sizes)):
            cause = f"A run would take {size(needed)}, and there is room for {size(room)} here."
            raise NoRoomError(cause, "Confirm it on the target machine.")
        batch_size, length = predicted.settings["batch_size"], predicted.length
        words = f" at batch size {batch_size:,}" if batch_size else ""
        words += f", length {length:,}" if length else ""
        self._tell(f"Confirming with a real run{words}, of about {size(needed)}")
        real = self._real.at(*sizes)
        run: RealRun = {
            "batch_size": batch_size,
            "seq_len": length,
            "predicted_bytes": predicted.peak_bytes,
            "peak_bytes": real.peak_bytes if real else None,
        }
        self.runs.append(run)
        if real is None:
            return None
        self._latest = Overheads.seen_in(real, predicted)
        is_off = abs(predicted.peak_bytes / real.peak_bytes - 1) > NOTABLE_ERROR
        self._known[sizes] = real if is_off else self._latest.added_to(predicted)
        run["process_bytes"] = self._known[sizes].process_bytes
        return run["process_bytes"]
