"""The table of output formats. Each is imported when it is used, so that --help starts quickly."""

from __future__ import annotations

import contextlib
import os
import pkgutil
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from torchbench_native.errors import UsageError
from torchbench_native.text import storable

if TYPE_CHECKING:
    from torchbench_native.results.model import Result


class Output(NamedTuple):
    """A format. Its functions are named as `module:function`, within the package."""

    suffix: str
    function: str  # it takes a Result, and gives the file's content, or a Document for `renderer`
    needs: Literal["samples", "profile"] | None = None
    takes_threshold: bool = False
    narrows: bool = False  # it holds only the rows that the flags ask for
    renderer: str | None = None


_TOOLS = "report.exports.benchmark_tools"
OUTPUTS = {
    "table": Output(".txt", "report.terminal:with_notices", narrows=True),
    "json": Output(".json", "results.files:render", narrows=True),
    "pep": Output(".pep.json", "report.exports.pep:render"),
    "markdown": Output(
        ".md",
        "report.views.comment:document",
        narrows=True,
        renderer="report.renderers.markdown:render",
    ),
    "csv": Output(".csv", "report.exports.csv_files:main_table", narrows=True),
    "samples-csv": Output(".samples.csv", "report.exports.csv_files:samples", "samples"),
    "html": Output(
        ".html",
        "report.views.page:document",
        takes_threshold=True,
        renderer="report.renderers.page:render",
    ),
    "xlsx": Output(".xlsx", "report.exports.xlsx:render", takes_threshold=True),
    "pyperf": Output(".pyperf.json", f"{_TOOLS}:pyperf", "samples"),
    "google-benchmark": Output(".gbench.json", f"{_TOOLS}:google_benchmark", "samples"),
    "github-action-benchmark": Output(".action.json", f"{_TOOLS}:github_action", "samples"),
    "bencher": Output(".bencher.json", f"{_TOOLS}:bencher", "samples"),
    "chrome-trace": Output(".trace.json", "report.exports.chrome_trace:render", "profile"),
}
SUFFIXES = ", ".join(output.suffix for output in OUTPUTS.values())


def format_of(path: str | os.PathLike[str]) -> str:
    fitting = [
        name for name, out in OUTPUTS.items() if os.fspath(path).lower().endswith(out.suffix)
    ]
    if not fitting:
        raise UsageError(
            f"The name {storable(path)} does not say which format to write.",
            f"End it with one of {SUFFIXES}.",
        )
    return max(fitting, key=lambda name: len(OUTPUTS[name].suffix))


def check_holds(name: str, holds: Collection[str]) -> None:
    if (needs := OUTPUTS[name].needs) and needs not in holds:
        what, source = {"samples": ("samples", "run"), "profile": ("layer times", "profile")}[needs]
        raise UsageError(
            f"The format {name} is for {what}, and this result has none.",
            f"Use `{source}`, or another format.",
        )


def held_by(result: Result) -> set[str]:
    benchmarks = result.benchmarks
    sampled = any(run.samples for b in benchmarks for series in b.series for run in series.runs)
    timed = any(row.total_ns is not None for each in benchmarks for row in each.layers[:1])
    return {name for name, held in (("samples", sampled), ("profile", timed)) if held}


@contextlib.contextmanager
def explaining(name: str) -> Iterator[None]:
    """A file can pass the schema, and still hold figures that make no sense together."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"The result cannot be shown as {name} ({type(error).__name__}: {error}).",
            "If its file was edited, restore it. Otherwise please report this, with --debug.",
        ) from error


def render(result: Result, name: str, threshold_ns: float | None = None) -> bytes:
    output = OUTPUTS[name]
    check_holds(name, held_by(result))
    with explaining(name):
        function = pkgutil.resolve_name(f"torchbench_native.{output.function}")
        content = function(result, threshold_ns) if output.takes_threshold else function(result)
        if output.renderer:
            content = pkgutil.resolve_name(f"torchbench_native.{output.renderer}")(content)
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
    from torchbench_native.results import combined, files

    name = format_of(path)
    files.check_writable(path)
    if isinstance(result, Sequence):
        result = combined.combine([(f"result {i + 1}", each) for i, each in enumerate(result)])
    files.write_atomically(path, render(result, name, threshold_ns))
