"""The history of the benchmarks that several results share."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from torchbench_native.results import reference
from torchbench_native.results.model import Benchmark, Origin, Result, Series
from torchbench_native.stats.intervals import mean_radius
from torchbench_native.stats.steps import ranges_of, steps
from torchbench_native.stats.summary import Summary

_FEWEST_SAMPLES = 3  # fewer give no estimate of the spread
# Benchmarks that differ in one of these settings get separate histories.
_IDENTITY = ("inputs", "device", "dtype", "mode", "threads", "arguments", "compile")
_OF_A_WORKLOAD = ("new_tokens", "cache", "optimizer", "accumulate", "ranks")
_NOT_CONDITIONS = ("time", "load_average")


class Point(Struct):
    """One result's measurement in a history."""

    benchmark: Benchmark
    origin: Origin
    series: Series
    summary: Summary
    error: str | None
    conditions: dict[str, object]
    changed: list[str] = []  # the conditions that differ from the point before
    step: float | None = None  # the ratio of the level that starts here to the one before
    step_range: tuple[str, str] = ("", "")  # the first and last results at which it may start

    @property
    def step_place(self) -> str:
        first, last = self.step_range
        return f"at {last}" if first == last else f"at one of the runs from {first} to {last}"

    @property
    def label(self) -> str:
        return self.origin.result

    @property
    def time(self) -> str:
        return str(self.origin.environment.get("time") or "")


class BenchmarkHistory(Struct):
    """One benchmark over several results, oldest first."""

    title: str
    points: list[Point]
    by_reference: bool = False  # changes were detected in times divided by the reference workload's
    judged: int = 0  # how many points were usable for detecting a change


def _conditions(benchmark: Benchmark, origin: Origin) -> dict[str, object]:
    known: dict[str, object] = {**origin.environment, **benchmark.settings}
    known["model"] = str(benchmark.model.get("sha256", ""))[:8]
    return {key: value for key, value in known.items() if key not in _NOT_CONDITIONS}


def _error(point: Point) -> float:
    summary = point.summary
    low, high = summary.interval or (summary.p0, summary.p100)
    return max(high - summary.p50, summary.p50 - low) / summary.p50


def _corrected(points: Sequence[Point]) -> tuple[list[float], list[float]] | None:
    """Returns levels and errors corrected by the reference workload, if that reduces the noise."""
    cpus = [point.conditions.get("cpu") for point in points]
    if not points or isinstance(
        sides := reference.corrected([p.benchmark for p in points], cpus), str
    ):
        return None
    logs, measured = [fmean(e.logs()) for e in sides], [fmean(e.model) for e in sides]
    moves = [sum(abs(b - a) for a, b in pairwise(each)) for each in (logs, measured)]
    errors = [math.hypot(mean_radius(each.logs()), each.allowance) for each in sides]
    return ([*map(math.exp, logs)], errors) if moves[0] < moves[1] else None


def _history(title: str, points: list[Point]) -> BenchmarkHistory:
    if all(point.time for point in points):
        points.sort(key=lambda point: point.time)
    for earlier, point in pairwise(points):
        before, now = earlier.conditions, point.conditions.items()
        point.changed = [f"{k}: {before.get(k)} to {v}" for k, v in now if before.get(k) != v]
    sound = (point for point in points if not point.error and point.summary.p50 > 0)
    judged = [point for point in sound if point.summary.n >= _FEWEST_SAMPLES]
    judged = [point for point in judged if not point.benchmark.metrics.get("threads_starved")]
    levels, errors = [point.summary.p50 for point in judged], [*map(_error, judged)]
    # One result without reference times must not disable the correction for all the others.
    fit = [p for p in judged if not isinstance(reference.corrected([p.benchmark], [None]), str)]
    if corrected := _corrected(fit) if 2 * len(fit) > len(judged) else None:
        judged, (levels, errors) = fit, corrected
    found, places = steps(levels, errors), {id(point): at for at, point in enumerate(points)}
    for index, (first, last) in ranges_of(found, levels, errors).items():
        # The change may have started at an earlier result that was not usable.
        ends = points[places[id(judged[first - 1])] + 1], judged[last]
        judged[index].step, judged[index].step_range = found[index], (ends[0].label, ends[1].label)
    return BenchmarkHistory(title, points, corrected is not None, len(judged))


def histories_in(whole: Result) -> list[BenchmarkHistory]:
    """Returns each benchmark's history, ordered by time, or as given if some times are missing."""
    groups = defaultdict(list)
    for each in whole.benchmarks:
        if each.origin and (series := each.headline) and (summary := series.summary):
            identity = (str(each.settings.get(key)) for key in (*_IDENTITY, *_OF_A_WORKLOAD))
            key = (each.origin.name, series.phase, series.true_unit, *identity)
            conditions = _conditions(each, each.origin)
            groups[key].append(Point(each, each.origin, series, summary, each.error, conditions))
    return [_history(f"{k[0]}, {k[1]}", found) for k, found in groups.items() if len(found) > 1]


def present_first(whole: Result, found: Sequence[BenchmarkHistory]) -> tuple[Result, Result]:
    """Returns the whole result sorted newest first, and its newest benchmarks alone."""
    ages = {id(p.origin): age for each in found for age, p in enumerate(reversed(each.points))}
    age_of = {each.name: ages.get(id(each.origin), 0) for each in whole.benchmarks}
    benchmarks = sorted(whole.benchmarks, key=lambda each: age_of[each.name])
    comparisons = sorted(whole.comparisons, key=lambda each: age_of[each.candidate])
    newest = replace(whole, benchmarks=[each for each in benchmarks if not age_of[each.name]])
    newest.comparisons = [each for each in comparisons if not age_of[each.candidate]]
    return replace(whole, benchmarks=benchmarks, comparisons=comparisons), newest
