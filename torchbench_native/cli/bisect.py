"""Finds the commit that slowed a model, by paired comparisons. Your working tree is not changed.

If the search is interrupted, run the same command again to resume it.
"""

import argparse

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.options import COMPARE_SECONDS, RevisionOptions


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    measuring.add_phase(parser)
    parser.add_switch("--resume", "resume an interrupted search (default: true)", default=True)
    help = "folder for the comparisons finished so far (default: in the cache)"
    parser.add_argument("--progress-dir", metavar="DIR", help=help)
    measuring.add_options(parser, "bisect", budget=COMPARE_SECONDS)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.bisect.running import bisect
    from torchbench_native.workflows.compare.interleaved import workload_for

    revisions = measuring.options_from(flags, RevisionOptions)
    with measuring.session(flags) as (options, _):
        spec = measuring.spec_from(flags, workload=workload_for(flags.phase))
        result = bisect(spec, revisions, options, flags.resume, flags.progress_dir, delivery.tell)
    delivery.deliver(result, flags)
    return 0
