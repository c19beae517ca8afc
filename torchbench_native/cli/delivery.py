"""Where a command's result goes: standard output, standard error and -o files."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from torchbench_native.cli.parser import Parser
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.report import checking, outputs
from torchbench_native.text import inert, storable

if TYPE_CHECKING:
    from torchbench_native.results.layers.views import View
    from torchbench_native.results.model import Result
    from torchbench_native.spec import ModelSpec
    from torchbench_native.workflows.common.overwriting import OutputGuard


def add_flags(parser: Parser) -> None:
    add, printable = parser.add_argument, [name for name in outputs.OUTPUTS if name != "xlsx"]
    help = f"format of standard output: {', '.join(printable)}"
    add("--format", choices=printable, default="table", metavar="FORMAT", help=help)
    help = f"also save to FILE, in the format of its suffix: {outputs.SUFFIXES}; repeatable"
    add("-o", "--output", action="append", default=[], metavar="FILE", help=help)


def guard_of(flags: argparse.Namespace) -> OutputGuard:
    """Returns the guard for the -o files.

    The first call creates it, and it lives as long as `flags`.
    """
    from torchbench_native.workflows.common.overwriting import OutputGuard

    if "guard" not in flags:
        flags.guard = OutputGuard(flags.output)
        weakref.finalize(flags, flags.guard.close)
    guard: OutputGuard = flags.guard
    return guard


def check_files(
    flags: argparse.Namespace,
    inputs: Sequence[str | int] = (),
    holds: Collection[str] = ("samples",),
) -> None:
    """Validates the outputs before measuring, so that a mistyped -o wastes no time."""
    for name in (flags.format, *map(outputs.format_of, flags.output)):
        outputs.check_holds(name, holds)
    for path in flags.output:
        from torchbench_native.results.files import check_writable

        check_writable(path)
        guard_of(flags).refuse(inputs)


def check_model(flags: argparse.Namespace, spec: ModelSpec) -> ModelSpec:
    """Refuses an -o that would replace one of this model's files."""
    if flags.output:
        from torchbench_native.workflows.common.overwriting import paths_read_for

        guard_of(flags).refuse(paths_read_for(spec))
    return spec


def _rescue(result: Result) -> str:
    """Saves the result to a temporary file after an output failed, and says where."""
    try:
        import tempfile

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
    """Writes the result to the -o files and prints it.

    Files are written first, so that a closed pipe cannot lose them. With --report_pep, `lines`
    replace the summary on standard output. `view` never filters a .json file. `saved` says that the
    result is already in a file.
    """
    failures = []
    for path in flags.output:
        try:
            guard_of(flags).check(path)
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


def add_gate_flags(parser: Parser) -> None:
    help = (
        "also exit with 1 if the outputs differ; without --fail-if-slower, the limit is the margin"
    )
    parser.add_switch("--strict", help)
    help = "exit with 0 instead of 4 if a slowdown can be neither confirmed nor ruled out"
    parser.add_switch("--allow-undecided", help)


def check_gate_flags(flags: argparse.Namespace) -> None:
    if flags.allow_undecided and flags.fail_if_slower is None and not flags.strict:
        advice = "Add --fail-if-slower or --strict, or leave it out."
        raise UsageError("--allow-undecided has no effect without a gate.", advice)


def exit_status(result: Result) -> int:
    """Returns the exit status for a command that has no gate."""
    status, _ = checking.failure(result, strict=False) or (0, "")
    return status


def deliver_gated(result: Result, flags: argparse.Namespace) -> int:
    """Delivers the result of a command with gate flags, and returns its exit status."""
    gated = flags.fail_if_slower is not None
    status, reason = checking.failure(result, flags.strict, gated, flags.allow_undecided) or (0, "")
    if status and (flags.strict or gated):
        result.gate_failure = f"{'--strict' if flags.strict else '--fail-if-slower'}: {reason}"
    deliver(result, flags)
    if result.gate_failure:
        tell(result.gate_failure)
    return status


def tell(line: str) -> None:
    sys.stderr.write(f"{inert(line)}\n")  # a single write, because ranks share a terminal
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
