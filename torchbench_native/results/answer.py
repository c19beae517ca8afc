"""What a result says, in the words that every view of it uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torchbench_native.results.text import counted, scaled
from torchbench_native.stats.summary import Summary

if TYPE_CHECKING:
    from torchbench_native.results.model import Benchmark, Comparison, Result, Series

Writer = Callable[[float], str]
_BARS = " \u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_PHASES = {
    "cold_start": "cold start",
    "forward": "forward",
    "profiled": "profiled call",
    "step": "step, under torch.profiler",
}


def span(low: float, high: float, write: Writer) -> str:
    return f"{write(low).split()[0]} to {write(high)}"


def uncertainty(series: Series, summary: Summary, write: Writer) -> str:
    if summary.interval is None:
        return "too few for an interval"
    scope = "within this run"
    if summary.interval_scope == "processes":
        runs = sum(bool(run.samples) for run in series.runs)
        scope = counted(runs, "log" if series.observer else "process")
        scope += f" and {series.wander:.0%} for drift" * bool(series.wander)
    return f"95%: {span(*summary.interval, write)}, {scope}"


def sparkline(samples: Sequence[float], low: float, high: float, bins: int = 30) -> str:
    """A histogram in one line, where any sample shows as at least the lowest bar."""
    step = (high - low) / bins or 1
    counts = Counter(min(bins - 1, int((v - low) / step)) for v in samples if low <= v <= high)
    tallest = max(counts.values(), default=1)
    return "".join(_BARS[-(-counts[index] * (len(_BARS) - 1) // tallest)] for index in range(bins))


@dataclass
class Statement:
    subject: str  # the user's own name for it
    figure: str
    certainty: str
    details: list[str] = field(default_factory=list)
    verdict: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.figure}" + f" ({self.certainty})" * bool(self.certainty)


def _shown(condition: object) -> str:
    return "none" if condition in (None, "") else str(condition)


def changed_conditions(comparison: Comparison) -> list[str]:
    changes = comparison.differing_conditions.items()
    return [f"{key}: {_shown(ours)} against {_shown(theirs)}" for key, (ours, theirs) in changes]


def verdict_details(comparison: Comparison) -> list[str]:
    details = [comparison.advice] * bool(comparison.advice)
    if comparison.gate:
        details.append(f"--fail-if-slower: {comparison.gate}")
    if (difference := comparison.output_difference) and "max_abs" in difference:
        gap = difference["max_abs"]
        details.append(f"outputs differ by at most {gap:.3g}" if gap else "outputs are identical")
    elif difference is None and comparison.paired and comparison.phase == "forward":
        details.append("outputs not compared: they hold no numbers")
    return details + changed_conditions(comparison)


def _verdict(comparison: Comparison) -> Statement:
    words, _, bounds = comparison.sentence("").removeprefix(" is ").partition(" (")
    method = f"{comparison.phase}, {'interleaved' if comparison.paired else 'unpaired'}"
    certainty = "95%: " * bool(comparison.interval) + f"{bounds.removesuffix(')')}; {method}"
    subject = f"{comparison.candidate} against {comparison.baseline}"
    return Statement(subject, words, certainty, verdict_details(comparison), comparison.verdict)


def _measurement(benchmark: Benchmark, summarise: Callable[[Series], Summary | None]) -> Statement:
    details = [f"Incomplete: {benchmark.error}"] if benchmark.error else []
    counts, series = benchmark.counts, benchmark.headline
    if series is None and counts is not None:
        macs = f"{'at least ' * bool(counts.uncounted)}{scaled(counts.macs, 'MACs')}"
        return Statement(benchmark.name, macs, f"{counts}, in one call", details)
    if series is None:
        return Statement(benchmark.name, "no samples", "", details)
    info = (series.observer or {}).get("info_string")
    if (summary := summarise(series)) is None:
        for key, word in (("p50", "median"), ("mean", "mean")):
            if (value := series.reported.get(key)) is not None:
                certainty = f"the {word} that the log gave, without samples"
                return Statement(benchmark.name, series.writer(value)(value), certainty, details)
        return Statement(benchmark.name, str(info or "no samples"), "", details)
    details += [str(info)] if info else []
    write = series.writer(summary.p50)
    phase = _PHASES.get(series.phase, series.phase)
    if series is not benchmark.series[0]:
        phase = "of the later loads"
        details.append(f"the first load took {write(series.runs[0].warmup[0])}")
    if series.phase == "cold_start":
        details.append(f"the mean, which the phases add up to, is {write(summary.mean)}")
    if "overhead" in benchmark.metrics:
        details.append(f"profiling changed its time by {benchmark.metrics['overhead']:+.1%}")
    certainty = f"median {phase}; {uncertainty(series, summary, write)}"
    return Statement(benchmark.name, write(summary.p50), certainty, details)


def statements(
    result: Result, summarise: Callable[[Series], Summary | None], most: int
) -> tuple[list[Statement], int]:
    """The verdicts, then each benchmark that is in none; and how many were left out."""
    compared = {name for each in result.comparisons for name in (each.baseline, each.candidate)}
    alone = [each for each in result.benchmarks if each.error or each.name not in compared]
    found = [_verdict(each) for each in result.comparisons[:most]]
    found += [_measurement(each, summarise) for each in alone[: most - len(found)]]
    return found, len(result.comparisons) + len(alone) - len(found)
