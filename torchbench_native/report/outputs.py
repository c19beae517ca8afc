"""The table of output formats. Each is imported when it is used, so that --help starts quickly."""

from __future__ import annotations

import contextlib
import os
import pkgutil
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from torchbench_native.errors import UsageError, require_path
from torchbench_native.text import storable

if TYPE_CHECKING:
    from torchbench_native.results.model import Result


class Output(NamedTuple):
    """An output format. Its function is named as `module:function`, within the package."""

    suffix: str
    function: str  # from a Result to the file's content, its JSON data, or `renderer`'s Document
    needs: Literal["samples", "profile"] | None = None
    takes_threshold: bool = False
    narrows: bool = False  # the output holds only the rows that the layer flags select
    renderer: str | None = None  # a module in renderers/


_TOOLS = "report.exports.benchmark_tools"
OUTPUTS = {
    "table": Output(".txt", "report.terminal:with_notices", narrows=True),
    "json": Output(".json", "results.model:Result.to_dict", narrows=True),
    "pep": Output(".pep.json", "report.exports.pep:document"),
    "markdown": Output(".md", "report.views.comment:document", narrows=True, renderer="markdown"),
    "csv": Output(".csv", "report.exports.csv_files:main_table", narrows=True),
    "samples-csv": Output(".samples.csv", "report.exports.csv_files:samples", "samples"),
    "html": Output(".html", "report.views.page:document", takes_threshold=True, renderer="page"),
    "xlsx": Output(".xlsx", "report.exports.xlsx:render", takes_threshold=True),
    "pyperf": Output(".pyperf.json", f"{_TOOLS}:pyperf", "samples"),
    "google-benchmark": Output(".gbench.json", f"{_TOOLS}:google_benchmark", "samples"),
    "github-action-benchmark": Output(".action.json", f"{_TOOLS}:github_action", "samples"),
    "bencher": Output(".bencher.json", f"{_TOOLS}:bencher", "samples"),
    "chrome-trace": Output(".trace.json", "report.exports.chrome_trace:document", "profile"),
}
SUFFIXES = ", ".join(output.suffix for output in OUTPUTS.values())


def format_of(path: str | os.PathLike[str]) -> str:
    lowered = os.fspath(path).lower()
    fitting = [name for name, output in OUTPUTS.items() if lowered.endswith(output.suffix)]
    if not fitting:
        cause = f"The name {storable(path)} does not say which format to write."
        raise UsageError(cause, f"End it with one of {SUFFIXES}.")
    return max(fitting, key=lambda name: len(OUTPUTS[name].suffix))


def check_holds(name: str, holds: Collection[str]) -> None:
    if (needs := OUTPUTS[name].needs) and needs not in holds:
        what, source = {"samples": ("samples", "run"), "profile": ("layer times", "profile")}[needs]
        cause = f"The format {name} is for {what}, and this result has none."
        raise UsageError(cause, f"Use `{source}`, or another format.")


def held_by(result: Result) -> set[str]:
    benchmarks = result.benchmarks
    sampled = any(run.samples for b in benchmarks for series in b.series for run in series.runs)
    timed = any(row.total_ns is not None for each in benchmarks for row in each.layers[:1])
    return {name for name, held in (("samples", sampled), ("profile", timed)) if held}


@contextlib.contextmanager
def explaining(name: str) -> Iterator[None]:
    """Context manager that turns a rendering failure into a UsageError.

    A result file can match the schema and still hold inconsistent figures.
    """
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        cause = f"The result cannot be shown as {name} ({type(error).__name__}: {error})."
        advice = "If its file was edited, restore it. Otherwise please report this, with --debug."
        raise UsageError(cause, advice) from error


def render(result: Result, name: str, threshold_ns: float | None = None) -> bytes:
    output = OUTPUTS[name]
    check_holds(name, held_by(result))
    with explaining(name):
        function = pkgutil.resolve_name(f"torchbench_native.{output.function}")
        content = function(result, threshold_ns) if output.takes_threshold else function(result)
        if output.renderer:
            renderer = pkgutil.resolve_name(f"torchbench_native.report.renderers.{output.renderer}")
            content = renderer.render(content)
        elif output.suffix.endswith(".json"):
            from torchbench_native.results.files import as_json

            content = as_json(content)
        return content if isinstance(content, bytes) else str(content).encode()


def write(
    result: Result | Sequence[Result],
    path: str | os.PathLike[str],
    *,
    threshold_ns: float | None = None,
) -> None:
    """Saves a result, or several together, atomically, in the format that the suffix names.

    In .html and .xlsx, layers whose self time reaches `threshold_ns` get a slice of the pie.
    """
    from torchbench_native import system
    from torchbench_native.results import combined, files

    require_path("path", path)
    result, name = combined.as_one(result), format_of(path)
    files.check_writable(path)
    files.write_atomically(path, render(result, name, threshold_ns))
    system.mark_as_output(os.path.expanduser(path))
