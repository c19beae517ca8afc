"""Builds a model in every available runtime, checks the outputs, and says which to ship.

MODEL is an eager model, a torch.export program, or a TorchScript, ONNX or OpenVINO file.
"""

import argparse

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.options import COMPARE_SECONDS, FormatsOptions


def add_flags(parser: Parser) -> None:
    from torchbench_native.workflows.formats.forms import EXTRAS, all_forms

    measuring.add_one_model(parser)
    forms, extras = ", ".join(all_forms()), ", ".join(EXTRAS)
    measuring.add_options(parser, "formats", budget=COMPARE_SECONDS, forms=forms, extras=extras)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.formats.choosing import compare_formats

    with measuring.session(flags) as (options, _):
        spec = measuring.spec_from(flags, threads=None)
        asked = measuring.options_from(flags, FormatsOptions)
        result = compare_formats(spec, options, asked, flags.threads, delivery.tell)
    delivery.deliver(result, flags)
    return 0
