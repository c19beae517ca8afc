"""Which form is best for a cold start and for steady work, and when one overtakes the other."""

import math
from collections.abc import Callable, Sequence

from torchbench_native.results.cases import Conversion
from torchbench_native.results.model import Benchmark
from torchbench_native.stats.order import median
from torchbench_native.stats.ratios import Ratio
from torchbench_native.stats.ties import tied

# Assumed: a few cold starts cannot tell apart two that are closer than this.
_COLD_RESOLUTION = 1.1


def _facts(benchmark: Benchmark) -> Conversion:
    assert benchmark.conversion is not None
    return benchmark.conversion


def _samples(benchmark: Benchmark, phase: str) -> list[float]:
    series = benchmark.phase(phase)
    return series.samples if series else []


def calls_to_overtake(behind: Sequence[float], ahead: Sequence[float]) -> int:
    """Each is the time to the first answer, of the second call, and of every later call."""
    gap = behind[0] + behind[1] - ahead[0] - ahead[1]
    return 2 + max(0, math.ceil(gap / (ahead[2] - behind[2])))


def rank_steady(
    timed: Sequence[Benchmark], ratio_of: Callable[[int, int], Ratio], margin: float
) -> None:
    """`ratio_of` gives one form's time over another's, by their places in `timed`."""
    means = [ratio_of(index, 0).log for index in range(len(timed))]
    best = means.index(min(means))
    for index, benchmark in enumerate(timed):
        facts = _facts(benchmark)
        facts.time_ratio = math.exp(means[index])
        if index == best:
            facts.best_for.append("steady state")
        elif tied(ratio_of(index, best).interval, (0, 1 + margin)):
            facts.tied_for.append("steady state")


def rank_cold(timed: Sequence[Benchmark]) -> None:
    """Follows rank_steady."""
    starts = {each.name: _samples(each, "after_import") for each in timed}
    for each in timed:
        _facts(each).cold_ns = median(starts[each.name])
    quickest = min(timed, key=lambda each: _facts(each).cold_ns or 0)
    _facts(quickest).best_for.insert(0, "cold start")
    edge = max(*starts[quickest.name], _COLD_RESOLUTION * (_facts(quickest).cold_ns or 0))
    for each in timed:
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
