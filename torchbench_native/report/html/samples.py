"""Charts of samples. A page's size does not grow with their number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from torchbench_native.report.html.axes import Axis, Unit
from torchbench_native.results.answer import span, uncertainty
from torchbench_native.results.model import Series
from torchbench_native.results.text import counted
from torchbench_native.stats.summary import Summary, summarize

Chart = dict[str, Any]
_BINS = 60
_MOST_DOTS = 1200
_STRETCHES, _COLUMNS = 200, 40
_MOST_BANDS = 200


class Digest:
    """Each series as arrays, and its summary, made once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Series, list[Any], Summary | None]] = {}

    def _entry(self, series: Series) -> tuple[Series, list[Any], Summary | None]:
        if id(series) not in self._known:
            runs = [numpy.fromiter(run.samples, float, len(run.samples)) for run in series.runs]
            self._known[id(series)] = series, runs, summarize(runs, series.wander)  # type: ignore[arg-type]
        return self._known[id(series)]

    def runs(self, series: Series) -> list[Any]:
        return self._entry(series)[1]

    def summary(self, series: Series) -> Summary | None:
        return self._entry(series)[2]


def _reach(summary: Summary) -> float:
    """A few stragglers must not squeeze all the rest into a corner."""
    return min(summary.p100, summary.p99 if summary.n >= 100 else 3 * abs(summary.p90))


def _histogram(values: Any, axis: Axis, write: Any) -> list[Chart]:
    spacing: Any = numpy.geomspace if axis.logarithmic else numpy.linspace
    edges = spacing(axis.low, axis.high, _BINS + 1)
    counts = numpy.diff(numpy.searchsorted(numpy.sort(values), edges))
    return [
        {
            "left": round(100 * index / _BINS, 2),
            "height": round(100 * count / counts.max(), 1),
            "tip": f"{counted(int(count), 'sample')} from {span(*edges[index : index + 2], write)}",  # type: ignore[call-arg]
        }
        for index, count in enumerate(counts)
        if count
    ]


def distribution(named: Sequence[tuple[str, Series]], digest: Digest) -> Chart:
    """Histograms over one axis."""
    known = [(name, series, s) for name, series in named if (s := digest.summary(series))]
    summaries = [summary for _, _, summary in known]
    unit = Unit.suiting(min(each.p50 for each in summaries), known[0][1].true_unit)
    ends = [end for s in summaries for end in (s.p0, _reach(s), *(s.interval or ()))]
    axis = Axis.over(min(ends), max(ends), unit)
    rows = []
    for name, series, summary in known:
        values, write = numpy.concatenate(digest.runs(series)), series.writer(summary.p50)
        beyond = int((values > axis.high).sum())
        caption = f"{uncertainty(series, summary, write)}; {counted(summary.n, 'sample')}"
        if (batch := series.runs[0].batch) > 1:
            caption += f", each the mean of {batch:,} calls"
        rows.append(
            {
                "name": name,
                "median": write(summary.p50),
                "caption": caption
                + f", {beyond:,} off the scale, up to {write(summary.p100)}" * bool(beyond),
                "bars": _histogram(values, axis, write),
                "at": axis.at(summary.p50),
                "interval": summary.interval and axis.between(*summary.interval),
            }
        )
    return {"axis": axis, "rows": rows, "bin": round(100 / _BINS, 2)}


def _dots(indices: Any, values: Any, axis: Axis) -> str:
    across, up = 100 * (indices + 0.5) / len(values), axis.places(values[indices])
    return "".join(
        f"M{x:.2f} {100 - y:.1f}h0" for x, y in zip(across.tolist(), up.tolist(), strict=True)
    )


def _thinned(indices: Any, values: Any) -> Any:
    if len(indices) <= _MOST_DOTS:
        return indices
    slowest = [part[values[part].argmax()] for part in numpy.array_split(indices, _STRETCHES)]
    return numpy.concatenate([indices[:: -(-len(indices) // _MOST_DOTS)], slowest])


def timeline(name: str, series: Series, digest: Digest) -> Chart:
    """Every process's warm-up and then its samples, in the order in which they were taken."""
    summary = digest.summary(series)
    assert summary is not None
    parts = [
        (numpy.array(run.warmup, float), kept)
        for run, kept in zip(series.runs, digest.runs(series), strict=True)
    ]
    values = numpy.concatenate([each for pair in parts for each in pair])
    warming, bands, start = numpy.zeros(len(values), bool), [], 0
    whole = Axis(0, len(values), Unit("samples", 1))
    for warmup, kept in parts:
        warming[start : start + len(warmup)] = True
        if len(warmup):
            bands.append(whole.between(start, start + len(warmup)))
        start += len(warmup) + len(kept)
    axis = Axis.over(values.min(), values.max(), Unit.suiting(summary.p50, series.true_unit))
    write, columns, start = series.writer(summary.p50), [], 0
    for part in numpy.array_split(values, min(_COLUMNS, len(values))):
        which = f"sample {start + 1:,}" + f" to {start + len(part):,}" * (len(part) > 1)
        extent = span(part.min(), part.max(), write) if len(part) > 1 else write(part[0])
        note = ", with warm-up" * bool(warming[start : start + len(part)].any())
        columns.append((len(part), f"{which}{note}: {extent}"))
        start += len(part)
    measured = _thinned(numpy.flatnonzero(~warming), values)
    caption = counted(summary.n, "sample") + f" and {warming.sum():,} of warm-up" * bool(bands)
    caption += f", from {counted(len(parts), 'process')} in turn" * (
        len(parts) > 1 and not series.observer
    )
    caption += "; thinned evenly, keeping the slowest of each stretch" * (summary.n > _MOST_DOTS)
    return {
        "name": name,
        "axis": axis,
        "caption": caption,
        "median": axis.at(summary.p50),
        "measured": _dots(measured, values, axis),
        "warmup": _dots(_thinned(numpy.flatnonzero(warming), values), values, axis),
        "bands": bands[:_MOST_BANDS],
        "columns": columns,
        "few": len(values) < 200,
    }
