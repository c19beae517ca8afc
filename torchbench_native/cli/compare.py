"""Says whether each model is really faster than the first one, the baseline.

A candidate may be a command in quotes, as in "python train.py --workers 4".
A model may have flags of its own, as in MODEL@threads=1@dtype=bfloat16.
Saved results and PyTorchObserver logs can be compared too, but less precisely.
With --against, one model is compared with itself in another git revision.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import (
    COMPARE_SECONDS,
    MODEL_GROUPS,
    RevisionOptions,
    SourceOptions,
    StoppingOptions,
    options_in,
)
from torchbench_native.redaction import redacted, shown_value
from torchbench_native.results.notices import Notice
from torchbench_native.syntax.quantities import keyword_arguments
from torchbench_native.syntax.sweeps import Choice
from torchbench_native.text import listed, storable

if TYPE_CHECKING:
    from torchbench_native.processes.pool import WorkerPool
    from torchbench_native.results.model import Result
    from torchbench_native.sources.command import Command
    from torchbench_native.spec import ModelSpec


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("candidates", nargs="*", metavar="MODEL[@FLAG=VALUE]", help="the first is the baseline")
    parser.takes_a_command = True
    parser.add_switch("--demo", "compare the sample model with itself")
    measuring.add_phase(parser)
    parser.add_switch("--isolate", "give each candidate its own process")
    parser.add_switch("--layers", "also show which layers account for the difference")
    measuring.add_options(parser, "compare", budget=COMPARE_SECONDS)
    delivery.add_gate_flags(parser)
    delivery.add_flags(parser)


def _without_secrets(flag: str) -> str:
    """Returns one of a candidate's flags with secrets redacted, for use in its name."""
    if not flag.startswith("arg="):
        return flag
    ((name, value),) = keyword_arguments([flag.removeprefix("arg=")]).items()
    shown = shown_value(name, value)
    return flag if shown == repr(value) else f"arg={name}={shown}"


def _candidate(text: str | Command, given: argparse.Namespace, point: Choice) -> ModelSpec:
    from torchbench_native.sources.command import Command

    common = argparse.Namespace(**vars(given) | point.settings)
    if command := Command.recognise(text, SourceOptions()):  # whose arguments may hold an @
        return measuring.described_by(common, command)
    assert isinstance(text, str)
    model, *own = [text] if os.path.exists(text) else re.split(r"@(?=[a-z][\w-]*(?:=|@|$))", text)
    parser = Parser("torchbench-native compare", None)
    measuring.add_options(parser, "compare", *MODEL_GROUPS)
    parser.add_argument("--name")
    name = redacted("@".join([model, *map(_without_secrets, own)]), is_a_name=True)
    # A candidate's flags override the common ones. Its inputs replace the common inputs entirely.
    start = {**vars(common), "inputs": [], "name": storable(name) if own else None}
    flags = parser.read([f"--{flag}" for flag in own], argparse.Namespace(**start))
    if flags.inputs:
        point.refuse_own_inputs(storable(name))
    flags.inputs = flags.inputs or common.inputs
    if (choices := measuring.choices_from(flags))[1:]:
        cause = f"{storable(name)} has several batch sizes, lengths or values of a setting."
        raise UsageError(
            cause, "To sweep them for all candidates, use a flag such as --batch-size."
        )
    return measuring.described_by(flags, model, name=flags.name, **choices[0].settings)


def _given_for_models(flags: argparse.Namespace) -> list[str]:
    options = options_in(*MODEL_GROUPS, StoppingOptions, command="compare")
    given = (e for e in options if getattr(flags, e.name) != ([] if e.gather else e.default))
    return [f"--{each.flag}" for each in given if each.name not in ("margin", "fail_if_slower")]


def _compare(
    candidates: Sequence[str | Command],
    flags: argparse.Namespace,
    options: StoppingOptions,
    pool: WorkerPool,
) -> Result:
    choices = measuring.choices_from(flags)
    if candidates:
        with contextlib.suppress(BenchmarkError):  # it may be a saved measurement
            pool.start_torch_ahead(_candidate(candidates[0], flags, choices[0]))
    from torchbench_native.processes.downloads import Downloads
    from torchbench_native.workflows.compare import against, interleaved, points, saved

    revisions, result = measuring.options_from(flags, RevisionOptions), None
    against.check_request(revisions, len(candidates))
    if revisions.against is None:
        result = saved.compare_if_saved(candidates, options, flags.phase, flags.layers)
    if result is None:
        workload = interleaved.workload_for(flags.phase)
        downloads, groups = Downloads(), []
        for point in choices:
            specs = (downloads.for_spec(_candidate(text, flags, point)) for text in candidates)
            groups.append((point.labels, [each.changed(workload=workload) for each in specs]))
        how = options, pool, flags.isolate, flags.layers
        if revisions.against is None:
            return points.compare_each(groups, *how)
        return against.compare_against(groups, revisions, *how)
    if idle := _given_for_models(flags):
        message = f"Saved measurements are not affected by {listed(idle)}."
        if flags.fail_if_slower is not None or flags.strict:
            raise UsageError(message, "Leave that out, or compare the models themselves.")
        result.notices.append(Notice("ignored_flag", message, "Leave that out."))
    return result


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.sources.file import DEMO

    delivery.check_gate_flags(flags)
    if flags.demo and flags.candidates:
        raise UsageError(
            "--demo cannot be combined with candidates.", "Leave one or the other out."
        )
    candidates = [str(DEMO)] * 2 if flags.demo else flags.candidates
    holds = {"samples", "profile"} if flags.layers else {"samples"}
    command = [measuring.command_from(flags, candidates)] if flags.script else None
    with measuring.session(flags, holds, candidates) as (options, pool):
        result = _compare(command or candidates, flags, options, pool)
    return delivery.deliver_gated(result, flags)
