"""Saved results of every kind, and made-up ones whose figures are known."""

from pathlib import Path

from torchbench_native import read
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.layers.rows import Counts, Layer, LayerChange
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice

STORED = sorted((Path(__file__).parents[1] / "data/results-3a73ee9").iterdir())
# Some formats refuse an incomplete or a narrowed result, and that suite is wider than 80 columns.
SAVED = {
    p.stem: p for p in STORED if p.stem not in ("run-crashed", "profile-top", "suite-baseline")
}
MS = 1_000_000
NASTY = "=cmd|' /C x'!A0 </script><img src=x onerror=alert(1)> `*a*` @me \x1b[31m\n$b$"


def saved(name):
    return read(SAVED[name])


def timed(samples, name="net", **environment):
    series = Series("forward", "ns", [Run(0, [9 * MS], list(samples))])
    return Result([Benchmark(name, {"format": "python"}, [series])], environment)


def layer(path, kind, own, total):
    return Layer(path, kind, 1, own * MS, total * MS, share=total / 10, macs=int(total * 1000))


def profiled(name="net", leaf="conv"):
    """10 ms: 1 in the root, 6 in a block of two layers, and 3 in the head."""
    result = timed([10 * MS + i for i in range(8)], name)
    benchmark = result.benchmarks[0]
    benchmark.layers = [
        layer("", "Net", 1, 10),
        layer("block", "Block", 0.1, 6),
        layer("block.act", "ReLU", 0.9, 0.9),
        layer(f"block.{leaf}", leaf, 5, 5),
        layer("head", "Linear", 3, 3),
    ]
    benchmark.operators = [layer("aten::conv2d", "operator", 5, 5)]
    benchmark.counts = Counts(10, 10, 40, 0, 0, 10_000, 20_000, 7, [], [])
    benchmark.observer, benchmark.metrics = "profile", {"rows": "modules"}
    return result


def nasty():
    """Every piece of text that a user can choose is hostile."""
    result = profiled(NASTY, NASTY)
    result.benchmarks[0].settings = {NASTY: NASTY}
    result.benchmarks += timed([20 * MS] * 8, "<r>b</r>").benchmarks
    result.notices = [Notice("uncounted", NASTY, NASTY)]
    comparison = Comparison("<r>b</r>", NASTY, "forward", 0.5, (0.49, 0.51), "faster", advice=NASTY)
    comparison.layers = [LayerChange(NASTY, NASTY, 2 * MS, MS, -MS, True)]
    result.comparisons = [comparison]
    return result


def history(levels):
    return [
        timed([level * MS + i for i in range(8)], time=f"2026-01-{day + 1:02}T00:00:00+00:00")
        for day, level in enumerate(levels)
    ]
