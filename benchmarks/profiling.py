"""What profiling and counting cost on torchvision's models, beside the usual tools."""

import contextlib
import logging
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torchvision
from fvcore.nn import FlopCountAnalysis
from torch import nn
from torch.jit._trace import trace
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import quartiles, ratio, report, rounds, seconds_of
from torchbench_native import Profiler, count, profile

X = torch.randn(1, 3, 224, 224)
ROUNDS = 80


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


def overheads(name: str, target: float) -> None:
    model = torchvision.models.get_model(name).eval()
    observers = {
        "plain": contextlib.nullcontext,
        "Profiler": partial(Profiler, model),
        "hooks": partial(hooks, model),
        "torch.profiler": torch.profiler.profile,
    }
    with torch.inference_mode():
        took = rounds(ROUNDS, **{k: partial(call_under, v, model) for k, v in observers.items()})
    plain = took.pop("plain")
    for side, times in took.items():
        excess = ratio(times, plain) - 1
        measured = (
            f"{excess:+.1%} on {1e3 * statistics.median(plain):.1f} ms ({quartiles(times, plain)})"
        )
        report(
            f"{name}, {side}",
            measured,
            f"{target:.0%}",
            excess <= target if side == "Profiler" else None,
        )
    forms = {
        "eager": model,
        "traced": trace(model, X),
        "exported": torch.export.export(model, (X,)),
    }
    for form, each in forms.items():
        metrics = profile(each, X, max_time=12).benchmarks[0].metrics
        span = "{:+.1%} to {:+.1%}".format(*metrics["overhead_interval"])
        excess = metrics["overhead"]
        report(
            f"{name}, {form}, as profile reports",
            f"{excess:+.1%} ({span})",
            f"{target:.0%}",
            excess <= target,
        )


def main(_folder: Path) -> None:
    overheads("mobilenet_v3_small", 0.03)
    overheads("resnet18", 0.01)
    model = torchvision.models.resnet50().eval()
    logging.getLogger("fvcore").setLevel(logging.ERROR)

    def by_torch() -> None:
        with torch.no_grad(), FlopCounterMode(display=False):
            model(X)

    sides = {
        "ours": lambda: count(model, X),
        "FlopCounterMode": by_torch,
        "fvcore": lambda: FlopCountAnalysis(model, X).total(),
    }
    took = rounds(40, **{name: partial(seconds_of, side) for name, side in sides.items()})
    for peer in ("FlopCounterMode", "fvcore"):
        share = ratio(took["ours"], took[peer])
        mine, theirs = (1e3 * statistics.median(took[side]) for side in ("ours", peer))
        measured = f"{mine:.0f} ms against {theirs:.0f} ms, {share:.2f}"
        report(
            f"counting ResNet-50, against {peer}",
            measured,
            "1",
            share <= 1 if peer != "fvcore" else None,
        )
