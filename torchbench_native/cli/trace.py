"""Writes a torch.profiler trace for Perfetto or TensorBoard, and summarises it.

For an mmengine config: trace CONFIG CHECKPOINT --batch-size N --tb_log_dir DIR
"""

from __future__ import annotations

import argparse

from torchbench_native.cli import delivery
from torchbench_native.cli import flags as shared
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.measure.plan import DEFAULT_TRACE_FOLDER, Plan
from torchbench_native.models.quantities import integer
from torchbench_native.models.spec import Tracing, factory_named

_SCHEDULE = {
    "wait": "steps before the profiler starts",
    "warmup": "steps with it running, which are thrown away",
    "active": "steps that are recorded",
    "repeat": "cycles of those, with a file for each",
}


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    shared.add_one_model(parser)
    add("weights", nargs="?", metavar="CHECKPOINT", help="the same as --checkpoint")
    add("--tb-log-dir", default=DEFAULT_TRACE_FOLDER, metavar="DIR", help="(default: %(default)s)")
    add("--data", metavar="MODULE:CALLABLE", help="gives a DataLoader, a Dataset or an iterable")
    shared.add_batch_size(parser)
    for name, meaning in _SCHEDULE.items():
        usual = getattr(Tracing, name)
        add(
            f"--{name}",
            type=integer,
            default=usual,
            metavar="N",
            help=f"{meaning} (default: {usual})",
        )
    parser.add_switch("--nvtx", "emit the ranges for Nsight, in place of a trace")
    shared.add_opening(parser)
    shared.add_calling(parser, "--dtype", "--train", "--optimize", "--compile")
    shared.add_timeout(parser)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.measure import jobs

    if flags.weights and flags.checkpoint:
        raise UsageError("Two checkpoints were named.", "Leave --checkpoint out.")
    flags.checkpoint = flags.checkpoint or flags.weights
    data = flags.data and factory_named(flags.data)
    if flags.data and not data:
        raise UsageError(
            f"--data {flags.data!r} cannot be read.", "Write file.py:NAME or module:NAME."
        )
    schedule = {name: getattr(flags, name) for name in _SCHEDULE}
    tracing = Tracing(flags.tb_log_dir, data or None, flags.batch_size, nvtx=flags.nvtx, **schedule)
    delivery.check_files(flags, holds={"samples", "profile"})
    spec = shared.spec_from(shared.the_model(flags), flags)
    with delivery.progress_bar() as progress:
        result = jobs.trace(
            spec, tracing, Plan(timeout=flags.timeout, progress=progress), here=False
        )
    delivery.deliver(result, flags)
    return 0
