"""Measures every case of a suite file. Under torchrun, the cases are split across ranks.

The file has [[model]] tables, each with a path. Its keys are named after the
flags. Every combination of listed values is measured, and keys above the
first table apply to all models:

  measure = ["run", "load"]   # and cold, count, profile
  batch_size = [1, 8]

  [[model]]
  path = "model.pt"
  input = "1x3x224x224"
"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.options import RevisionOptions
from torchbench_native.report import outputs

if TYPE_CHECKING:
    from torchbench_native.results.model import Result
    from torchbench_native.spec import ModelSpec


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("path", metavar="FILE.toml", help="the models, and the settings to try")
    parser.add_switch("--resume", "measure only the cases that the last run did not finish")
    add("--progress-dir", metavar="DIR", help="where each case is saved (default: FILE.progress)")
    add(
        "--baseline", metavar="OLD.json", help="compare each case with the same case in this result"
    )
    measuring.add_options(parser, "suite")
    delivery.add_gate_flags(parser)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.processes import ranks
    from torchbench_native.workflows.suite import running

    def check(specs: Sequence[ModelSpec]) -> None:
        inputs = [flags.path, *filter(None, [flags.baseline])]
        delivery.check_files(flags, inputs, holds={"samples", "profile"})
        for spec in specs:
            delivery.check_model(flags, spec)

    def save(so_far: Result) -> None:
        guard = delivery.guard_of(flags)
        for path in flags.output:
            if outputs.format_of(path) == "json" and not guard.may_be_an_input(path):
                with contextlib.suppress(UsageError):  # the final write reports the error
                    outputs.write(so_far, path)

    delivery.check_gate_flags(flags)
    request = running.SuiteRequest(
        flags.path,
        flags.resume,
        flags.baseline,
        flags.fail_if_slower,
        flags.progress_dir,
        delivery.tell,
        measuring.options_from(flags, RevisionOptions),
        check=check,
        save=save if flags.output else None,
    )
    with delivery.partial_results(flags):
        result = running.run_suite(request)
    if not ranks.leads():
        return 0
    return delivery.deliver_gated(result, flags)
