"""Order statistics."""

from collections.abc import Sequence

_WORTH_NUMPY = 20_000


def ordered(values: Sequence[float]) -> list[float]:
    """NumPy sorts faster, but importing it would double the time of a small `parse`."""
    if len(values) < _WORTH_NUMPY:
        return sorted(map(float, values))
    import numpy

    result: list[float] = numpy.sort(numpy.asarray(values, dtype=numpy.float64)).tolist()
    return result


def percentile(ascending: Sequence[float], rank: float) -> float:
    """Linear between the two nearest values."""
    position = (len(ascending) - 1) * rank / 100
    below = int(position)
    beyond = position - below
    if beyond == 0:
        return ascending[below]
    low, high = ascending[below], ascending[below + 1]
    return low if low == high else low * (1 - beyond) + high * beyond


def median(values: Sequence[float]) -> float:
    return percentile(ordered(values), 50)


def stretch_medians(samples: Sequence[float], count: int) -> list[float]:
    """Neighbouring samples share their noise, so a stretch of them counts as one observation."""
    n = len(samples)
    count = min(count, n)
    return [median(samples[n * i // count : n * (i + 1) // count]) for i in range(count)]
