"""Shared code of the measuring commands: flags derived from options.py, and the session."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from torchbench_native.cli import delivery
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.options import (
    GROUPS,
    MODEL_GROUPS,
    AnyGroup,
    Options,
    Progress,
    StoppingOptions,
    options_in,
)
from torchbench_native.syntax import sweeps
from torchbench_native.syntax.programs import is_program
from torchbench_native.syntax.quantities import one_or_list

if TYPE_CHECKING:
    from torchbench_native.processes.pool import WorkerPool
    from torchbench_native.sources.command import Command
    from torchbench_native.spec import ModelSpec

_REDRAW_SECONDS = 0.2
_SWEPT_LAST = {"seq_len": 1, "threads": 2, "batch_size": 3}


def add_options(parser: Parser, command: str, *groups: type[Options], **words: object) -> None:
    """Adds the flags of `groups` (default: all). `words` fill the placeholders in their help."""
    for each in options_in(*groups or GROUPS, command=command):
        help = each.help.format(default=each.default, **words).replace("%", "%%")
        if isinstance(each.default, bool):
            parser.add_switch(f"--{each.flag}", help, each.default, each.words, each.is_list)
            continue
        how: dict[str, Any] = {"type": each.read, "default": each.default, "choices": each.choices}
        if each.is_list:  # the options check their own choices
            shown = each.metavar or "|".join(each.choices or ()) or None
            each, how = dataclasses.replace(each, metavar=shown), how | {"choices": None}
            how["type"] = functools.partial(one_or_list, each.read)
        if each.gather:
            how = {"action": "append", "default": []}
        how |= {"dest": each.name, "metavar": each.metavar, "help": help}
        names = [name.replace("_", "-") for name in (each.flag, each.alias) if name]
        parser.add_argument(*(f"--{name}" for name in names), **how)


def add_phase(parser: Parser, shown: str = "forward|load|generate|train") -> None:
    parser.add_argument("--phase", metavar=shown, help="what to time (default: forward)")


def add_one_model(parser: Parser) -> None:
    kinds = "a file, a saved folder, hf://ORG/NAME, timm://NAME, torchvision://NAME or file.py:NAME"
    parser.add_argument("path", nargs="?", metavar="MODEL", help=kinds)
    parser.takes_a_command = True
    parser.add_argument(
        "--model", help="the same as MODEL, for compatibility with PyTorch's benchmark binaries"
    )
    parser.add_switch("--demo", "use the sample model that ships in the package")


def command_from(flags: argparse.Namespace, models: Sequence[str]) -> Command:
    """Returns the command after `--`."""
    from torchbench_native.sources.command import Command

    if models:
        cause = f"Both a model, {models[0]}, and a command were given."
        raise UsageError(
            cause, 'Give one. To compare commands, quote each: "python a.py" "python b.py".'
        )
    if not (program := flags.script[0]):
        raise UsageError("No command follows `--`.", "Write it as in `-- python train.py`.")
    if not is_program(program):
        advice = f"Write `-- python {program}`." if program.endswith(".py") else "Check its name."
        raise UsageError(f"{program} is not a program.", advice)
    return Command(flags.script)


def _the_model(flags: argparse.Namespace) -> str | Command:
    from torchbench_native.sources.file import DEMO

    given = [name for name in (flags.path, flags.model, flags.demo and str(DEMO)) if name]
    if flags.script:
        return command_from(flags, given)
    if not given:
        raise UsageError("No model was named.", "Give a model file or `-- COMMAND`, or try --demo.")
    if len(set(given)) > 1:
        advice = "Name one model, or use `compare` for two. A switch accepts only true or false."
        raise UsageError(f"Two models were named: {given[0]} and {given[1]}.", advice)
    return str(given[0])


def _values(flags: argparse.Namespace, *groups: type[Options]) -> dict[str, Any]:
    values = {}
    for each in options_in(*groups, command=flags.command):
        given = getattr(flags, each.name)
        values[each.name] = each.gather(given) if each.gather else given
    return values


def choices_from(flags: argparse.Namespace) -> list[sweeps.Choice]:
    """The points that the flags' lists make. Without a list there is one."""
    lists = {
        each.name: value
        for each in options_in(*MODEL_GROUPS, command=flags.command)
        if not each.gather and isinstance(value := getattr(flags, each.name), list)
    }
    # The batch size changes fastest, so that the cases of one ranking are measured together.
    order = sorted(lists, key=lambda name: _SWEPT_LAST.get(name, 0))
    if flags.command == "compare":  # a candidate's name has its batch size first
        order.reverse()
    axes = [sweeps.Axis.of(name, lists[name]) for name in order]
    return sweeps.choices([*filter(None, [sweeps.of_inputs(flags.inputs)]), *axes])


def options_from(flags: argparse.Namespace, group: type[AnyGroup], **own: Any) -> AnyGroup:
    return group(**_values(flags, group) | own)


def spec_from(flags: argparse.Namespace, model: str | None = None, **own: Any) -> ModelSpec:
    """Returns the spec that the flags describe, after downloading what it needs."""
    from torchbench_native.processes.downloads import Downloads

    return delivery.check_model(flags, Downloads().for_spec(described_by(flags, model, **own)))


def described_by(
    flags: argparse.Namespace, model: str | Command | None = None, **own: Any
) -> ModelSpec:
    """Returns the spec that the flags describe. Settings in `own` override the flags."""
    from torchbench_native.spec import make_spec

    model = _the_model(flags) if model is None else model
    return delivery.check_model(flags, make_spec(model, **_values(flags, *MODEL_GROUPS) | own))


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    """Context manager that yields a progress callback, or None if stderr is not a terminal.

    The bar has no thread and draws only when called, which the coordinator does between samples.
    """
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    bar = Bar(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    task, drawn = bar.add_task("measuring", total=1), 0.0

    def draw(done: float, status: str) -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= _REDRAW_SECONDS:
            bar.start()
            bar.update(task, completed=min(done, 0.99), description=status or None, refresh=True)
            drawn = time.monotonic()

    try:
        yield draw
    finally:
        if drawn:
            bar.stop()


@contextlib.contextmanager
def session(
    flags: argparse.Namespace, holds: Collection[str] = ("samples",), inputs: Sequence[str] = ()
) -> Iterator[tuple[StoppingOptions, WorkerPool]]:
    """Checks the outputs first, shows progress, and delivers what was finished before a failure."""
    from torchbench_native.processes.pool import WorkerPool

    delivery.check_files(flags, inputs, holds)
    with delivery.partial_results(flags), _progress_bar() as progress, WorkerPool(0) as pool:
        yield options_from(flags, StoppingOptions, progress=progress), pool
