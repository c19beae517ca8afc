"""The object behind the `torchbench` fixture."""

from __future__ import annotations

import contextlib
import os
import warnings
from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import pytest
from msgspec.structs import replace

from torchbench_native.api import comparing, inspecting, timing
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.pytest_plugin import budgets, saved_file
from torchbench_native.pytest_plugin.budgets import Finding
from torchbench_native.pytest_plugin.saved_file import Entry
from torchbench_native.report import terminal
from torchbench_native.report.document import Document, Paragraph
from torchbench_native.report.renderers.terminal import render
from torchbench_native.report.views.layer_rows import short_table
from torchbench_native.results.comparison import Comparison, verdict_and_bounds
from torchbench_native.results.layers.views import View
from torchbench_native.results.model import Result
from torchbench_native.spec import source_of
from torchbench_native.syntax import quantities
from torchbench_native.text import distinct, listed, storable

if TYPE_CHECKING:
    from torchbench_native.api.settings import Model

# A saved baseline is unpaired, so its confidence interval alone is wider than 10%.
_ALLOWED_WHEN_PAIRED, _ALLOWED_WHEN_SAVED = 0.05, 0.25
_HEAVIEST = View(top=8)
# Keywords that set how long to measure or how to compare. All others describe the model.
_EFFORT = ("iterations", "warmup", "max_time", "precision", "processes", "replicas", "timeout")
_OF_A_COMPARISON = ("phase", "setup", "isolate", "allocator", "margin", "layers")
# A saved baseline that differs in any of these settings measured different work.
_THE_WORK = ("inputs", "dtype", "device", "threads", "mode", "method", "data", "new_tokens")


def _of_the_model(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in (*_EFFORT, *_OF_A_COMPARISON)}


def _allowed(by: float | str) -> float:
    with contextlib.suppress(ArgumentTypeError):
        share = quantities.percentage(by) if isinstance(by, str) and by.endswith("%") else by
        if isinstance(share, float) and 0 < share < 1:
            return share
    raise UsageError(f"by is {by!r}.", 'Give a fraction under 100%, such as 0.05 or "5%".')


def _outcome(findings: Sequence[Finding]) -> str:
    return "; ".join(f"{each.gate}: {each.words}" for each in findings)


def _of_comparison(result: Result, comparison: Comparison, by: float) -> Finding:
    verdict, bounds = verdict_and_bounds(comparison)
    words = f"{verdict} ({'95% CI: ' if comparison.interval else ''}{bounds})"
    words += f" {comparison.scope}" if comparison.scope else ""
    words += f", where {by * 100:g}% slower is allowed"
    if comparison.has_wrong_answers:
        return Finding("failed", f"{words}, but {comparison.objection}")
    other = [key for key in _THE_WORK if key in comparison.differing_conditions]
    if other and not comparison.paired:
        return Finding(
            "undecided", words, f"The baseline differs in {listed(other)}. Save it again."
        )
    words += f", but {comparison.objection}" if comparison.objection else ""
    if comparison.gate == "passed" and any(each.code == "shared_build" for each in result.notices):
        return Finding(
            "undecided", words, "Both revisions ran the same build. Pass setup= to build each."
        )
    return Finding(comparison.gate or "undecided", words)


def _heaviest_layers(model: Model, inputs: object, settings: dict[str, Any]) -> str:
    """Returns the slowest layers for a failure message, or "" if the model cannot be profiled."""
    with contextlib.suppress(BenchmarkError):
        own = _of_the_model(settings)
        profiled = inspecting.profile(model, inputs, max_time=1, phase=settings.get("phase"), **own)
        table = short_table(profiled.narrowed(_HEAVIEST).benchmarks[0])
        return render(Document([Paragraph("The slowest layers:"), table]))
    return ""


def _timed(model: Model, inputs: object, settings: dict[str, Any]) -> Result:
    """Times the phase that the settings name."""
    own = dict(settings)
    phase = own.pop("phase", None) or "forward"
    if phase == "load":
        for name in ("max_time", "precision"):  # a load is timed a fixed number of times
            own.pop(name, None)
        return timing.benchmark_load(model, inputs=inputs, **own)  # type: ignore[arg-type]
    timers: dict[str, Callable[..., Result]] = {
        "forward": timing.benchmark,
        "generate": timing.benchmark_generation,
        "train": timing.benchmark_training,
    }
    if phase not in timers:
        raise UsageError(f"phase is {phase!r}.", f"Use one of {', '.join(timers)} or load.")
    return timers[phase](model, inputs, **own)


def _memory(
    model: Model, inputs: object, settings: dict[str, Any], budget: float
) -> tuple[Result, Finding]:
    phase, own = settings.get("phase") or "forward", _of_the_model(settings)
    if phase == "forward" and not source_of(model).runs_itself:
        result = inspecting.profile(model, inputs, max_time=1, **own)
        return result, budgets.of_memory(result, budget)
    result = _timed(model, inputs, {**own, "phase": phase, "iterations": 1, "warmup": 1})
    return result, budgets.of_peak(result, budget)


class Torchbench:
    """The fixture. Each method takes the settings of `benchmark` and returns a Result."""

    def __init__(self, test: str, entries: list[str], disabled: bool, max_time: str | None) -> None:
        self._test, self._entries, self.disabled = storable(test), entries, disabled
        self._usual: dict[str, Any] = {"max_time": quantities.seconds(max_time)} if max_time else {}

    @property
    def _next_name(self) -> str:
        return distinct([self._test] * (len(self._entries) + 1))[-1]

    def _record(
        self, result: Result, outcome: str = "", baseline: str | os.PathLike[str] | None = None
    ) -> None:
        """Records a result.

        Its last benchmark is the model under test, and is named after the test.
        """
        name, (*others, own) = self._next_name, result.benchmarks
        names = {own.name: name} | {each.name: f"{name}, baseline" for each in others}
        named = replace(
            result, benchmarks=[replace(e, name=names[e.name]) for e in result.benchmarks]
        )
        named.comparisons = [
            replace(each, baseline=names[each.baseline], candidate=name)
            for each in result.comparisons
        ]
        path = None if baseline is None else os.path.realpath(os.path.expanduser(baseline))
        self._entries.append(msgspec.json.encode(Entry(name, named, outcome, path)).decode())

    def _call_once(self, model: Model, inputs: object, settings: dict[str, Any]) -> Result:
        phase = settings.get("phase")
        once = {"iterations": 1} if phase == "load" else {"iterations": 1, "warmup": 0}
        return _timed(model, inputs, {**_of_the_model(settings), **once, "phase": phase})

    def __call__(self, model: Model, inputs: object = None, **settings: Any) -> Result:
        """Times the model, for the summary and the saved file."""
        __tracebackhide__ = True
        if self.disabled:
            return self._call_once(model, inputs, settings)
        self._record(result := _timed(model, inputs, self._usual | settings))
        return result

    def _conclude(self, findings: Sequence[Finding], details: str, strict: bool) -> None:
        __tracebackhide__ = True
        lines = []
        for each in (each for each in findings if each.gate != "passed"):
            lead = "Over the limit" if each.gate == "failed" else "Possibly over the limit"
            lines.append(f"{lead}: {each.words}. {each.advice}".rstrip())
        message = "\n".join([*lines, "", details]).rstrip()
        if strict or any(each.gate == "failed" for each in findings):
            raise AssertionError(message)
        warnings.warn(pytest.PytestWarning(message), stacklevel=3)

    def _against_saved(
        self,
        model: Model,
        inputs: object,
        path: str | os.PathLike[str],
        by: float,
        settings: dict[str, Any],
    ) -> tuple[Result, Result]:
        """Returns the new measurement and its comparison with the saved baseline."""
        timed = _timed(model, inputs, settings)
        try:
            saved = saved_file.baseline_of(path, self._next_name)
            return timed, comparing.compare(saved, timed, fail_if_slower=by)
        except UsageError as error:
            self._record(timed, "no baseline", path)  # this run can become one
            if not os.path.exists(path):
                error.advice = (
                    f"Run with --torchbench-json {storable(path)} to create the baseline."
                )
            raise

    def assert_no_slower(
        self,
        model: Model,
        inputs: object = None,
        *,
        than: Model | comparing.Variant | None = None,
        against: str | None = None,
        baseline: str | os.PathLike[str] | None = None,
        by: float | str | None = None,
        strict: bool = True,
        **settings: Any,
    ) -> Result:
        """Asserts that the model is no slower than a reference.

        The reference is another model (`than`), a git revision (`against`) or a saved result
        (`baseline`). `by` is the allowed slowdown, such as 0.05 or "5%". If `strict` is False, an
        undecided comparison only warns.
        """
        __tracebackhide__ = True
        if sum(each is not None for each in (than, against, baseline)) != 1:
            raise UsageError(
                "assert_no_slower needs exactly one reference.",
                "Give one of than=, against= and baseline=.",
            )
        if self.disabled:
            if isinstance(than, comparing.Variant):
                fed = inputs if than.inputs is None else than.inputs
                self._call_once(than.model, fed, {**settings, **than.settings})
            elif than is not None:
                self._call_once(than, inputs, settings)
            return self._call_once(model, inputs, settings)
        settings = self._usual | settings
        usual = _ALLOWED_WHEN_PAIRED if baseline is None else _ALLOWED_WHEN_SAVED
        by = usual if by is None else _allowed(by)
        if baseline is not None:
            kept, result = self._against_saved(model, inputs, baseline, by, settings)
        else:
            # With this margin, the comparison stops as soon as the assertion is decided.
            settings = {"margin": by, "layers": "on_failure", **settings}
            candidates = [model] if than is None else [than, model]
            kept = result = comparing.compare(
                *candidates, inputs=inputs, fail_if_slower=by, against=against, **settings
            )
        findings = [_of_comparison(result, each, by) for each in result.comparisons]
        findings = findings or [Finding("undecided", "nothing was compared")]
        self._record(kept, _outcome(findings), baseline)
        if any(each.gate != "passed" for each in findings):
            layers = "" if baseline is None else _heaviest_layers(model, inputs, settings)
            self._conclude(findings, terminal.for_python(result) + layers, strict)
        return result

    def assert_within(
        self,
        model: Model,
        inputs: object = None,
        *,
        latency: str | None = None,
        memory: str | int | None = None,
        macs: float | None = None,
        strict: bool = True,
        **settings: Any,
    ) -> Result:
        """Asserts that the model is within budgets of latency, memory or arithmetic.

        Examples are latency="20ms", memory="500MB" and macs=2e9. If `strict` is False, an undecided
        result only warns.
        """
        __tracebackhide__ = True
        limits, findings = budgets.Budgets(latency, memory, macs), []
        limits.refuse_unapplied(settings)
        if self.disabled:
            return self._call_once(model, inputs, settings)
        if limits.macs is not None:
            result = inspecting.count(model, inputs, **_of_the_model(settings))
            findings.append(budgets.of_macs(result, limits.macs))
        if limits.memory is not None:
            result, finding = _memory(model, inputs, settings, limits.memory)
            findings.append(finding)
        if limits.latency is not None:
            result = _timed(model, inputs, self._usual | settings)
            findings.append(budgets.of_latency(result, limits.latency))
        self._record(result, _outcome(findings))
        if any(each.gate != "passed" for each in findings):
            timing = "" if limits.latency is None else terminal.for_python(result)
            self._conclude(findings, timing + _heaviest_layers(model, inputs, settings), strict)
        return result
