"""Charts of samples. A page's size does not grow with their number."""

from collections.abc import Sequence
from typing import Any

import numpy

from torchbench_native.report.document import Chart, Paragraph, Section
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.report.views.statistics import SummaryRow, uncertainty
from torchbench_native.stats.summary import Summary
from torchbench_native.text import Writer, counted, span

_BINS = 60
_MOST_DOTS = 1200
_STRETCHES, _COLUMNS = 200, 40
_MOST_BANDS = 200


def _array(samples: Sequence[float]) -> Any:
    return numpy.fromiter(samples, float, len(samples))


def _reach(summary: Summary) -> float:
    """Returns a histogram's upper limit, which excludes outliers so that the rest stay legible."""
    return min(summary.p100, summary.p99 if summary.n >= 100 else 3 * abs(summary.p90))


def _histogram(values: Any, axis: Axis, write: Writer) -> list[dict[str, Any]]:
    spacing: Any = numpy.geomspace if axis.logarithmic else numpy.linspace
    edges = spacing(axis.low, axis.high, _BINS + 1)
    counts = numpy.diff(numpy.searchsorted(numpy.sort(values), edges))
    return [
        {
            "left": round(100 * index / _BINS, 2),
            "height": round(100 * count / counts.max(), 1),
            "tip": f"{counted(int(count), 'sample')} from {span(low, high, write)}",
        }
        for index, (count, low, high) in enumerate(zip(counts, edges, edges[1:], strict=False))
        if count
    ]


def distribution(members: Sequence[SummaryRow]) -> Chart:
    """Histograms over one axis."""
    known = [(row.benchmark.name, row.series, row.summary) for row in members if row.summary]
    summaries = [summary for _, _, summary in known]
    unit = Unit.suiting(min(each.p50 for each in summaries), known[0][1].true_unit)
    ends = [end for s in summaries for end in (s.p0, _reach(s), *(s.interval or ()))]
    axis = Axis.over(min(ends), max(ends), unit)
    rows = []
    for name, series, summary in known:
        values = numpy.concatenate([_array(run.samples) for run in series.runs])
        write = series.writer(summary.p50)
        caption = f"{uncertainty(series, summary, write)}; {counted(summary.n, 'sample')}"
        if (batch := series.runs[0].batch) > 1:
            caption += f", each the mean of {batch:,} calls"
        if beyond := int((values > axis.high).sum()):
            caption += f", {beyond:,} off the scale, up to {write(summary.p100)}"
        row = {"name": name, "median": write(summary.p50), "caption": caption}
        band = summary.interval and axis.between(*summary.interval)
        bars = _histogram(values, axis, write)
        rows.append(row | {"at": axis.at(summary.p50), "interval": band, "bars": bars})
    return Chart("distribution", {"axis": axis, "rows": rows, "bin": round(100 / _BINS, 2)})


def _dots(indices: Any, values: Any, axis: Axis) -> str:
    across, up = 100 * (indices + 0.5) / len(values), axis.places(values[indices])
    places = zip(across.tolist(), up.tolist(), strict=True)
    return "".join(f"M{x:.2f} {100 - y:.1f}h0" for x, y in places)


def _thinned(indices: Any, values: Any) -> Any:
    if len(indices) <= _MOST_DOTS:
        return indices
    slowest = [part[values[part].argmax()] for part in numpy.array_split(indices, _STRETCHES)]
    return numpy.concatenate([indices[:: -(-len(indices) // _MOST_DOTS)], slowest])


def _timeline(row: SummaryRow, named: bool) -> Chart:
    """Every process's warm-up and then its samples, in the order in which they were taken."""
    series, summary = row.series, row.summary
    assert summary is not None
    parts = [(_array(run.warmup), _array(run.samples)) for run in series.runs]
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
        which = f"sample {start + 1:,}"
        extent = write(part[0])
        if len(part) > 1:
            which, extent = f"{which} to {start + len(part):,}", span(part.min(), part.max(), write)
        note = ", with warm-up" if warming[start : start + len(part)].any() else ""
        columns.append((len(part), f"{which}{note}: {extent}"))
        start += len(part)
    measured = _thinned(numpy.flatnonzero(~warming), values)
    caption = counted(summary.n, "sample")
    if bands:
        caption += f" and {counted(int(warming.sum()), 'warm-up sample')}"
    if len(parts) > 1 and not series.observer:
        caption += f", from {counted(len(parts), 'process')}, plotted end to end"
    if summary.n > _MOST_DOTS:
        caption += "; thinned evenly, keeping the slowest of each stretch"
    chart = {
        "name": row.benchmark.name,
        "named": named,
        "axis": axis,
        "caption": caption,
        "median": axis.at(summary.p50),
        "measured": _dots(measured, values, axis),
        "warmup": _dots(_thinned(numpy.flatnonzero(warming), values), values, axis),
        "bands": bands[:_MOST_BANDS],
        "columns": columns,
        "few": len(values) < 200,
    }
    return Chart("timeline", chart)


def sections(rows: Sequence[SummaryRow], named: bool) -> list[Section]:
    """Returns the distribution and timeline sections.

    Measurements of the same kind share an axis. Each key of a log gets its own.
    """
    groups: dict[object, list[SummaryRow]] = {}
    for row in rows:
        own = row.series.observer and (row.benchmark.origin or row.benchmark).name
        groups.setdefault((row.series.phase, row.series.true_unit, own), []).append(row)
    caption = Paragraph(
        "The line is the median, and the band is its 95% confidence interval.", detail=True
    )
    histograms = map(distribution, groups.values())
    timelines = [Chart("timeline_key", {}), *(_timeline(row, named) for row in rows)]
    return [
        Section([caption, *histograms], "Distribution", name="distributions"),
        Section(timelines, "Over time", name="timelines"),
    ]
