"""A verdict on two benchmarks, the gate that is applied to it, and its wording."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from torchbench_native.results.layers.rows import LayerChange
from torchbench_native.results.workloads import part_with_verdict
from torchbench_native.stats.ratios import Verdict

if TYPE_CHECKING:
    from torchbench_native.results.contents import OutputDifference
else:  # see contents.py
    OutputDifference = dict[str, Any]

Gate = Literal["passed", "failed", "undecided"]
# A fault in a candidate's outputs, which invalidates its time.
OutputFault = Literal["non_finite", "stale", "cached", "maybe_cached"]
_FAULTS_IN_WORDS = {
    "non_finite": "the candidate gives NaN or infinity where the baseline does not",
    "stale": "the candidate returns its old output for new input values",
    "cached": "the candidate caches its output, so its time is that of a lookup",
    "maybe_cached": "the candidate seems to cache its output, so its time may be that of a lookup",
}
# Measurements that differ in one of these settings measured different work.
_THE_WORK = ("new_tokens", "mode", "accumulate")
_SHAPE = re.compile(r"\b(\d+(?:x\d+)*):")


class Comparison(Struct):
    """The verdict on one candidate against its baseline."""

    baseline: str
    candidate: str
    phase: str
    ratio: float  # the candidate's time divided by the baseline's
    interval: tuple[float, float] | None  # the ratio's 95% CI; None with too few samples
    verdict: Verdict
    margin: float = 0.01  # the relative difference below which the two count as equivalent
    paired: bool = True  # whether the two were measured interleaved
    replicates: int = 0
    gate: Gate | None = None  # the outcome of --fail-if-slower
    advice: str = ""
    output_difference: OutputDifference | None = None
    differing_conditions: dict[str, list[Any]] = {}
    layers: list[LayerChange] = []
    shape: str | None = None  # the input shape, if each shape has its own comparison
    # Whether `ratio` compares typical calls or total time.
    statistic: Literal["typical", "total"] = "typical"
    other_ratio: float | None = None  # the ratio of the other statistic, if the two disagree
    other_interval: tuple[float, float] | None = None
    seconds: float | None = None  # the time spent measuring
    by_reference: bool = False  # each side's times were divided by the reference workload's
    # The reference workload's time beside the candidate, divided by its time beside the baseline.
    reference_ratio: float | None = None
    output_fault: OutputFault | None = None
    per_sample: bool = False  # two scripts' steps differ in size, so each time is divided by it
    parts: list[LayerChange] = []  # the mean time of each part of two scripts' steps
    lines: list[LayerChange] = []  # the lines that changed; `type` is the text of each
    host_changes: list[LayerChange] = []  # in two GPU traces, if the host is what changed
    # On an accelerator, the same three figures for the kernels' own time, without launch overhead.
    kernel_ratio: float | None = None
    kernel_interval: tuple[float, float] | None = None
    kernel_verdict: Verdict | None = None

    def _has_other_inputs(self) -> bool:
        if (self.output_difference or {}).get("other_inputs"):
            return True
        # Compare only the shapes, because a cast or another file format changes the rest of the
        # text.
        sides = self.differing_conditions.get("inputs", ["", ""])
        return len({tuple(sorted(_SHAPE.findall(str(each)))) for each in sides}) > 1

    @property
    def objection(self) -> str | None:
        """The reason why the gate cannot pass whatever the times, as a clause, or None."""
        if self.output_fault:
            return _FAULTS_IN_WORDS[self.output_fault]
        if self._has_other_inputs():
            return "the inputs differ, so the two did different work"
        # Two methods may be alternatives, but only an interleaved run can compare their outputs.
        work = _THE_WORK if self.paired else (*_THE_WORK, "method")
        if other := [key for key in work if key in self.differing_conditions]:
            return f"the two differ in {' and '.join(other)}, so they did different work"
        return None

    @property
    def has_wrong_answers(self) -> bool:
        return self.output_fault not in (None, "maybe_cached")

    def gate_at(self, slowdown: float) -> Gate:
        """Returns the gate's outcome. Passing also requires the same work and valid outputs."""
        if self.has_wrong_answers:
            return "failed"
        gate = self.time_gate_at(slowdown)
        return "undecided" if gate == "passed" and self.objection else gate

    def time_gate_at(self, slowdown: float) -> Gate:
        """Returns the gate's outcome from the times alone.

        If the typical and total ratios disagree, both must pass. An uncertain total cannot fail it.
        """
        low, high = self.interval or (0, math.inf)
        if self.statistic == "total" and self.other_interval:
            low, high = max(low, self.other_interval[0]), max(high, self.other_interval[1])
        high = max(high, self.other_ratio or 0)
        if low > 1 + slowdown:
            return "failed"
        return "passed" if high < 1 + slowdown else "undecided"

    @property
    def scope(self) -> str:
        """The shape or part that distinguishes this verdict from others on the same models."""
        part = part_with_verdict(self.phase)
        clauses = [self.shape and f"on {self.shape}", part and (part.clause or f"for {part.label}")]
        return ", ".join(filter(None, [*clauses, "per sample" if self.per_sample else None]))

    def of_kernels(self) -> Comparison | None:
        """The verdict on kernel time, as a comparison of its own."""
        if self.kernel_ratio is None or self.kernel_verdict is None:
            return None
        figures = self.kernel_ratio, self.kernel_interval, self.kernel_verdict, self.margin
        return Comparison(self.baseline, self.candidate, self.phase, *figures)

    def sentence(self, candidate: str) -> str:
        subject = f"{candidate}, {self.scope}," if self.scope else candidate
        words, bounds = verdict_and_bounds(self)
        if words.startswith("inconclusive: "):
            subject, words = f"Inconclusive: {subject}", words.removeprefix("inconclusive: ")
        verb = "takes" if " as long" in words else "is"
        return f"{subject} {verb} {words} ({'95% CI: ' if self.interval else ''}{bounds})"


def verdict_and_bounds(comparison: Comparison) -> tuple[str, str]:
    """Returns a verdict and its interval in words, such as "1.42x faster" and "1.40 to 1.44"."""
    verdict, ratio = comparison.verdict, comparison.ratio
    low, high = comparison.interval or (0.0, float("inf"))
    if verdict == "equivalent":
        return f"equivalent within {comparison.margin * 100:g}%", f"{low:.3f} to {high:.3f}"
    if verdict == "inconclusive" and comparison.other_ratio is not None:
        whose = "in total" if comparison.statistic == "total" else "for a typical call"
        bounds = f"{low:.3f} to {high:.3f}" if comparison.interval else "no interval"
        return f"inconclusive: {ratio:.3f}x as long {whose}", bounds
    if verdict == "inconclusive" and (low > 1 or high < 1):
        side, least, most = ("slower", low, high) if low > 1 else ("faster", 1 / high, 1 / low)
        margin = f"perhaps within the {comparison.margin * 100:g}% margin"
        words = f"{side}, by {least - 1:.1%} to {most - 1:.1%}".replace("by 0.0% to", "by up to")
        return words, f"{low:.3f} to {high:.3f}, {margin}"
    if verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    digits = 3 if high < 1.1 else 2
    bounds = f"{low:.{digits}f} to {high:.{digits}f}" if comparison.interval else "no interval"
    if verdict == "inconclusive":
        return f"inconclusive: {ratio:.{digits}f}x as long", bounds
    in_total = " in total time" if comparison.statistic == "total" else ""
    return f"{ratio:.{digits}f}x {verdict}{in_total}", bounds
