"""Builds a model in every runtime that it can reach, checks the outputs, and ranks them.

MODEL is an eager model, an export or a TorchScript file.
"""

from __future__ import annotations

import argparse

from torchbench_native.cli import delivery
from torchbench_native.cli import flags as shared
from torchbench_native.cli.parser import Parser
from torchbench_native.measure.formats.recipes import EXTRAS, RECIPES, Wishes
from torchbench_native.measure.plan import COMPARE_SECONDS, INSTANCE_MARGIN
from torchbench_native.models.quantities import integer, percentage


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    shared.add_one_model(parser)
    for name, verb, known in (("--only", "try only", RECIPES), ("--also", "try each in", EXTRAS)):
        meaning = f"{verb} these, of {', '.join(known)}"
        add(name, action="append", default=[], metavar="A[,B...]", help=meaning)
    add("--keep", metavar="DIR", help="save the built files here, and reuse them")
    add(
        "--tolerance",
        type=percentage,
        metavar="PERCENT",
        help="how far outputs may differ (default: 0.1%%, and 5%% in bfloat16)",
    )
    add("--starts", type=integer, metavar="N", help="cold starts of each (default: 1 to 3)")
    shared.add_opening(parser, sweeps=True)
    shared.add_batch_size(parser)
    shared.add_margin(parser, INSTANCE_MARGIN)
    shared.add_stopping(parser, COMPARE_SECONDS)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.measure.formats.choosing import compare_formats

    wishes = Wishes.of(flags.only, flags.also, flags.threads, flags.tolerance)
    flags.threads = None
    delivery.check_files(flags)
    with delivery.partial_results(flags), delivery.progress_bar() as progress:
        spec = shared.spec_from(shared.the_model(flags), flags)
        plan = shared.plan_from(flags, progress)
        result = compare_formats(spec, plan, wishes, flags.keep, flags.starts, delivery.tell)
    delivery.deliver(result, flags)
    return 0
