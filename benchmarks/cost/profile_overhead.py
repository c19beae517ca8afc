"""What profiling costs on torchvision's models, beside the usual tools."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torchvision
from torch import nn
from torch.jit._trace import trace

from benchmarks.support.common import ratio, report, rounds, seconds_of
from torchbench_native import Profiler, profile
from torchbench_native.stats.intervals import order_interval

X = torch.randn(1, 3, 224, 224)


@contextlib.contextmanager
def hooks(model: nn.Module) -> Iterator[None]:
    stamps = []

    def stamp(*_: object) -> None:
        stamps.append(time.perf_counter_ns())

    with contextlib.ExitStack() as undo:
        for module in model.modules():
            undo.enter_context(module.register_forward_pre_hook(stamp))
            undo.enter_context(module.register_forward_hook(stamp))
        yield


def call_under(
    observer: Callable[[], contextlib.AbstractContextManager], model: nn.Module
) -> float:
    """Timed from outside, by one clock for all. The first calls set each observer up."""
    with observer():
        for _ in range(3):
            model(X)
        return statistics.median(seconds_of(lambda: model(X)) for _ in range(3))


def overheads(name: str, target: float, turns: int) -> None:
    model = torchvision.models.get_model(name).eval()
    observers = {
        "plain": contextlib.nullcontext,
        "Profiler": partial(Profiler, model),
        "hooks": partial(hooks, model),
        "torch.profiler": torch.profiler.profile,
    }
    with torch.inference_mode():
        took = rounds(turns, **{k: partial(call_under, v, model) for k, v in observers.items()})
    plain = took.pop("plain")
    excess = {side: ratio(times, plain) - 1 for side, times in took.items()}
    others = "; ".join(f"{side}: {excess[side]:+.1%}" for side in ("hooks", "torch.profiler"))
    ours, figure = (
        excess["Profiler"],
        f"{name} ({1e3 * statistics.median(plain):.0f} ms), `Profiler`",
    )
    share = ours / excess["hooks"] if min(ours, excess["hooks"]) > 0 else None
    excesses = [a / b - 1 for a, b in zip(took["Profiler"], plain, strict=True)]
    span = "{:+.1%} to {:+.1%}".format(*order_interval(excesses))
    report(figure, f"{ours:+.1%} ({span})", others, share, f"{target:.0%}", ours <= target)
    forms = {
        "eager": model,
        "traced": trace(model, X),
        "exported": torch.export.export(model, (X,)),
    }
    for form, each in forms.items():
        metrics = profile(each, X, max_time=15).benchmarks[0].metrics
        span = "{:+.1%} to {:+.1%}".format(*metrics["overhead_interval"])
        ours, figure = metrics["overhead"], f"`profile`, {form}"
        report(figure, f"{ours:+.1%} ({span})", "", None, f"{target:.0%}", ours <= target)


def main(_folder: Path) -> None:
    overheads("mobilenet_v3_small", 0.03, turns=150)
    overheads("resnet18", 0.01, turns=60)
