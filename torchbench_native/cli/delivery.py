"""Where a command's result goes: standard output, standard error and -o files."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from torchbench_native.cli.parser import Parser
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.results.text import storable

if TYPE_CHECKING:
    from torchbench_native.results.layer_views import View
    from torchbench_native.results.model import Result

FORMATS = ("table", "json", "pep")
_REDRAW_SECONDS = 0.2


def add_flags(parser: Parser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="table", help="of standard output")
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="also save to FILE, in the format of its suffix: .json, .pep.json, .txt; repeatable",
    )


def check_files(flags: argparse.Namespace, inputs: Sequence[str] = ()) -> None:
    """Before measuring, so that a mistyped -o does not cost a measurement."""
    for path in flags.output:
        from torchbench_native.report.outputs import output_for
        from torchbench_native.results.files import check_writable

        output_for(path)
        check_writable(path)
        if os.path.realpath(path) in map(os.path.realpath, inputs):
            raise UsageError(f"{storable(path)} is one of the inputs.", "Give -o another name.")


def deliver(
    result: Result,
    flags: argparse.Namespace,
    lines: str = "",
    closing: str = "",
    view: View | None = None,
) -> None:
    """Under --report_pep, `lines` take the summary's place on standard output.

    Files are written first, so that a closed pipe cannot cost them, and `view` does not
    narrow them.
    """
    from torchbench_native.report import outputs, terminal

    failures = []
    for path in flags.output:
        try:
            outputs.write(result, path)
        except UsageError as error:
            failures.append(error)
    result = result if view is None else result.narrowed(view)
    summary = ""
    if flags.format != "table":
        # JSON is UTF-8 whatever the locale.
        sys.stdout.buffer.write(outputs.OUTPUTS[flags.format].render(result).encode())
    elif getattr(flags, "report_pep", False):
        sys.stdout.write(lines + closing)
        summary = terminal.render(result)
    else:
        sys.stdout.write(terminal.render(result) + closing)
    sys.stdout.flush()
    sys.stderr.write(summary + terminal.notices(result))
    if failures:
        raise failures[0]


@contextlib.contextmanager
def partial_results(flags: argparse.Namespace) -> Iterator[None]:
    """Delivers the samples that were finished before a crash or a Ctrl-C."""
    try:
        yield
    except (BenchmarkError, KeyboardInterrupt) as error:
        if (result := getattr(error, "result", None)) is not None:
            deliver(result, flags)
        raise


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """It has no thread: it draws only when called, and the coordinator calls between samples."""
    if not sys.stderr.isatty():
        yield lambda _done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    task, drawn = bar.add_task("measuring", total=1), 0.0

    def draw(done: float) -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= _REDRAW_SECONDS:
            bar.start()
            bar.update(task, completed=min(done, 0.99), refresh=True)
            drawn = time.monotonic()

    try:
        yield draw
    finally:
        if drawn:
            bar.stop()
