"""Which parts and which lines account for the difference between two scripts."""

import math
from collections import Counter
from statistics import fmean

from torchbench_native.results.comparison import Comparison
from torchbench_native.results.layers.rows import LayerChange
from torchbench_native.results.model import Benchmark

_LEAST_CHANGE = 0.02  # of a step
_SAMPLE_NS, _STANDARD_ERRORS = 1.5e6, 3
_MOST_LINES = 6


def items_in_a_step(benchmark: Benchmark) -> int:
    return (benchmark.settings.get("batch_size") or 0) * benchmark.settings.get("ranks", 1)


def _means(benchmark: Benchmark, per_sample: bool) -> dict[str, float]:
    items, parts = items_in_a_step(benchmark) if per_sample else 1, benchmark.descriptor.parts
    series = ((each.label, benchmark.phase(each.series)) for each in parts)
    return {label: fmean(own.samples) / items for label, own in series if own and own.samples}


def _shares(benchmark: Benchmark) -> tuple[Counter[tuple[str, str]], dict[tuple[str, str], str]]:
    """Each line's share and place, by its function and text, which outlast an edit above it."""
    shares, places = Counter[tuple[str, str]](), {}
    for each in reversed(benchmark.metrics.get("lines", [])):
        key = each["function"], each["source"]
        shares[key] += each["share"]  # type: ignore[assignment]
        places[key] = f"{each['file']}:{each['line']}"
    return shares, places


def _line_changes(sides: list[Benchmark], steps: list[float]) -> list[LayerChange]:
    (before, old_places), (after, new_places) = map(_shares, sides)
    samples = [max(1, each.metrics["lines_sampled_ns"] / _SAMPLE_NS) for each in sides]
    found = []
    for key, place in (old_places | new_places).items():
        shares = before[key], after[key]
        old, new = (share * step for share, step in zip(shares, steps, strict=True))
        each_side = zip(shares, steps, samples, strict=True)
        error = math.sqrt(
            sum(step**2 * share * max(0, 1 - share) / n for share, step, n in each_side)
        )
        if abs(new - old) > max(_LEAST_CHANGE * steps[0], _STANDARD_ERRORS * error):
            found.append(LayerChange(place, key[1], old or None, new or None, new - old, True))
    return sorted(found, key=lambda each: -abs(each.difference_ns))[:_MOST_LINES]


def add_to(comparison: Comparison, baseline: Benchmark, candidate: Benchmark) -> None:
    before, after = (_means(each, comparison.per_sample) for each in (baseline, candidate))
    comparison.parts = [
        LayerChange(label, "", ns, after[label], after[label] - ns, None)
        for label, ns in before.items()
        if label in after and (ns or after[label])
    ]
    have_lines = all("lines_sampled_ns" in each.metrics for each in (baseline, candidate))
    if have_lines and comparison.verdict in ("faster", "slower"):
        step = sum(before.values())
        comparison.lines = _line_changes([baseline, candidate], [step, step * comparison.ratio])
