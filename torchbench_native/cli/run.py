"""Times a model's forward pass. It also takes the flags of PyTorch's speed_benchmark_torch."""

from __future__ import annotations

import argparse

from torchbench_native.cli import delivery, measuring, timing
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.options import RUN_SECONDS
from torchbench_native.report.exports import observer_lines
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import WORKLOADS
from torchbench_native.syntax.inputs import Inputs, parse_inputs
from torchbench_native.syntax.quantities import integer

_ORIGINAL_ITERATIONS = 10


def add_flags(parser: Parser) -> None:
    add, phases = parser.add_argument, [each.name for each in WORKLOADS if each.calls_model]
    measuring.add_one_model(parser)
    measuring.add_options(parser, "run", budget=RUN_SECONDS)
    add("--phase", choices=phases, default=phases[0], help="what to time (default: forward)")
    timing.add_flags(parser)
    parser.add_switch("--report-pep", "print speed_benchmark_torch's lines (--iter defaults to 10)")
    add(
        "--input-dims",
        metavar="1,3,224,224;...",
        help="shapes of input tensors, which are filled with ones",
    )
    add("--input-type", metavar="float;...", help="float, uint8_t or int64, for each tensor")
    add("--input-memory-format", metavar="FORMAT;...", help="contiguous_format or channels_last")
    add("--use-bundled-input", type=integer, metavar="INDEX", help="an input bundled in the file")
    parser.add_switch("--no-inputs", "call the model with no arguments")
    parser.add_switch("--use-caching-allocator", "accepted, but it has no effect")


def _per_tensor(flag: str, text: str | None, count: int, default: str) -> list[str]:
    parts = [part for part in (text or default).split(";") if part.strip()]
    if len(parts) not in (1, count):
        cause = f"{flag} has {len(parts)} items, and --input_dims has {count}."
        raise UsageError(cause, "Give one for each tensor, with `;` between them.")
    return parts * (count // len(parts))


def _inputs(flags: argparse.Namespace) -> Inputs | None:
    """Returns the inputs from speed_benchmark_torch's flags, where -1 means no bundled input."""
    bundled = flags.use_bundled_input is not None and flags.use_bundled_input >= 0
    if sum(map(bool, (flags.inputs, flags.input_dims, flags.no_inputs, bundled))) > 1:
        advice = "Keep one of --input, --input_dims, --no_inputs and --use_bundled_input."
        raise UsageError("The inputs are given in more than one way.", advice)
    if bundled or flags.no_inputs:
        return Inputs(given=not bundled, bundled=flags.use_bundled_input if bundled else None)
    if not flags.input_dims:
        if flags.input_type or flags.input_memory_format:
            flag = "--input_type" if flags.input_type else "--input_memory_format"
            raise UsageError(f"{flag} needs --input_dims.", "Add it, or use --input.")
        return None
    shapes = [shape for shape in flags.input_dims.split(";") if shape.strip()]
    types = _per_tensor("--input_type", flags.input_type, len(shapes), "float")
    layouts = _per_tensor(
        "--input_memory_format", flags.input_memory_format, len(shapes), "contiguous_format"
    )
    tensors = zip(shapes, types, layouts, strict=True)
    return parse_inputs([f"{shape}:{dtype}:{layout}:ones" for shape, dtype, layout in tensors])


def execute(flags: argparse.Namespace) -> int:
    if flags.report_pep and flags.iterations is None:
        flags.iterations = _ORIGINAL_ITERATIONS  # FAI-PEP counts the rows
    with measuring.session(flags) as (options, pool):
        result = timing.measure(flags, options, pool, _inputs(flags))
    if not timing.delivers(flags):
        return 0
    if flags.use_caching_allocator:
        message = "--use_caching_allocator has no effect: that allocator is for mobile builds."
        result.notices.append(Notice("ignored_flag", message, "Leave it out."))
    benchmark = result.benchmarks[0]
    timing.print_output(flags, result)
    lines = ""
    if flags.report_pep:
        samples = benchmark.series[0].samples
        lines = observer_lines.FORWARD_OPENING + observer_lines.forward_rows(samples)
        lines += observer_lines.closing(samples)
    delivery.deliver(result, flags, lines)
    return delivery.exit_status(result)
