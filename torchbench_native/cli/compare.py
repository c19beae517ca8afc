"""Says whether each later candidate is really faster than the first.

A candidate may have settings of its own: MODEL@threads=1@dtype=bfloat16, or MODEL@python=PATH.
Result files and observer logs can be compared too, unpaired.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from typing import TYPE_CHECKING

from torchbench_native.cli import delivery
from torchbench_native.cli import flags as shared
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.measure.plan import COMPARE_SECONDS, Plan
from torchbench_native.models.spec import DEMO, SECRET_NAME, ModelSpec
from torchbench_native.results.notices import Notice
from torchbench_native.text import listed, storable

if TYPE_CHECKING:
    from torchbench_native.results.model import Result


def _add_model_flags(parser: Parser) -> None:
    shared.add_opening(parser)
    shared.add_batch_size(parser)
    shared.add_calling(parser)
    shared.add_allocator(parser)


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("candidates", nargs="*", metavar="MODEL[@FLAG=VALUE]", help="the first is the baseline")
    parser.add_switch("--demo", "compare the sample model with itself")
    add("--phase", metavar="forward|load", help="what to time (default: forward)")
    shared.add_margin(parser)
    shared.add_gate(parser)
    parser.add_switch("--isolate", "give each candidate its own process")
    parser.add_switch("--layers", "also show which layers account for the difference")
    _add_model_flags(parser)
    shared.add_stopping(parser, COMPARE_SECONDS)
    delivery.add_flags(parser)


def _candidate(text: str, common: argparse.Namespace) -> ModelSpec:
    model, *own = [text] if os.path.exists(text) else re.split(r"@(?=[a-z][\w-]*(?:=|@|$))", text)
    parser = Parser("torchbench-native compare", None)
    _add_model_flags(parser)
    parser.add_argument("--name")
    name = re.sub(rf"(@arg=[\w.]*{SECRET_NAME}=)[^@]*", r"\1(hidden)", text)
    # Its own flags go on top of the common ones, except that its own inputs replace theirs.
    start = vars(common) | {"input": None, "name": storable(name) if own else None}
    flags = parser.read([f"--{flag}" for flag in own], argparse.Namespace(**start))
    flags.input = flags.input or common.input
    return shared.spec_from(model, flags)


def _given_for_models(flags: argparse.Namespace) -> list[str]:
    parser = Parser("", None)
    _add_model_flags(parser)
    shared.add_stopping(parser, COMPARE_SECONDS)
    defaults = vars(parser.read([]))
    return [f"--{k.replace('_', '-')}" for k, v in defaults.items() if vars(flags)[k] != v]


def _compare(candidates: list[str], flags: argparse.Namespace, plan: Plan) -> Result:
    from torchbench_native.measure.pool import WorkerPool

    with WorkerPool(most_idle=0) as pool:
        for first in candidates[:1]:
            with contextlib.suppress(UsageError):  # it may be a saved measurement
                pool.start_ahead(_candidate(first, flags)).start_torch()
        from torchbench_native.measure import jobs

        result = jobs.compare_if_saved(candidates, plan, flags.phase, flags.layers)
        if result is None:
            specs = [_candidate(text, flags) for text in candidates]
            apart, layers = flags.isolate, flags.layers
            return jobs.compare(specs, plan, flags.phase, False, apart, layers, pool)
    if idle := _given_for_models(flags):
        message = f"{listed(idle)}: no effect on saved measurements."
        result.notices.append(Notice("ignored_flag", message, "Leave that out."))
    return result


def execute(flags: argparse.Namespace) -> int:
    if flags.demo and flags.candidates:
        raise UsageError("--demo takes the place of the candidates.", "Leave one or the other out.")
    candidates = [str(DEMO)] * 2 if flags.demo else flags.candidates
    holds = {"samples", "profile"} if flags.layers else {"samples"}
    delivery.check_files(flags, candidates, holds)
    with delivery.partial_results(flags), delivery.progress_bar() as progress:
        result = _compare(candidates, flags, shared.plan_from(flags, progress))
    delivery.deliver(result, flags)
    return delivery.exit_status(result)
