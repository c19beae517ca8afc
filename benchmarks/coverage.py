"""Whether each of 20 runs' intervals holds the median of all 20."""

import statistics
from pathlib import Path

from scipy import stats

from benchmarks import models, peers
from benchmarks.common import CONDITIONS, report, tool_json

RUNS = 20
Estimate = tuple[float, float, float, bool]  # the centre, the interval, and a drift notice


def ours(model: Path) -> Estimate:
    document = tool_json("run", model, "--input", "8x8")
    summary = document["benchmarks"][0]["series"][0]["summary"]
    drifted = any(notice["code"] == "drift" for notice in document["notices"])
    return summary["p50"], *summary["interval"], drifted


def t_interval(samples: list[float]) -> Estimate:
    mean = statistics.fmean(samples)
    return mean, *stats.t.interval(0.95, len(samples) - 1, mean, stats.sem(samples)), False


# With every how many rounds each runs: pyperf takes the longest.
METHODS = {
    "run": (ours, 1),
    "torch.utils.benchmark": (lambda model: t_interval(peers.by_torch_timer(model)), 1),
    "pyperf": (lambda model: t_interval(peers.by_pyperf(model)), 4),
}


def main(folder: Path) -> None:
    model = models.steps(folder, 100)
    for condition, surroundings in CONDITIONS.items():
        found: dict[str, list[Estimate]] = {name: [] for name in METHODS}
        with surroundings():
            for turn in range(RUNS):
                for name, (method, period) in METHODS.items():
                    found[name] += [method(model)] if turn % period == 0 else []
        told = {}
        for name, estimates in found.items():
            truth = statistics.median(centre for centre, *_ in estimates)
            held = [low <= truth <= high for _, low, high, _ in estimates]
            width = statistics.median((high - low) / 2 / mid for mid, low, high, _ in estimates)
            told[name] = f"{sum(held)} in {len(held)}, +/-{width:.1%}"
            if name == "run":
                drifted = [each[3] for each in estimates]
                excused = sum(a or b for a, b in zip(held, drifted, strict=True))
        ours = f"{told.pop('run')}; {excused} with its {sum(drifted)} drift notices"
        others = "; ".join(f"{name}: {text}" for name, text in told.items())
        figure = f"intervals that hold the median of all runs, {condition}"
        report(figure, ours, others, None, "18 in 20", excused >= 18)
