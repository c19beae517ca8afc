"""The flags that choose which rows of a count or a profile are shown."""

import argparse

from torchbench_native.cli.parser import Parser
from torchbench_native.results.layers.views import GROUPINGS, View
from torchbench_native.syntax.quantities import integer, nanoseconds


def add(parser: Parser, timed: bool) -> None:
    flag = parser.add_argument
    flag("--by", choices=GROUPINGS, default="module", help="how rows are grouped (default: module)")
    help = "show only these modules and their submodules; repeatable"
    flag("--path", action="append", dest="paths", metavar="GLOB", help=help)
    flag("--depth", type=integer, metavar="N", help="show only N levels below the root")
    flag("--top", type=integer, metavar="N", help="show only the N most expensive rows")
    if timed:
        flag(
            "--threshold",
            type=nanoseconds,
            metavar="TIME",
            help="show only rows that take at least this long, as in 1ms",
        )


def view(flags: argparse.Namespace) -> View | None:
    threshold = getattr(flags, "threshold", None)
    asked = View(flags.by, tuple(flags.paths or ()), flags.depth, flags.top, threshold)
    return None if asked == View() else asked
