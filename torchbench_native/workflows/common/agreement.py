"""Measures how far two models' outputs differ, because a faster model must also be correct."""

import math
from typing import Any

from torchbench_native.protocol import TOKENS, UNREPEATABLE, Outputs
from torchbench_native.results.contents import OutputDifference, outputs_differ
from torchbench_native.results.notices import Notice
from torchbench_native.stats import channels

_SMALLEST_SENTINEL = 9e3  # -1e4, with a logit added


def _without_and_with_sentinels(sizes: Any) -> list[Any]:
    """Returns masks that separate ordinary values from huge sentinel values.

    Logits that are masked with -1e9 would otherwise make any error in the rest look small.
    """
    top = sizes.max(initial=0)
    far_below = sizes < top / 100
    if top < _SMALLEST_SENTINEL or not (far_below | (sizes > top / 4)).all():
        return [sizes >= 0]
    return [far_below, ~far_below]


def _of_tokens(*sides: Outputs) -> OutputDifference:
    """Finds the first token at which two generations diverge. Later tokens are not comparable."""
    import numpy as np

    stored = (each[TOKENS] for each in sides)
    ours, theirs = (np.frombuffer(data, dtype).reshape(shape) for shape, dtype, data in stored)
    count = min(ours.shape[1], theirs.shape[1])
    places = np.flatnonzero((ours[:, :count] != theirs[:, :count]).any(axis=0))
    found: OutputDifference = {"tokens": count}
    return found | {"first_different_token": int(places[0])} if len(places) else found


def difference(baseline: Outputs, candidate: Outputs, same_inputs: bool) -> OutputDifference | None:
    """Returns how far two outputs differ, or None if there are no repeatable outputs.

    `max_rel` is relative to the scale of each channel.
    """
    if not same_inputs:
        return {"incomparable": "the inputs differ", "other_inputs": True}
    if (not baseline and not candidate) or UNREPEATABLE in baseline | candidate:
        return None
    if TOKENS in baseline and TOKENS in candidate:
        return _of_tokens(baseline, candidate)
    # Match outputs by name if the names agree. A compiled package returns only a flat list.
    paths = baseline if baseline.keys() == candidate.keys() else candidate
    matched = [candidate[path] for path in paths]
    shapes = [[shape for shape, _, _ in side] for side in (baseline.values(), matched)]
    if shapes[0] != shapes[1]:
        return {"incomparable": f"the shapes differ: {shapes[0][:4]} against {shapes[1][:4]}"}
    import numpy as np

    largest = relative = 0.0
    for pair in zip(baseline.values(), matched, strict=True):
        ours, theirs = (np.frombuffer(data, dtype).reshape(shape) for shape, dtype, data in pair)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return {"incomparable": "one has NaN or infinity where the other does not"}
        whole = ours.dtype.kind == "i"  # integers, such as token ids, must match exactly
        ours, theirs = (np.where(finite, each, 0).astype(np.float64) for each in (ours, theirs))
        if not (gap := float(np.abs(ours - theirs).max(initial=0))):
            continue
        largest = max(largest, gap)
        for part in _without_and_with_sentinels(np.abs(ours)):
            sides = np.where(part, ours, 0), np.where(part, theirs, 0)
            relative = max(relative, 1.0 if whole else channels.largest_relative_error(*sides))
    return {"max_abs": largest, "max_rel": relative}


def worse(*found: OutputDifference | None) -> OutputDifference | None:
    def gravity(each: OutputDifference) -> float:
        if "tokens" in each:
            return -each.get("first_different_token", math.inf)
        return each.get("max_rel", math.inf)

    return max(filter(None, found), key=gravity, default=None)


def notices(found: OutputDifference | None, baseline: str, candidate: str) -> list[Notice]:
    if found is None or not outputs_differ(found):
        return []
    both = f"The outputs of {baseline} and {candidate}"
    if "incomparable" in found:
        message = f"{both} cannot be matched: {found['incomparable']}."
    elif "tokens" in found:
        message = f"{both} diverge at token {found['first_different_token'] + 1}."
    else:
        message = f"{both} differ by up to {found['max_abs']:.3g}."
    return [Notice("outputs_differ", message, "Check that the two are meant to do the same work.")]
