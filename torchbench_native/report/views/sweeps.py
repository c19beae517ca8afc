"""A sweep as rows: each model's time at each size or setting, named by what varies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchbench_native.results.comparison import Comparison
from torchbench_native.results.model import Benchmark, Result

Values = dict[str, int | str]
Curve = list[tuple[int, "Row"]]
_ALONG = ("size", "seq_len", "batch_size", "new_tokens", "threads")  # the x axis, by preference
_OF_A_CASE = ("input", "batch_size", "seq_len", "threads", "dtype", "device")
_TITLES = {"seq_len": "length"}


@dataclass
class Row:
    """One model at one point."""

    model: str
    values: Values
    median_ns: float
    interval: tuple[float, float] | None
    comparisons: list[Comparison]  # against the baseline at the same point


def title_of(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def _sizes(shapes: Sequence[str]) -> list[Values]:
    """Names the shapes of a range by the one size that changes, if there is just one."""
    numbers = [re.findall(r"\d+", each) for each in shapes]
    varied = {column for column in zip(*numbers, strict=False) if len(set(column)) > 1}
    if len(varied) == 1 and len(set(map(len, numbers))) == 1:
        return [{"size": int(each)} for each in varied.pop()]
    return [{"input": each} for each in shapes]


def _rows_of(benchmark: Benchmark, comparisons: Sequence[Comparison]) -> Iterator[Row]:
    own = [each for each in comparisons if each.candidate == benchmark.name]
    summary, case, point = benchmark.series[0].summary, benchmark.case, benchmark.point
    if summary and point:
        yield Row(point.model, dict(point.values), summary.p50, summary.interval, own)
    elif summary and case:
        values = {name: value for name in _OF_A_CASE if (value := getattr(case, name))}
        name = case.model if case.measure == "run" else f"{case.model} {case.measure}"
        yield Row(name, values | case.others, summary.p50, summary.interval, own)
    else:
        shapes = [each for each in benchmark.metrics.get("shapes", ()) if each["p50_ns"]]
        for shape, values in zip(shapes, _sizes([e["inputs"] for e in shapes]), strict=True):
            at_it = [each for each in own if each.shape == shape["inputs"]]
            yield Row(benchmark.name, values, shape["p50_ns"] or 0, None, at_it)


def rows_of(result: Result) -> list[Row]:
    """The rows, with only the values that vary. There are none if nothing does."""
    timed = (each for each in result.benchmarks if each.series and not (each.error or each.origin))
    rows = [row for each in timed for row in _rows_of(each, result.comparisons)]
    names = dict.fromkeys(name for row in rows for name in row.values)
    varied = [name for name in names if len({row.values.get(name) for row in rows}) > 1]
    for row in rows:
        row.values = {name: row.values.get(name, "") for name in varied}
    return rows if varied else []


def curves(rows: Sequence[Row]) -> tuple[str, dict[str, Curve]] | None:
    """The name of a numeric setting, and a curve along it for each model and other setting."""
    numeric = (n for n in _ALONG if rows and all(isinstance(e.values.get(n), int) for e in rows))
    if (along := next(numeric, None)) is None:
        return None
    found: dict[str, Curve] = {}
    for row in sorted(rows, key=lambda each: each.values[along]):
        others = (f"{title_of(name)} {v}" for name, v in row.values.items() if name != along)
        found.setdefault(", ".join([row.model, *others]), []).append((int(row.values[along]), row))
    return title_of(along), found
