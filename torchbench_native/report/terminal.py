"""The readable summary: picks the view that suits a result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from torchbench_native.report import terminal_layers
from torchbench_native.report import terminal_views as views
from torchbench_native.report.columns import paragraph
from torchbench_native.results import combined
from torchbench_native.results.layer_views import View
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.overviews import overview
from torchbench_native.results.text import counted, inert

_VIEWS = {"load": views.load, "cold_start": views.cold_start}


def _heading(benchmark: Benchmark) -> list[str]:
    return paragraph(f"{benchmark.name} ({', '.join(views.identity(benchmark))})")


def _body(benchmark: Benchmark) -> list[str]:
    if "traces" in benchmark.metrics:
        return terminal_layers.trace(benchmark)
    if "rows" in benchmark.metrics:
        return (terminal_layers.profile if benchmark.series else terminal_layers.count)(benchmark)
    if not benchmark.series or not benchmark.series[0].samples:
        return ["  no samples"]
    return _VIEWS.get(benchmark.series[0].phase, views.forward)(benchmark)


def machine(result: Result) -> str:
    known = result.environment
    if not {"torch", "cpu", "cores"} <= known.keys():
        return ""
    threads = f"{counted(known['threads'], 'thread')}, " if "threads" in known else ""
    return f"torch {known['torch']}, {threads}{known['cpu']} ({counted(known['cores'], 'core')})"


def _several(result: Result) -> str:
    text = "".join(f"== {inert(name)}\n{render(part)}" for name, part in combined.parts(result))
    lines = [
        line
        for history in combined.histories(result, lambda series: series.summary)
        for line in ["", *views.history(history)]
    ]
    return text + "".join(f"{line}\n" for line in lines)


def render(result: Result) -> str:
    if any(each.origin for each in result.benchmarks):
        return _several(result)
    if summed_up := overview(result):
        lines = views.overview(summed_up)
    elif result.comparisons:
        lines = views.comparison(result)
        for each in (each for each in result.benchmarks if "view" in each.metrics):
            lines += ["", *_heading(each), *terminal_layers.profile(each)]
    elif all(each.model.get("format") == "observer_log" for each in result.benchmarks):
        lines = views.logs(result.benchmarks)
    else:
        lines = []
        for each in result.benchmarks:
            lines += _heading(each) + _body(each)
    for error in dict.fromkeys(e.error for e in result.benchmarks if e.error and not summed_up):
        lines += paragraph(f"Incomplete: {error}", "  ", "    ")
    return "".join(f"{line}\n" for line in lines + paragraph(machine(result), "  ", "  "))


def notices(result: Result) -> str:
    lines = [
        line
        for notice in result.notices
        for line in paragraph(f"{notice.message} {notice.advice}", "note: ", "      ")
    ]
    return "".join(f"{line}\n" for line in lines)


def with_notices(result: Result) -> str:
    return render(result) + notices(result)


def show(
    result: Result,
    by: Literal["module", "type", "operator"] = "module",
    *,
    path: str | Sequence[str] = (),
    depth: int | None = None,
    top: int | None = None,
    threshold_ns: float | None = None,
) -> None:
    """Prints a result as the commands do. The other arguments are those of `Result.layers`."""
    view = View(by, path, depth, top, threshold_ns)
    print(with_notices(result if view == View() else result.narrowed(view)), end="")
