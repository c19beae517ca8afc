"""The usual ways to time a model, each giving its samples in seconds."""

import sys
from pathlib import Path

import pyperf
import torch
from torch.jit._serialization import load
from torch.utils.benchmark import Timer

from benchmarks.common import output_of

FEWEST_BLOCKS = 3


def by_torch_timer(model: Path) -> list[float]:
    timer = Timer("model(x)", globals={"model": load(model), "x": torch.randn(8, 8)})
    with torch.inference_mode():
        timer.timeit(100)
        times: list[float] = []
        while len(times) < FEWEST_BLOCKS:  # it may make one block of the whole time
            times += timer.blocked_autorange(min_run_time=0.25).times
    return times


def by_pyperf(model: Path) -> list[float]:
    """With 3 processes, not its default of 20, each of which would import torch."""
    setup = (
        "import torch; from torch.jit._serialization import load; torch.set_grad_enabled(False); "
        f"model = load({str(model)!r}); x = torch.randn(8, 8)"
    )
    saved = model.with_suffix(".json")
    saved.unlink(missing_ok=True)
    options = ("-p", "3", "--loops", "500", "-o", saved, "-s", setup)
    output_of(sys.executable, "-m", "pyperf", "timeit", *options, "model(x)")
    return list(pyperf.Benchmark.load(str(saved)).get_values())
