"""FAI-PEP's report."""

from collections.abc import Mapping
from typing import Any

from torchbench_native.report.views.metric_rows import listed_metrics
from torchbench_native.results.model import Result, Run, Series

_STATISTICS = ("mean", "p0", "p10", "p50", "p90", "p100", "stdev", "MAD", "cv")


def _entry(series: Series, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns one entry. As in FAI-PEP, a logged summary or count overrides a computed one."""
    entry = {"type": fields["type"], "metric": fields["metric"], "unit": series.unit}
    if summary := series.summary:
        statistics = {name: getattr(summary, name) for name in _STATISTICS}
        entry |= {"values": series.samples, "summary": statistics, "num_runs": summary.n}
    given = ("info_string", "summary", "num_runs")
    return entry | {name: fields[name] for name in given if name in fields}


def _measured_entry(series: Series, kind: str, metric: str) -> dict[str, Any]:
    runs = [Run(run.process, samples=[ns / 1000 for ns in run.samples]) for run in series.runs]
    return _entry(Series(series.phase, "us", runs), {"type": kind, "metric": metric})


def document(result: Result) -> dict[str, Any]:
    meta: dict[str, Any] = {"framework": "pytorch", **result.environment}
    meta["notices"] = result.notices
    data = {}
    for benchmark in result.benchmarks:
        if benchmark.counts:
            meta.setdefault("counts", {})[benchmark.name] = benchmark.counts
        if "memory_parts" in benchmark.metrics:
            keys = "peak_bytes", "process_bytes", "memory_parts", "largest_batch", "largest_length"
            memory = {key: value for key, value in benchmark.metrics.items() if key in keys}
            meta.setdefault("memory", {})[benchmark.name] = memory
        if listed := listed_metrics(benchmark):
            meta.setdefault("metrics", {})[benchmark.name] = {e.title: e.value for e in listed}
        if benchmark.error:
            meta.setdefault("errors", {})[benchmark.name] = benchmark.error
        if not benchmark.series:
            continue
        series = benchmark.series[0]
        origin = benchmark.model.get("origin", "record")
        if series.observer is None:
            kind = "NET" if len(result.benchmarks) == 1 else benchmark.name
            for each in benchmark.tracked:
                metric = "latency" if each is series else each.phase
                data[f"{kind} {metric}"] = _measured_entry(each, kind, metric)
            meta.setdefault("models", {})[kind] = benchmark.model | {"phase": series.phase}
        elif origin == "record":
            data[benchmark.name] = _entry(series, series.observer)
        elif summary := series.summary:
            # FAI-PEP does not treat these as data, so they go into `meta`.
            meta.setdefault(origin, {})[series.phase] = summary.p50
    if result.comparisons:
        meta["comparisons"] = result.comparisons
    return {"meta": meta, "data": data}
