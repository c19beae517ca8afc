"""Metrics as labelled rows, from their declarations in results/metrics.py."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

from torchbench_native.results.metrics import METRICS, RECORDS, TEXT, Metric
from torchbench_native.results.model import Benchmark

_MOST_ITEMS = 20  # of a list


class Labelled(NamedTuple):
    """One value of a metric. A list of numbers is one value."""

    label: str
    value: Any
    metric: Metric

    @property
    def text(self) -> str:
        if isinstance(self.value, bool):
            return "yes" if self.value else "no"
        if not isinstance(self.value, list | tuple):
            return self.metric.unit.write(self.value)
        shown = [
            "-" if e is None else self._replace(value=e).text for e in self.value[:_MOST_ITEMS]
        ]
        return ", ".join([*shown, "..."] if self.value[_MOST_ITEMS:] else shown)

    @property
    def title(self) -> str:
        """The label with the unit, for a column of plain numbers."""
        return f"{self.label} ({self.metric.unit.name})" if self.metric.unit.name else self.label


def _undeclared(key: str) -> Metric:
    """Returns a declaration for a metric that the user's own program added."""
    return Metric(key, TEXT)


def _expanded(label: str, value: Any, metric: Metric, key: str) -> Iterator[Labelled]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            field = RECORDS.get(key, {}).get(name)
            own = field.label if field else str(name).replace("_", " ")
            yield from _expanded(f"{label}: {own}", inner, field or metric, "")
    elif isinstance(value, list) and value and isinstance(value[0], Mapping | list):
        for number, inner in enumerate(value[:_MOST_ITEMS], start=1):
            yield from _expanded(f"{label} {number}", inner, metric, key)
    elif value not in (None, "", [], ()):
        yield Labelled(label, value, metric)


def every_metric(benchmark: Benchmark) -> Iterator[Labelled]:
    for key, value in benchmark.metrics.items():
        if key == "lines":  # they have a table of their own
            continue
        metric = METRICS.get(key) or _undeclared(key)
        yield from _expanded(metric.label, value, metric, key)


def listed_metrics(benchmark: Benchmark) -> list[Labelled]:
    """Returns the metrics that every output shows, whether or not a view places them."""
    return [each for each in every_metric(benchmark) if each.metric.listed]


def listed_rows(benchmark: Benchmark) -> list[list[str]]:
    return [[each.label, each.text, each.metric.meaning] for each in listed_metrics(benchmark)]


def possible_share(benchmark: Benchmark, key: str) -> float | None:
    """A share of one of the machine's limits, or None if it is above 100% and so cannot be true."""
    share = cast(float | None, benchmark.metrics.get(key))
    return share if share is not None and share <= 1 else None


def metric_row(benchmark: Benchmark, key: str, remark: str | None = None) -> list[list[str]]:
    """One row, or none if the benchmark lacks the metric. The usual remark is its meaning."""
    if (value := benchmark.metrics.get(key)) is None:
        return []
    metric = METRICS[key]
    return [[metric.label, metric.unit.write(value), metric.meaning if remark is None else remark]]
