"""A result as a command prints it."""

from collections.abc import Sequence
from typing import Literal, TextIO

from torchbench_native.keywords import as_keywords
from torchbench_native.report.document import Document, Notes, reworded
from torchbench_native.report.renderers import terminal
from torchbench_native.report.views import summary
from torchbench_native.report.views.names import notices_of
from torchbench_native.results import combined
from torchbench_native.results.layers.views import View
from torchbench_native.results.model import Result
from torchbench_native.results.notices import FACTS


def render(result: Result, stream: TextIO | None = None) -> str:
    return terminal.render(summary.document(result), stream)


def _notes(result: Result) -> Notes:
    """The notices, without the facts that the summary states."""
    return Notes([each for each in notices_of(result) if each.code not in FACTS])


def notices(result: Result) -> str:
    return terminal.render(Document([_notes(result)]))


def with_notices(result: Result) -> str:
    return render(result) + notices(result)


def for_python(result: Result) -> str:
    """The summary and the notices, naming Python keywords where a command would name flags."""
    names = [each.name for each in result.benchmarks]
    document = Document([*summary.document(result).blocks, _notes(result)])
    return terminal.render(reworded(document, lambda text: as_keywords(text, names)))


def show(
    result: Result | Sequence[Result],
    by: Literal["module", "type", "operator"] = "module",
    *,
    path: str | Sequence[str] = (),
    depth: int | None = None,
    top: int | None = None,
    threshold_ns: float | None = None,
) -> None:
    """Prints one or more results as the commands do. See `Result.layers` for the filters."""
    result = combined.as_one(result)
    view = View(by, path, depth, top, threshold_ns)
    print(for_python(result if view == View() else result.narrowed(view)), end="")
