"""Exports every benchmark's headline times in the formats of other benchmark tools.

For a plain load, the headline excludes the first load. These formats reject an incomplete
measurement, and omit a suite's failed cases.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.report.views.metric_rows import listed_metrics
from torchbench_native.report.views.statistics import scope
from torchbench_native.results.model import Benchmark, Result, Series
from torchbench_native.stats.summary import Summary
from torchbench_native.text import distinct, figure, inert


@dataclass
class _Timing:
    """A benchmark's headline, under the name that a tracker will follow."""

    name: str
    benchmark: Benchmark
    series: Series  # in nanoseconds
    summary: Summary

    @property
    def metrics(self) -> dict[str, float]:
        """The benchmark's listed metrics, which go with its headline."""
        is_headline = self.series.phase == self.benchmark.series[0].phase
        return {e.title: e.value for e in listed_metrics(self.benchmark)} if is_headline else {}


def _identity(benchmark: Benchmark) -> tuple[str, ...]:
    return (benchmark.origin or benchmark).name, *(each.phase for each in benchmark.series[:1])


def _timings(result: Result) -> list[_Timing]:
    found = []
    own_names = Counter(map(_identity, result.benchmarks))
    for each in result.benchmarks:
        if each.error and (each.case or each.conversion):
            continue  # a failed case or form is simply omitted
        if each.error:
            cause = (
                f"The measurement of {each.name} is incomplete, which this format cannot record."
            )
            raise UsageError(cause, "Measure it again, or use .json.")
        # Trackers identify benchmarks by name, so add the file's name only to avoid a clash.
        base = (each.origin or each).name if own_names[_identity(each)] == 1 else each.name
        for own in each.tracked:
            if (series := own.in_nanoseconds()) and (summary := series.summary):
                name = base + ("" if own.observer else f" {series.phase}")
                found.append(_Timing(inert(name).strip() or "unnamed", each, series, summary))
    if not found:
        raise UsageError(
            "This format is for times, and the result has none.", "Use another format."
        )
    for timing, name in zip(found, distinct([each.name for each in found]), strict=True):
        timing.name = name
    return found


def pyperf(result: Result) -> dict[str, Any]:
    benchmarks = []
    for each in _timings(result):
        if each.summary.p0 <= 0:
            cause = f"{each.name} has a sample of {each.summary.p0:g}; pyperf needs times above 0."
            raise UsageError(cause, "Measure it again in a finer unit.")
        runs: list[dict[str, Any]] = []
        for run in each.series.runs:
            if run.samples:
                warmups = {"warmups": [[1, ns / 1e9] for ns in run.warmup]} if run.warmup else {}
                runs.append({"values": [ns / 1e9 for ns in run.samples], **warmups})
        about = {**each.metrics, "name": each.name, "unit": "second"}
        benchmarks.append({"metadata": about, "runs": runs})
    known = {"cpu_model_name": "cpu", "torch_version": "torch", "platform": "system"}
    metadata = {}
    for name, key in known.items():
        if value := inert(str(result.environment.get(key) or "")).strip():
            metadata[name] = value
    return {"version": "1.0", "metadata": metadata, "benchmarks": benchmarks}


def google_benchmark(result: Result) -> dict[str, Any]:
    rows = []
    for each in _timings(result):
        cores = each.benchmark.metrics.get("cores_busy", 1)
        samples = [(run.batch, ns) for run in each.series.runs for ns in run.samples]
        common = {"name": each.name, "run_name": each.name, "run_type": "iteration", "threads": 1}
        for index, (batch, ns) in enumerate(samples):
            place = {"repetitions": len(samples), "repetition_index": index, "iterations": batch}
            times = {"real_time": ns, "cpu_time": ns * cores, "time_unit": "ns"}
            rows.append(common | place | times | each.metrics)
    known = result.environment
    context: dict[str, Any] = {"date": known.get("time"), "num_cpus": known.get("cores")}
    context["cpu_time"] = "not sampled: real_time, times the run's mean of busy cores where known"
    return {"context": context, "benchmarks": rows}


def github_action(result: Result) -> list[dict[str, Any]]:
    """Returns rows for github-action-benchmark's `tool: customSmallerIsBetter`.

    The unit is always microseconds, because that tool compares raw values.
    """
    rows = []
    for each in _timings(result):
        middle, bounds = each.summary.p50, each.summary.interval
        row = {"name": each.name, "unit": "us", "value": middle / 1e3}
        if bounds:
            row["range"] = f"\u00b1 {figure(max(middle - bounds[0], bounds[1] - middle) / 1e3, 3)}"
        extra = f"median of {each.summary.n} samples"
        if bounds:
            extra += f"; the range is a 95% confidence interval, {scope(each.series, each.summary)}"
        extra += "".join(f"; {title}: {figure(value)}" for title, value in each.metrics.items())
        rows.append(row | {"extra": extra})
    return rows


def bencher(result: Result) -> dict[str, Any]:
    """Returns Bencher's format. It cannot hold a caveat, so within-run intervals are omitted."""
    document = {}
    for each in _timings(result):
        interval = each.summary.interval if each.summary.interval_scope == "processes" else None
        bounds = zip(("lower_value", "upper_value"), interval or (), strict=False)
        document[each.name] = {"latency": {"value": each.summary.p50, **dict(bounds)}}
        document[each.name] |= {title: {"value": value} for title, value in each.metrics.items()}
    return document
