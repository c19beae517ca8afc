"""Checks a measurement against a budget of time, memory or arithmetic."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torchbench_native.errors import ArgumentError, UsageError
from torchbench_native.results.comparison import Gate
from torchbench_native.results.model import Result
from torchbench_native.syntax import checks, quantities
from torchbench_native.text import duration, listed, size

_OF_A_COMPARISON = ("setup", "isolate", "margin", "layers")


@dataclass(frozen=True)
class Finding:
    """The outcome of one assertion, with its figures in words."""

    gate: Gate
    words: str
    advice: str = ""


def _read(name: str, text: object, read: Callable[[str], float]) -> float:
    try:
        return read(str(text))
    except ArgumentTypeError as error:
        raise ArgumentError(f"{name}: {error}.") from None


def _gate(low: float, high: float, budget: float) -> Gate:
    if low > budget:
        return "failed"
    return "passed" if high <= budget else "undecided"


class Budgets:
    """The budgets that a test gave, validated on construction."""

    def __init__(self, latency: str | None, memory: str | int | None, macs: float | None) -> None:
        if latency is None and memory is None and macs is None:
            raise UsageError(
                "No budget was given.", 'Give latency="20ms", memory="1GB" or macs=2e9.'
            )
        self.latency = (
            None if latency is None else _read("latency", latency, quantities.nanoseconds)
        )
        self.memory = None if memory is None else _read("memory", memory, quantities.byte_count)
        self.macs = None if macs is None else checks.share("macs", macs, math.inf)

    def refuse_unapplied(self, settings: Mapping[str, object]) -> None:
        """Rejects settings that a budget would ignore, since it would judge the wrong work."""
        given = {name for name, value in settings.items() if value is not None}
        if idle := [name for name in _OF_A_COMPARISON if name in given]:
            raise ArgumentError(f"Only assert_no_slower accepts {listed(idle)}.", "Leave that out.")
        phase = settings.get("phase") or "forward"
        for budget, limit, phases in (
            ("memory", self.memory, ("forward", "train", "generate")),
            ("macs", self.macs, ("forward",)),
        ):
            idle = [name for name in ("replicas", "allocator") if name in given]
            if phase not in phases:
                idle.append(f"phase={phase!r}")
            if phase == "forward" and "data" in given:  # only one batch would be looked at
                idle.append("data")
            if limit is not None and idle:
                advice = (
                    "Check this budget in a separate assertion, with the inputs of the largest "
                    "call."
                )
                raise ArgumentError(
                    f"A {budget} budget cannot be combined with {listed(idle)}.", advice
                )


def of_latency(timed: Result, budget: float) -> Finding:
    summary = timed.summary
    words = f"latency {duration(summary.p50)}, budget {duration(budget)}"
    low, high = summary.interval or (0, math.inf)
    gate = _gate(low, high, budget)
    if gate == "passed" and "cached_output" in timed.benchmarks[0].output_notices:
        return Finding(
            "undecided",
            f"{words}, but the model returned a cached output",
            "Turn the model's cache off.",
        )
    return Finding(gate, words, "Raise max_time, or the budget." if gate == "undecided" else "")


def of_memory(profiled: Result, budget: float) -> Finding:
    """Checks the weights, the buffers and the peak memory of one call against the budget."""
    counts, peak = profiled.counts, profiled.layers()[0].peak_bytes
    known = (counts.parameter_bytes or 0) + (counts.buffer_bytes or 0) + (peak or 0)
    if peak is None or counts.parameter_bytes is None:
        words = f"memory at least {size(known)}, budget {size(budget)}"
        return Finding(_gate(known, math.inf, budget), words, "Give the model as an nn.Module.")
    words = f"memory {size(known)} ({size(peak)} per call), budget {size(budget)}"
    return Finding(_gate(known, known, budget), words)


def of_peak(timed: Result, budget: float) -> Finding:
    """Checks the peak tensor memory of a training step or a generation against the budget."""
    if (peak := timed.benchmarks[0].metrics.get("peak_bytes")) is None:
        advice = "Give the model as an nn.Module."
        return Finding("undecided", f"memory unknown, budget {size(budget)}", advice)
    return Finding(_gate(peak, peak, budget), f"memory {size(peak)}, budget {size(budget)}")


def of_macs(counted: Result, budget: float) -> Finding:
    counts = counted.counts
    words = f"{counts.macs:,} MACs, budget {budget:,.0f}"
    if counts.uncounted:
        advice = f"Give {', '.join(counts.uncounted)} a formula, with register_formula."
        return Finding(_gate(counts.macs, math.inf, budget), f"at least {words}", advice)
    return Finding(_gate(counts.macs, counts.macs, budget), words)
