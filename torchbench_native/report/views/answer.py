"""What a result says, in the words that every view of it uses."""

from torchbench_native.report.document import Statement
from torchbench_native.report.views import compilation, workloads
from torchbench_native.report.views.statistics import uncertainty
from torchbench_native.results.model import Benchmark, Comparison, Result, verdict_and_bounds
from torchbench_native.text import counted, ratio_bounds, scaled

_PHASES = {
    "cold_start": "cold start",
    "profiled": "profiled call",
}
STEPS_BY_REFERENCE = "Steps are corrected for the machine's speed; the times are as measured."


def machine(result: Result) -> str:
    known = result.environment
    if not {"torch", "cpu", "cores"} <= known.keys():
        return ""
    threads = f"{counted(known['threads'], 'thread')}, " if "threads" in known else ""
    return f"torch {known['torch']}, {threads}{known['cpu']} ({counted(known['cores'], 'core')})"


def _shown(condition: object) -> str:
    return "none" if condition in (None, "") else str(condition)


def changed_conditions(comparison: Comparison) -> list[str]:
    changes = comparison.differing_conditions.items()
    return [f"{key}: {_shown(ours)} against {_shown(theirs)}" for key, (ours, theirs) in changes]


def verdict_details(comparison: Comparison, of_the_models: bool = True) -> list[str]:
    """Without `of_the_models`, only what is particular to this shape."""
    details = [comparison.advice] if comparison.advice else []
    if comparison.other_ratio is not None:
        other = (
            "a typical call takes" if comparison.statistic == "total" else "all calls together take"
        )
        bounds = ratio_bounds(comparison.other_interval)
        details.insert(0, f"{other} {comparison.other_ratio:.3f}x the time ({bounds})")
    if ratio := comparison.reference_ratio:
        details.append(
            f"corrected for the machine: the reference workload took {ratio:.2f}x the time"
        )
    if comparison.gate:
        why = f"; {comparison.objection}" if comparison.objection else ""
        details.append(f"--fail-if-slower: {comparison.gate}{why}")
    if (difference := comparison.output_difference) and "max_abs" in difference:
        gap = difference["max_abs"]
        what = "first losses" if comparison.phase == "step" else "outputs"
        details.append(f"{what} differ by at most {gap:.3g}" if gap else f"{what} are identical")
    if difference and "tokens" in difference and of_the_models:
        count, place = difference["tokens"], difference.get("first_different_token")
        parts = f"part at token {(place or 0) + 1} of {count}"
        details.append(
            "greedy outputs " + (f"agree in all {count} tokens" if place is None else parts)
        )
    if not of_the_models:
        return details
    if difference is None and comparison.paired and comparison.phase == "forward":
        details.append("outputs not compared: they hold no numbers")
    return details + changed_conditions(comparison)


def _verdict(comparison: Comparison) -> Statement:
    words, bounds = verdict_and_bounds(comparison)
    method = f"{comparison.phase}, {'interleaved' if comparison.paired else 'unpaired'}"
    certainty = f"95%: {bounds}; {method}" if comparison.interval else f"{bounds}; {method}"
    subject = f"{comparison.candidate} against {comparison.baseline}"
    subject += f", {comparison.scope}" if comparison.scope else ""
    return Statement(subject, words, certainty, verdict_details(comparison), comparison.verdict)


def _measurement(benchmark: Benchmark) -> Statement:
    details = [f"Incomplete: {benchmark.error}"] if benchmark.error else []
    counts, series = benchmark.counts, benchmark.headline
    if benchmark.kind == "count" and counts is not None:
        macs = f"{'at least ' if counts.uncounted else ''}{scaled(counts.macs, 'MACs')}"
        macs = "unknown MACs" if counts.uncounted and not counts.macs else macs
        return Statement(benchmark.name, macs, f"{counts}, in one call", details)
    if workloads.has_own_view(benchmark):
        own = workloads.statement(benchmark)
        own.details = details + own.details + compilation.lines(benchmark)
        return own
    if series is None:
        return Statement(benchmark.name, "no samples", "", details)
    info = (series.observer or {}).get("info_string")
    if (summary := series.summary) is None:
        for key, word in (("p50", "median"), ("mean", "mean")):
            if (value := series.reported.get(key)) is not None:
                certainty = f"the {word} that the log gave, without samples"
                return Statement(benchmark.name, series.writer(value)(value), certainty, details)
        return Statement(benchmark.name, str(info or "no samples"), "", details)
    details += [str(info)] if info else []
    write = series.writer(summary.p50)
    phase = _PHASES.get(series.phase, series.phase)
    phase += ", under torch.profiler" if benchmark.kind == "trace" else ""
    if benchmark.kind == "load" and series.phase == "load" and summary.n > 1:
        details.append(f"the first load took {write(series.samples[0])}")
    if benchmark.kind == "cold" and series.phase == "cold_start":
        details.append(f"the mean, which the phases add up to, is {write(summary.mean)}")
    if "overhead" in benchmark.metrics:
        details.append(f"profiling changed its time by {benchmark.metrics['overhead']:+.1%}")
    details += compilation.lines(benchmark)
    certainty = f"median {phase}; {uncertainty(series, summary, write)}"
    return Statement(benchmark.name, write(summary.p50), certainty, details)


def statements(result: Result, most: int) -> tuple[list[Statement], int]:
    """The verdicts, then each benchmark that is in none; and how many were left out."""
    compared = {name for each in result.comparisons for name in (each.baseline, each.candidate)}
    alone = [each for each in result.benchmarks if each.error or each.name not in compared]
    found = [_verdict(each) for each in result.comparisons[:most]]
    unmentioned = {each.name: each for each in result.benchmarks}
    for statement, comparison in zip(found, result.comparisons, strict=False):
        for name in (comparison.baseline, comparison.candidate):
            if benchmark := unmentioned.pop(name, None):
                statement.details += compilation.lines(benchmark, name, rival=None)
    found += [_measurement(each) for each in alone[: most - len(found)]]
    return found, len(result.comparisons) + len(alone) - len(found)
