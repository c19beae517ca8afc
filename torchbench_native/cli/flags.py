"""Flags that several commands share, and what they turn into."""

from __future__ import annotations

import argparse
import ast
from collections.abc import Sequence
from typing import Any

from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.measure.plan import (
    DEFAULT_TIMEOUT,
    USUAL_MARGIN,
    USUAL_PRECISION,
    Plan,
    Progress,
)
from torchbench_native.models.input_syntax import Inputs, parse_inputs
from torchbench_native.models.quantities import integer, integers, percentage, seconds
from torchbench_native.models.spec import ALLOCATORS, DEMO, ModelSpec, make_spec

# Flags whose values go to make_spec as they are, where the command has them.
_SETTINGS = (
    *("runtime", "device", "threads", "checkpoint", "seed", "mmap", "allow_pickle", "python"),
    *("imports", "libraries", "dtype", "train", "optimize", "compile", "flush_l2", "allocator"),
    *("name", "print_output", "batch_size"),
)

_CALLING_SWITCHES = {
    "--train": "forward plus backward, in train mode",
    "--optimize": "TorchScript's graph optimiser (default: true)",
    "--compile": "apply torch.compile",
    "--flush-l2": "empty the accelerator's L2 cache before each call",
}
_PLANNED = {name: name for name in ("warmup", "processes", "max_time", "precision", "margin")}
_PLANNED |= {"iter": "iterations", "fail_if_slower": "gate", "timeout": "timeout"}


def add_one_model(parser: Parser) -> None:
    kinds = "a model file, package.module:callable or file.py:callable"
    parser.add_argument("path", nargs="?", metavar="MODEL", help=kinds)
    parser.add_argument("--model", help="MODEL, as PyTorch's benchmark binaries take it")
    parser.add_switch("--demo", "use the sample model that ships in the package")


def the_model(flags: argparse.Namespace) -> str:
    given = [name for name in (flags.path, flags.model, flags.demo and str(DEMO)) if name]
    if not given:
        raise UsageError("No model was named.", "Give a model file, or try --demo.")
    if len(set(given)) > 1:
        raise UsageError(
            f"Two models were named: {given[0]} and {given[1]}.",
            "Name one. A switch takes true or false, and two models go to `compare`.",
        )
    return str(given[0])


def _add_count(parser: Parser, name: str, meaning: str, sweeps: bool) -> None:
    if sweeps:
        help = f"{meaning}; several are each measured"
        parser.add_argument(name, type=integers, default=[None], metavar="N[,N...]", help=help)
    else:
        parser.add_argument(name, type=integer, metavar="N", help=meaning)


def add_batch_size(parser: Parser, sweeps: bool = False) -> None:
    _add_count(parser, "--batch-size", "the first dimension of the inputs", sweeps)


def add_margin(parser: Parser, default: float = USUAL_MARGIN) -> None:
    parser.add_argument(
        "--margin",
        type=percentage,
        default=default,
        metavar="PERCENT",
        help=f"a smaller difference counts as none (default: {default:.0%}%)",
    )


def add_gate(parser: Parser) -> None:
    parser.add_argument(
        "--fail-if-slower",
        type=percentage,
        metavar="PERCENT",
        help="exit with 1 if anything is shown to be slower than its baseline by more than this",
    )


def add_opening(parser: Parser, sweeps: bool = False) -> None:
    add = parser.add_argument
    add("--runtime", metavar="jit|lite", help="force the runtime (default: by the file's content)")
    add("--device", help="cpu, cuda, cuda:1, ... (default: where the model was saved)")
    _add_count(parser, "--threads", "torch's intra-op threads", sweeps)
    add(
        "--input",
        action="append",
        metavar="SPEC",
        help="an argument: 1x3x224x224, ids=1x128:int64:0..30521, cat.jpg, ...; repeatable",
    )
    add("--seed", type=integer, default=0, metavar="N", help="for random inputs and weights")
    add("--arg", action="append", metavar="NAME=VALUE", help="for the callable; repeatable")
    add("--checkpoint", metavar="FILE", help="weights for the model that the callable builds")
    parser.add_switch("--mmap", "map a torch.save file instead of reading it")
    parser.add_switch("--allow-pickle", "let a torch.save file run the code that it names")
    add(
        "--import",
        action="append",
        dest="imports",
        metavar="MODULE",
        help="import this first, for its custom operators; repeatable",
    )
    add(
        "--library",
        action="append",
        dest="libraries",
        metavar="FILE.so",
        help="load custom operators from this library; repeatable",
    )
    add("--python", metavar="PATH", help="measure in this other interpreter or environment")


def add_timeout(parser: Parser) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="give up on a load, call, build or trace that takes this long (default: %(default)g)",
    )


def add_allocator(parser: Parser) -> None:
    parser.add_argument(
        "--allocator",
        choices=ALLOCATORS,
        default="default",
        help="hold malloc steady between loads: trim is like a first load, keep is the best case",
    )


def add_calling(parser: Parser, *only: str) -> None:
    """All of the flags for how a model is called, or `only` those."""
    if not only or "--dtype" in only:
        parser.add_argument("--dtype", help="cast the model and its inputs: float16, bfloat16, ...")
    for name, meaning in _CALLING_SWITCHES.items():
        if not only or name in only:
            parser.add_switch(name, meaning, default=name == "--optimize")


def add_duration(parser: Parser, default_seconds: int) -> None:
    add = parser.add_argument
    add(
        "--iter",
        type=integer,
        metavar="N",
        help="exactly this many timed calls of each thing measured",
    )
    add(
        "--warmup",
        type=integer,
        metavar="N",
        help="exactly this many warm-up calls in each process (default: until steady)",
    )
    add(
        "--max-time",
        type=seconds,
        metavar="SECONDS",
        help=f"stop timing after this long (default: {default_seconds}, more for a slow model)",
    )
    add_timeout(parser)


def add_stopping(parser: Parser, default_seconds: int) -> None:
    add_duration(parser, default_seconds)
    add = parser.add_argument
    add("--processes", type=integer, metavar="N", help="exactly this many processes")
    add(
        "--precision",
        type=percentage,
        default=USUAL_PRECISION,
        metavar="PERCENT",
        help="stop once the interval is this narrow (default: 1%%)",
    )


def plan_from(flags: argparse.Namespace, progress: Progress) -> Plan:
    given = {name: vars(flags)[flag] for flag, name in _PLANNED.items() if flag in flags}
    return Plan(**given, progress=progress)


def _arguments(pairs: Sequence[str]) -> dict[str, Any]:
    arguments = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not all(map(str.isidentifier, name.split("."))):
            raise UsageError(f"--arg {pair!r} cannot be read.", "Write --arg NAME=VALUE.")
        literal = {"true": "True", "false": "False", "none": "None", "null": "None"}
        try:
            arguments[name] = ast.literal_eval(literal.get(text.lower(), text))
        except (ValueError, SyntaxError, TypeError):
            arguments[name] = text
    return arguments


def spec_from(model: str, flags: argparse.Namespace, inputs: Inputs | None = None) -> ModelSpec:
    settings = {name: value for name, value in vars(flags).items() if name in _SETTINGS}
    inputs = inputs or parse_inputs(flags.input or ())
    return make_spec(model, inputs=inputs, arguments=_arguments(flags.arg or ()), **settings)
