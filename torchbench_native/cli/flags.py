"""Makes flags of the table of options, and options of the flags that were given."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.options import GROUPS, MODEL_GROUPS, AnyGroup, Group, options_in

if TYPE_CHECKING:
    from torchbench_native.spec import ModelSpec


def add_options(parser: Parser, command: str, *groups: type[Group], **words: object) -> None:
    """Of those groups, or of all. `words` fill the gaps in their help."""
    for each in options_in(*groups or GROUPS, command=command):
        help = each.help.format(default=each.default, **words).replace("%", "%%")
        if isinstance(each.default, bool):
            parser.add_switch(f"--{each.flag}", help, each.default)
            continue
        how: dict[str, Any] = {"type": each.read, "default": each.default, "choices": each.choices}
        if each.gather:
            how = {"action": "append", "default": []}
        parser.add_argument(
            f"--{each.flag}", dest=each.name, metavar=each.metavar, help=help, **how
        )


def add_one_model(parser: Parser) -> None:
    kinds = "a model file, package.module:callable or file.py:callable"
    parser.add_argument("path", nargs="?", metavar="MODEL", help=kinds)
    parser.add_argument("--model", help="MODEL, as PyTorch's benchmark binaries take it")
    parser.add_switch("--demo", "use the sample model that ships in the package")


def _the_model(flags: argparse.Namespace) -> str:
    from torchbench_native.sources.file import DEMO

    given = [name for name in (flags.path, flags.model, flags.demo and str(DEMO)) if name]
    if not given:
        raise UsageError("No model was named.", "Give a model file, or try --demo.")
    if len(set(given)) > 1:
        raise UsageError(
            f"Two models were named: {given[0]} and {given[1]}.",
            "Name one. A switch takes true or false, and two models go to `compare`.",
        )
    return str(given[0])


def _values(flags: argparse.Namespace, *groups: type[Group]) -> dict[str, Any]:
    given = (
        (each, getattr(flags, each.name)) for each in options_in(*groups, command=flags.command)
    )
    return {each.name: each.gather(value) if each.gather else value for each, value in given}


def options_from(flags: argparse.Namespace, group: type[AnyGroup], **own: Any) -> AnyGroup:
    return group(**_values(flags, group) | own)


def spec_from(flags: argparse.Namespace, model: str | None = None, **own: Any) -> ModelSpec:
    """`own` settings take the place of the flags'."""
    from torchbench_native.spec import make_spec

    return make_spec(
        _the_model(flags) if model is None else model, **_values(flags, *MODEL_GROUPS) | own
    )
