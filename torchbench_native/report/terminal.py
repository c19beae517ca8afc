"""The readable summary: picks the view that suits a result."""

from __future__ import annotations

from torchbench_native.report import terminal_layers
from torchbench_native.report import terminal_views as views
from torchbench_native.report.columns import paragraph
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.text import counted

_VIEWS = {"load": views.load, "cold_start": views.cold_start}


def _heading(benchmark: Benchmark) -> list[str]:
    return paragraph(f"{benchmark.name} ({', '.join(views.identity(benchmark))})")


def _body(benchmark: Benchmark) -> list[str]:
    if "rows" in benchmark.metrics:
        return (terminal_layers.profile if benchmark.series else terminal_layers.count)(benchmark)
    if not benchmark.series or not benchmark.series[0].samples:
        return ["  no samples"]
    return _VIEWS.get(benchmark.series[0].phase, views.forward)(benchmark)


def _conditions(result: Result) -> list[str]:
    known = result.environment
    if "torch" not in known or "cpu" not in known:
        return []
    text = f"torch {known['torch']}, {counted(known['threads'], 'thread')}, {known['cpu']}"
    return paragraph(f"{text} ({counted(known['cores'], 'core')})", "  ", "  ")


def render(result: Result) -> str:
    if result.comparisons:
        lines = views.comparison(result)
    elif all(each.model.get("format") == "observer_log" for each in result.benchmarks):
        lines = views.logs(result.benchmarks)
    else:
        lines = []
        for each in result.benchmarks:
            lines += _heading(each) + _body(each)
    if any(each.error for each in result.benchmarks):
        lines.append("  Incomplete: the measurement ended early.")
    return "".join(f"{line}\n" for line in lines + _conditions(result))


def notices(result: Result) -> str:
    lines = [
        line
        for notice in result.notices
        for line in paragraph(f"{notice.message} {notice.advice}", "note: ", "      ")
    ]
    return "".join(f"{line}\n" for line in lines)
