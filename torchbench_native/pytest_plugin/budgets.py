"""Whether a measurement is within a budget of time, memory or arithmetic."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass

from torchbench_native.errors import ArgumentError, UsageError
from torchbench_native.results.model import Gate, Result
from torchbench_native.syntax import checks, quantities
from torchbench_native.text import duration, size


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
    """Making one checks what the test gave."""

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


def of_latency(timed: Result, budget: float) -> Finding:
    summary = timed.summary
    words = f"latency {duration(summary.p50)}, of {duration(budget)}"
    low, high = summary.interval or (0, math.inf)
    gate = _gate(low, high, budget)
    return Finding(gate, words, "Raise max_time, or the budget." if gate == "undecided" else "")


def of_memory(profiled: Result, budget: float) -> Finding:
    """The weights and buffers, and the most that one call holds on top of them."""
    counts, peak = profiled.counts, profiled.layers()[0].peak_bytes
    known = (counts.parameter_bytes or 0) + (counts.buffer_bytes or 0) + (peak or 0)
    if peak is None or counts.parameter_bytes is None:
        words = f"memory at least {size(known)}, of {size(budget)}"
        return Finding(_gate(known, math.inf, budget), words, "Give the model as an nn.Module.")
    words = f"memory {size(known)} ({size(peak)} for a call), of {size(budget)}"
    return Finding(_gate(known, known, budget), words)


def of_macs(counted: Result, budget: float) -> Finding:
    counts = counted.counts
    words = f"{counts.macs:,} MACs, of {budget:,.0f}"
    if counts.uncounted:
        advice = f"Give {', '.join(counts.uncounted)} a formula, with register_formula."
        return Finding(_gate(counts.macs, math.inf, budget), f"at least {words}", advice)
    return Finding(_gate(counts.macs, counts.macs, budget), words)
