"""Where a command's result goes: standard output, standard error and -o files."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from torchbench_native.cli.parser import Parser
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.report import checking, outputs
from torchbench_native.text import inert, storable

if TYPE_CHECKING:
    from torchbench_native.results.layer_views import View
    from torchbench_native.results.model import Result


def add_flags(parser: Parser) -> None:
    add, printable = parser.add_argument, [name for name in outputs.OUTPUTS if name != "xlsx"]
    help = f"of standard output: {', '.join(printable)}"
    add("--format", choices=printable, default="table", metavar="FORMAT", help=help)
    help = f"also save to FILE, in the format of its suffix: {outputs.SUFFIXES}; repeatable"
    add("-o", "--output", action="append", default=[], metavar="FILE", help=help)


def check_files(
    flags: argparse.Namespace, inputs: Sequence[str] = (), holds: Collection[str] = ("samples",)
) -> None:
    """Before measuring, so that a mistyped -o does not cost a measurement."""
    for name in (flags.format, *map(outputs.format_of, flags.output)):
        outputs.check_holds(name, holds)
    for path in flags.output:
        from torchbench_native.results.files import check_writable

        check_writable(path)
        if os.path.realpath(path) in map(os.path.realpath, inputs):
            raise UsageError(f"{storable(path)} is one of the inputs.", "Give -o another name.")


def _rescue(result: Result) -> str:
    """Says where the measurement is, after an output has failed."""
    try:
        descriptor, path = tempfile.mkstemp(".json", "torchbench-result-")
        os.close(descriptor)
        outputs.write(result, path)
    except (OSError, UsageError):
        return ""
    return f" The result is saved in {storable(path)}, which `report` can open."


def _viewed(result: Result, name: str, view: View | None) -> Result:
    return result.narrowed(view) if view and outputs.OUTPUTS[name].narrows else result


def _print(
    result: Result, flags: argparse.Namespace, view: View | None, lines: str, closing: str
) -> None:
    from torchbench_native.report import terminal

    result = _viewed(result, flags.format, view)
    summary = ""
    if flags.format != "table":
        content = outputs.render(result, flags.format, view.threshold_ns if view else None)
        sys.stdout.buffer.write(content)  # UTF-8 whatever the locale
    else:
        observed = getattr(flags, "report_pep", False)
        with outputs.explaining("table"):
            summary = terminal.render(result, sys.stderr if observed else sys.stdout)
        if observed:
            sys.stdout.write(lines + closing)
        else:
            sys.stdout.write(summary + closing)
            summary = ""
    sys.stdout.flush()
    sys.stderr.write(summary + terminal.notices(result))


def deliver(
    result: Result,
    flags: argparse.Namespace,
    lines: str = "",
    closing: str = "",
    view: View | None = None,
    saved: bool = False,
) -> None:
    """Under --report_pep, `lines` take the summary's place on standard output.

    Files are written first, so that a closed pipe cannot cost them. `view` never narrows a
    .json file. `saved` says that the result is in a file already.
    """
    failures = []
    for path in flags.output:
        try:
            name = outputs.format_of(path)
            shown = result if name == "json" else _viewed(result, name, view)
            outputs.write(shown, path, threshold_ns=view.threshold_ns if view else None)
            saved |= name == "json"
        except UsageError as error:
            failures.append(error)
    try:
        _print(result, flags, view, lines, closing)
    except UsageError as error:
        failures.append(error)
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"The output cannot be written ({error.strerror})."
        failures.append(UsageError(cause, "Check where it is redirected to, or use -o FILE."))
    if failures:
        advice = failures[0].advice + ("" if saved else _rescue(result))
        raise UsageError(" ".join(each.cause for each in failures), advice) from failures[0]


def add_strict(parser: Parser) -> None:
    help = "exit with 1 for a slowdown or wrong outputs, and with 4 if one is not ruled out"
    parser.add_switch("--strict", help)


def exit_status(result: Result, strict: bool = False) -> int:
    status, reason = checking.failure(result, strict) or (0, "")
    if status and strict:
        tell(f"--strict: {reason}")
    return status


def tell(line: str) -> None:
    sys.stderr.write(f"{inert(line)}\n")  # in one piece, since ranks share a terminal
    sys.stderr.flush()


@contextlib.contextmanager
def partial_results(flags: argparse.Namespace) -> Iterator[None]:
    """Delivers the samples that were finished before a crash or a Ctrl-C."""
    try:
        yield
    except (BenchmarkError, KeyboardInterrupt) as error:
        if (result := getattr(error, "result", None)) is not None:
            try:
                deliver(result, flags)
            except UsageError as undelivered:  # the first failure decides the exit status
                tell(f"error: {undelivered}")
        raise
