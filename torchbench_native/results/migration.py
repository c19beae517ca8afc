"""Infers the workload and the observer of a benchmark that an earlier release stored."""

from collections.abc import Mapping
from typing import Any

from torchbench_native.results import workloads


def _kind_in_first_release(benchmark: Any) -> str:
    """Infers the kind for the oldest files (commit 3a73ee9), which store none."""
    phase = benchmark.series[0].phase if benchmark.series else None
    signs = {
        "log": benchmark.model.get("format") == "observer_log",
        "trace": "traces" in benchmark.metrics,
        "profile": "rows" in benchmark.metrics and phase is not None,
        "count": "rows" in benchmark.metrics,
        "load": phase == "load",
        "cold": phase == "cold_start",
    }
    otherwise = benchmark.case.measure if benchmark.case else "run"
    return next((kind for kind, shown in signs.items() if shown), otherwise)


def _workload_by_settings(settings: Mapping[str, Any]) -> str:
    if "new_tokens" in settings:
        return workloads.GENERATE.name
    return workloads.TRAIN.name if "optimizer" in settings else workloads.FORWARD.name


def workload_and_observer(benchmark: Any, kind: str) -> tuple[str, str | None]:
    """Infers both from `kind`, which is all that files up to commit 1c1fb8b store.

    A kind may name a workload, an observer or a command.
    """
    kind = kind or _kind_in_first_release(benchmark)
    if kind in workloads.OBSERVER_VIEWS:
        return _workload_by_settings(benchmark.settings), kind
    if kind in ("form", "replicas"):
        return _workload_by_settings(benchmark.settings), None
    known = workloads.workload_of_kind(kind)
    return known.name if known else kind, None
