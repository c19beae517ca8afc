"""The scale on which each value of a model's output is judged.

One tensor may hold quantities of very different sizes, such as a detector's boxes (up to 640) and
its scores (up to 1). Relative to the tensor's largest value, losing every score is a tiny error. A
tensor does not say which axis has its channels, so every axis is examined.

A value that is merely close to zero, as some logits always are, has the same rounding error as its
larger neighbours. A channel therefore gets its own scale only if there is evidence that it is a
smaller quantity. The arguments are NumPy arrays of finite floats. NumPy is imported on use.
"""

from collections.abc import Iterable
from typing import Any

# A channel shares the tensor's scale unless it is at least this many times smaller.
_CLEARLY_SMALLER = 8
# With fewer values in a channel, its spread says little, and only a wide gap in size is evidence.
_VALUES_FOR_A_SPREAD, _WIDE_GAP = 8, 50
# 16 units in float32's last place: the rounding error that cancellation leaves, relative to a
# tensor's largest value.
_ROUNDING = 2.0**-19


def _scales_by_spread(rows: Any) -> Any:
    """Returns each channel's scale, judged by its spread.

    A logit near zero varies as much as the others do, whereas a smaller quantity varies less.
    """
    import numpy as np

    sizes, spreads = np.abs(rows).max(axis=1), rows.std(axis=1)
    top = sizes.max()
    own = np.maximum(sizes, top * spreads / (spreads.max() or 1))
    # A channel that ReLU has mostly zeroed holds only the tips of full-sized values, so it keeps
    # the tensor's scale.
    counts = np.count_nonzero(rows, axis=1)
    is_dense = 2 * counts >= counts[sizes.argmax()]
    return np.where(is_dense & (own < top / _CLEARLY_SMALLER), own, top)


def _scales_by_gaps(rows: Any) -> Any:
    """Returns each channel's scale, judged by gaps in size.

    Two or more values that are far below all the others share the largest of their sizes as a
    scale.
    """
    import numpy as np

    sizes = np.abs(rows).max(axis=1)
    ranked = np.sort(sizes[sizes > 0])
    ends = np.flatnonzero(ranked[1:] > _WIDE_GAP * ranked[:-1])
    tops = np.append(ranked[ends[(ends + 1) * rows.shape[1] >= 2]], ranked[-1])
    return np.where(sizes > 0, tops[np.searchsorted(tops, sizes)], ranked[-1])


def _holds_probabilities(values: Any) -> bool:
    """Whether values are softmax outputs, which share one scale however small some are."""
    import numpy as np

    sums = (values.sum(axis) for axis in range(values.ndim) if values.shape[axis] > 1)
    return bool(values.min() >= 0) and any(np.allclose(each, 1, atol=0.02) for each in sums)


def scales(values: Any, axes: Iterable[int] | None = None) -> Any:
    """Returns the largest size in each value's channel or tensor, broadcastable to `values`."""
    import numpy as np

    top = np.abs(values).max(initial=0)
    found = np.full([1] * values.ndim, top)
    if top == 0 or _holds_probabilities(values):
        return found
    for axis in range(values.ndim) if axes is None else axes:
        if (count := values.shape[axis]) > 1:
            rows = np.moveaxis(values, axis, 0).reshape(count, -1)
            rule = _scales_by_spread if rows.shape[1] >= _VALUES_FOR_A_SPREAD else _scales_by_gaps
            if (own := rule(rows)).min() < top:
                shape = [1] * values.ndim
                shape[axis] = count
                found = np.minimum(found, own.reshape(shape))
    return np.where(found > _ROUNDING * top, found, top)


def _errors_and_scales(expected: Any, found: Any) -> tuple[Any, Any]:
    """Returns the errors and their scales. Mere rounding errors get the whole tensor's scale."""
    import numpy as np

    errors, top = np.abs(expected - found), np.abs(expected).max(initial=0)
    return errors, np.where(errors > _ROUNDING * top, scales(expected), top)


def largest_relative_error(expected: Any, found: Any) -> float:
    """The largest error relative to its channel's scale, or 1 if only zeros were expected."""
    if (expected == found).all():
        return 0.0
    errors, own = _errors_and_scales(expected, found)
    return float((errors / own).max()) if expected.any() else 1.0


def relative_norm_error(expected: Any, found: Any) -> float:
    """The error's norm relative to the values' norm, in the worst group of similar channels."""
    import numpy as np

    if (expected == found).all():
        return 0.0
    if not expected.any():
        return 1.0
    errors, own = np.abs(expected - found), scales(expected)
    top = np.abs(expected).max()
    decades = np.ceil(np.log10(top / own))
    worst = 0.0
    for decade in np.unique(decades):
        within = np.broadcast_to(decades == decade, expected.shape)
        counted = within & (errors > _ROUNDING * top) if decade else within
        size = np.linalg.norm(expected[within]) or top
        worst = max(worst, float(np.linalg.norm(errors[counted]) / size))
    return worst
