"""Estimates what a process holds besides its tensors, from real runs where there are any."""

from dataclasses import dataclass, replace

from torchbench_native.results.details.footprint import Footprint, Parts

_FREED_IN_EACH_CALL = ("gradients", "cache", "activations", "temporaries")


def turnover(footprint: Footprint) -> int:
    """Returns the bytes allocated anew per call. Workspaces and fragmentation grow with them."""
    moments = footprint.moments.values()
    return max(1, *(sum(each.get(name, 0) for name in _FREED_IN_EACH_CALL) for each in moments))


@dataclass(frozen=True)
class Overheads:
    """Process memory besides tensors.

    `libraries` is in bytes, and includes a GPU's context. The others are fractions of `turnover`.
    """

    libraries: int
    workspaces: float
    allocator: float
    untouched: float = 0  # negative, for allocations that never become resident

    @classmethod
    def assumed(cls, device: str | None) -> "Overheads":
        """Returns conservative defaults for use before a real run."""
        return cls(700_000_000, 0.05, 0.5) if device == "cpu" else cls(900_000_000, 0.1, 0.25)

    @classmethod
    def seen_in(cls, real: Footprint, predicted: Footprint) -> "Overheads":
        """Derives overheads from a real run. Allocations beyond the prediction are workspaces."""
        whole, beyond = turnover(predicted), real.peak_bytes - predicted.peak_bytes
        workspaces = max(0, beyond)
        allocator = max(0, real.overheads["allocator"] + min(0, beyond))
        shares = (each / whole for each in (workspaces, allocator, real.overheads["untouched"]))
        return cls(real.overheads["libraries"], *shares)

    def added_to(self, footprint: Footprint) -> Footprint:
        whole = turnover(footprint)
        parts: Parts = {"libraries": self.libraries}
        parts["workspaces"] = round(self.workspaces * whole)
        parts["allocator"] = round(self.allocator * whole)
        parts["untouched"] = round(self.untouched * whole)
        return replace(footprint, overheads=parts)
