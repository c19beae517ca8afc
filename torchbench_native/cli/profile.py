"""Shows where a model's time, arithmetic and memory go, layer by layer."""

from __future__ import annotations

import argparse

from torchbench_native.cli import delivery, layer_flags
from torchbench_native.cli import flags as shared
from torchbench_native.cli.parser import Parser
from torchbench_native.measure.plan import PROFILE_SECONDS


def add_flags(parser: Parser) -> None:
    shared.add_one_model(parser)
    shared.add_opening(parser)
    shared.add_batch_size(parser)
    shared.add_calling(parser)
    layer_flags.add(parser, timed=True)
    parser.add_switch("--limits", "measure this machine's limits, and how near each layer comes")
    shared.add_duration(parser, PROFILE_SECONDS)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.measure import jobs

    view = layer_flags.view(flags)
    delivery.check_files(flags, holds={"samples", "profile"})
    with delivery.partial_results(flags), delivery.progress_bar() as progress:
        plan = shared.plan_from(flags, progress)
        spec = shared.spec_from(shared.the_model(flags), flags)
        result = jobs.profile([spec], plan, here=False, limits=flags.limits)
    delivery.deliver(result, flags, view=view)
    return 0
