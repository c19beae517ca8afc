"""Shows or converts saved results, and explains torch.profiler traces. It needs no torch.

Several results make one report, with the history of their common benchmarks.
"""

import argparse

from torchbench_native.cli import delivery, layer_flags
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.report import outputs
from torchbench_native.text import storable


def add_flags(parser: Parser) -> None:
    parser.add_argument(
        "results",
        nargs="*",
        metavar="RESULT",
        help="a result saved with -o FILE.json, a torch.profiler trace, or a folder of traces",
    )
    layer_flags.add(parser, timed=True)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.results import combined
    from torchbench_native.workflows.reading import read

    if not flags.results:
        raise UsageError("No result was named.", "Save one with -o FILE.json, and name it.")
    view = layer_flags.view(flags)
    result = combined.combine([(storable(path), read(path)) for path in flags.results])
    if view and not any(each.layers for each in result.benchmarks):
        advice = "--by, --depth, --path, --threshold and --top need a profile or a count."
        raise UsageError("These results have no layers to filter.", advice)
    delivery.check_files(flags, flags.results, outputs.held_by(result))
    delivery.deliver(result, flags, view=view, saved=True)
    return 0
