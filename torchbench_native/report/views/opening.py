"""The sentence that a page opens with."""

import math
from collections.abc import Sequence

from torchbench_native.report.document import Statement
from torchbench_native.report.views import workloads
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results.combined import BenchmarkHistory
from torchbench_native.results.layers.rows import self_time
from torchbench_native.results.model import Benchmark, Comparison, Result, verdict_and_bounds
from torchbench_native.text import counted, duration, scaled, size

_TO = {
    "load": "to load",
    "cold": "from a cold start",
    "trace": "for a step under torch.profiler",
    "run": "for a call",
    "profile": "for a call",
}


def _and_more(count: int, what: str) -> str:
    return (
        f" {counted(count, f'more {what}')} {'are' if count > 1 else 'is'} below." if count else ""
    )


def _of_histories(histories: Sequence[BenchmarkHistory]) -> str:
    """The worst slowdown comes first."""
    if broken := next((each.points[-1] for each in histories if each.points[-1].error), None):
        return f"The newest measurement of {broken.origin.name} broke off."
    steps = [(point.step, point) for each in histories for point in each.points if point.step]
    if steps:
        ratio, point = max(steps, key=lambda each: (each[0] > 1, abs(math.log(each[0]))))
        change = f"{ratio:.2f}x slower" if ratio > 1 else f"{1 / ratio:.2f}x faster"
        said = f"{point.origin.name} became {change} {point.step_place}."
        return said + _and_more(len(steps) - 1, "step")
    if not (judged := [each for each in histories if each.judged > 1]):
        return "These results have too few samples to show a change."
    name = counted(len(judged), "benchmark") if judged[1:] else judged[0].points[0].origin.name
    results = counted(max(each.judged for each in judged), "result")
    return f"Over {results}, no change in {name} stands out from the noise."


def _of_comparison(each: Comparison) -> str:
    scope = f" ({each.scope})" if each.scope else " to load" if each.phase == "load" else ""
    if each.verdict in ("faster", "slower"):
        return f"{each.candidate} is {verdict_and_bounds(each)[0]} than {each.baseline}{scope}."
    if each.verdict == "equivalent":
        return (
            f"{each.candidate} is as fast as {each.baseline}{scope}, within {100 * each.margin:g}%."
        )
    if (ends := each.interval) and not ends[0] <= 1 <= ends[1] and each.other_ratio is None:
        side = "slower" if each.ratio > 1 else "faster"
        return f"{each.candidate} is {side} than {each.baseline}{scope}, perhaps only slightly."
    return f"It is not settled whether {each.candidate} or {each.baseline} is faster{scope}."


def _of_cases(result: Result, first: Statement) -> str:
    cases, sweep = result.benchmarks, first.subject.startswith("Most throughput")
    failed = sum(bool(each.error) for each in cases)
    if sweep:
        if first.figure == "none":
            return f"No setting is clearly{first.subject.removeprefix('Most throughput')}."
        return f"{first.figure.capitalize()} gives the m{first.subject[1:]}."
    sentence = f"{len(cases) - failed:,} of {counted(len(cases), 'case')} gave a result"
    if result.comparisons:
        slower = sum(each.verdict == "slower" for each in result.comparisons)
        verb = "are" if slower > 1 else "is"
        return f"{sentence}, and {slower or 'none'} {verb} shown to be slower."
    if len(times := sorted({median_of(each) or 0 for each in cases if not each.error} - {0})) > 1:
        sentence += f", with medians from {duration(times[0], 3)} to {duration(times[-1], 3)}"
    return f"{sentence}."


def _of_benchmark(each: Benchmark, first: Statement) -> str:
    if each.error:
        return f"The measurement of {each.name} broke off."
    if each.kind == "count" and each.counts:
        holds = f"has {scaled(count)} parameters, and " if (count := each.counts.parameters) else ""
        return f"{each.name} {holds}takes {first.figure} for a call."
    if (batch := each.metrics.get("largest_batch")) is not None:
        fits = f"A batch of up to {batch:,}" if batch else "No batch"
        return f"{fits} of {each.name} fits in {size(each.metrics['limit_bytes'])}."
    if workloads.has_own_view(each):
        return f"{each.name} takes {first.figure}."
    if each.kind not in _TO or median_of(each) is None:
        return (
            f"{each.name} is {first.figure}."
            if median_of(each)
            else f"{each.name}: {first.figure}."
        )
    sentence = f"{each.name} takes {first.figure} {_TO[each.kind]}"
    timed = [row for row in each.layers if row.path and self_time(row)]
    if timed and "view" not in each.metrics:
        slowest, whole = max(timed, key=self_time), sum(map(self_time, each.layers))
        name = slowest.path if slowest.type == "operator" else f"{slowest.path} ({slowest.type})"
        sentence += f", and its slowest part is {name}, at {self_time(slowest) / whole:.0%}"
    return f"{sentence}."


def sentence(
    result: Result, statements: Sequence[Statement], histories: Sequence[BenchmarkHistory]
) -> str:
    """`result` is the newest, and `statements` are its own."""
    if not statements:
        return "This result holds no measurement."
    if histories:
        return _of_histories(histories)
    first, benchmarks = statements[0], result.benchmarks
    if result.bisection:
        if slow := result.bisection.first_slow:
            return f"Commit {slow[:7]} is the first that slowed {result.bisection.model}."
        return f"{first.subject}: {first.figure}."
    if any(each.origin for each in benchmarks):
        return (
            f"These results have {counted(len(benchmarks), 'benchmark')}, and no history of times."
        )
    if (kind := benchmarks[0].kind) == "form":
        model = benchmarks[0].settings.get("original")
        return (
            f"No form of {model} is good enough."
            if first.figure == "none"
            else f"Ship {model} as {first.figure}."
        )
    if kind == "replicas":
        total = f"The replicas of {benchmarks[0].name} make {first.figure}"
        return f"{total}, which is {statements[1].figure}."
    if kind == "capacity":
        best = f"The best set-up is {first.figure}, at {first.certainty}."
        model = benchmarks[0].settings.get("original")
        own = f"For {model}, {first.figure}."
        if benchmarks[0].metrics.get("max_rate"):
            own = f"{model} serves {first.figure}."
        elif not benchmarks[0].capacity or not benchmarks[0].capacity.bound_ns:
            own = f"{model} {'is' if first.figure == 'overloaded' else 'takes'} {first.figure}."
        return best if first.subject == "Best" else own
    if benchmarks[0].case:
        return _of_cases(result, first)
    if result.comparisons:
        worst_first = sorted(result.comparisons, key=lambda each: each.verdict != "slower")
        shown = " ".join(map(_of_comparison, worst_first[:2]))
        return shown + _and_more(len(worst_first[2:]), "verdict")
    return _of_benchmark(benchmarks[0], first) + _and_more(len(benchmarks) - 1, "result")
