"""Ranks the forms: the recommendation, the Pareto front and the fastest cold start."""

import math
from collections.abc import Callable, Sequence

from torchbench_native.results.details.cases import Conversion
from torchbench_native.results.model import Benchmark
from torchbench_native.stats.intervals import tied
from torchbench_native.stats.order import median
from torchbench_native.stats.ratios import Ratio

# The assumed resolution: a few cold starts cannot separate two forms that are closer than this.
_COLD_RESOLUTION = 1.1
# Smaller differences in size or agreement do not put a form on the Pareto front.
_SIZE_RESOLUTION, _AGREEMENT_RESOLUTION = 1.05, 1e-4


def _facts(benchmark: Benchmark) -> Conversion:
    assert benchmark.conversion is not None
    return benchmark.conversion


def _samples(benchmark: Benchmark, phase: str) -> list[float]:
    series = benchmark.phase(phase)
    return series.samples if series else []


def calls_to_overtake(behind: Sequence[float], ahead: Sequence[float]) -> int:
    """Returns the number of calls after which `behind` has used less total time than `ahead`.

    Each argument holds the times to the first output, of the second call, and of each later call.
    """
    gap = behind[0] + behind[1] - ahead[0] - ahead[1]
    return 2 + max(0, math.ceil(gap / (ahead[2] - behind[2])))


def _beats(first: Conversion, second: Conversion, margin: float) -> bool:
    """Whether `first` Pareto-dominates `second` on time, size and agreement."""

    def lead(ours: float, theirs: float, resolution: float) -> int:
        return 0 if abs(theirs - ours) <= resolution else 1 if ours < theirs else -1

    times = [math.log(each.time_ratio or 1) for each in (first, second)]
    sizes = [math.log(each.size_bytes or 1) for each in (first, second)]
    if None in (first.size_bytes, second.size_bytes):
        sizes = [0, 0]
    leads = [
        lead(times[0], times[1], math.log1p(margin)),
        lead(sizes[0], sizes[1], math.log(_SIZE_RESOLUTION)),
        lead(-(first.agreement or 0), -(second.agreement or 0), _AGREEMENT_RESOLUTION),
    ]
    return min(leads) >= 0 and max(leads) > 0


def rank_steady(
    timed: Sequence[Benchmark],
    ratio_of: Callable[[int, int], Ratio],
    margin: float,
    allowance: float = 0,
) -> None:
    """Ranks the forms by steady-state latency, and marks the recommended one.

    `ratio_of` gives one form's time over another's, by their indices in `timed`. `allowance` is the
    fraction by which another instance of a form is assumed to differ.
    """
    fit = {index: _facts(each) for index, each in enumerate(timed) if not _facts(each).held_back}
    leader = min(fit, key=lambda one: max(ratio_of(one, other).log for other in fit), default=0)
    for index, facts in enumerate(map(_facts, timed)):
        # Go through the leader's ratio, so that a form that was eliminated early stays behind it.
        log = ratio_of(index, leader).log + ratio_of(leader, 0).log if index else 0
        ratio = Ratio(log, math.hypot(ratio_of(index, 0).radius, math.log1p(allowance)))
        facts.time_ratio, facts.time_ratio_interval = ratio.value, ratio.interval if index else None
    for facts in fit.values():
        facts.unbeaten = not any(_beats(other, facts, margin) for other in fit.values())
    best = min(fit, key=lambda index: (not fit[index].unbeaten, fit[index].time_ratio), default=0)
    for index, facts in fit.items():
        facts.recommended = index == best
        if facts.recommended:
            facts.best_for.append("steady state")
        elif tied(ratio_of(index, best).interval, (0, 1 + margin)):
            facts.tied_for.append("steady state")


def rank_cold(timed: Sequence[Benchmark]) -> None:
    """Ranks the forms by cold start. Call rank_steady first."""
    starts = {each.name: _samples(each, "after_import") for each in timed}
    for each in timed:
        _facts(each).cold_ns = median(starts[each.name])
    if not (fit := [each for each in timed if not _facts(each).held_back]):
        return
    quickest = min(fit, key=lambda each: _facts(each).cold_ns or 0)
    _facts(quickest).best_for.insert(0, "cold start")
    edge = max(*starts[quickest.name], _COLD_RESOLUTION * (_facts(quickest).cold_ns or 0))
    for each in fit:
        if each is not quickest and tied((min(starts[each.name]), math.inf), (0, edge)):
            _facts(each).tied_for.insert(0, "cold start")
    fastest = next(each for each in timed if "steady state" in _facts(each).best_for)
    distinct = "steady state" not in _facts(quickest).tied_for
    if fastest is not quickest and distinct and "cold start" not in _facts(fastest).tied_for:
        call = median(timed[0].series[0].samples)

        def costs(each: Benchmark) -> list[float]:
            second, facts = median(_samples(each, "second_forward")), _facts(each)
            return [facts.cold_ns or 0, second, call * (facts.time_ratio or 0)]

        _facts(fastest).overtakes_after = calls_to_overtake(costs(fastest), costs(quickest))
