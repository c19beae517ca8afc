"""How far two models' outputs differ. A faster model that is wrong is no win."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    from torchbench_native.models.outputs import Portable

# Well above what reordering float32 sums does, and below what half precision does.
TOLERANCE = 1e-3


def difference(
    baseline: Mapping[str, Portable], candidate: Mapping[str, Portable], same_inputs: bool
) -> dict[str, Any] | None:
    """`max_rel` is taken against each baseline tensor's largest value. None without outputs."""
    if not baseline and not candidate:
        return None
    if not same_inputs:
        return {"incomparable": "the inputs differ"}
    # By name where the names agree. A compiled package returns only a flat list.
    matched = [
        candidate[path] for path in (baseline if baseline.keys() == candidate.keys() else candidate)
    ]
    shapes = [[shape for shape, _, _ in side] for side in (baseline.values(), matched)]
    if shapes[0] != shapes[1]:
        return {"incomparable": f"the shapes differ: {shapes[0][:4]} against {shapes[1][:4]}"}
    import numpy as np

    largest = relative = 0.0
    for pair in zip(baseline.values(), matched, strict=True):
        ours, theirs = (np.frombuffer(data, dtype) for _, dtype, data in pair)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return {"incomparable": "one has NaN or infinity where the other has not"}
        whole = ours.dtype.kind == "i"  # token 30,001 is not nearly token 30,000
        ours, theirs = ours[finite].astype(np.float64), theirs[finite]
        if gap := float(np.abs(ours - theirs).max(initial=0)):
            scale = gap if whole else float(np.abs(ours).max()) or gap
            largest, relative = max(largest, gap), max(relative, gap / scale)
    return {"max_abs": largest, "max_rel": relative}


def notices(found: dict[str, Any] | None, baseline: str, candidate: str) -> list[Notice]:
    if found is None or found.get("max_rel", 1) <= TOLERANCE:
        return []
    both = f"The outputs of {baseline} and {candidate}"
    if "incomparable" in found:
        message = f"{both} cannot be matched: {found['incomparable']}."
    else:
        message = f"{both} differ by up to {found['max_abs']:.3g}."
    return [Notice("outputs_differ", message, "Check that the two are meant to do the same work.")]
