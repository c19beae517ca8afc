"""A result as a command prints it."""

from collections.abc import Sequence
from typing import Literal, TextIO

from torchbench_native.report.document import Document, Notes
from torchbench_native.report.renderers import terminal
from torchbench_native.report.views import names, summary
from torchbench_native.results import combined
from torchbench_native.results.layers.views import View
from torchbench_native.results.model import Result


def render(result: Result, stream: TextIO | None = None) -> str:
    return terminal.render(summary.document(result), stream)


def notices(result: Result) -> str:
    return terminal.render(Document([Notes(names.notices_of(result))]))


def with_notices(result: Result) -> str:
    return render(result) + notices(result)


def show(
    result: Result | Sequence[Result],
    by: Literal["module", "type", "operator"] = "module",
    *,
    path: str | Sequence[str] = (),
    depth: int | None = None,
    top: int | None = None,
    threshold_ns: float | None = None,
) -> None:
    """Prints a result, or several, as the commands do. The rest is as for `Result.layers`."""
    result = combined.as_one(result)
    view = View(by, path, depth, top, threshold_ns)
    print(with_notices(result if view == View() else result.narrowed(view)), end="")
