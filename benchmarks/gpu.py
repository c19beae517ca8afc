"""Device timing, beside the kernels' own times from torch.profiler. It needs a CUDA device."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.utils.benchmark import Timer

from benchmarks import models
from benchmarks.common import report, report_paired, rounds
from benchmarks.verdicts import alarms, found, trials
from torchbench_native import benchmark, compare, profile

CALLS, TRIALS = 20, 20
KERNELS, TIMER = "its kernels", "torch.utils.benchmark"
Call = Callable[[], object]


@torch.inference_mode()
def kernels_us(call: Call) -> float:
    with torch.profiler.profile() as profiler:
        for _ in range(CALLS):
            call()
            torch.cuda.synchronize()
    on_device = (each for each in profiler.events() if each.device_type.name == "CUDA")
    return sum(each.device_time for each in on_device) / CALLS


def latency(figure: str, call: Call) -> None:
    timer = Timer("call()", globals={"call": torch.inference_mode()(call)})
    took = rounds(
        5,
        ours=lambda: benchmark(call, iterations=CALLS).summary.p50 / 1e3,
        **{KERNELS: partial(kernels_us, call), TIMER: lambda: timer.timeit(CALLS).median * 1e6},
    )
    report_paired(figure, took, KERNELS, "us", None)
    report_paired("the same", took, TIMER, "us", None)


def flushing() -> None:
    x = torch.ones(torch.cuda.get_device_properties().L2_cache_size // 16, device="cuda")

    def device_us(flush: bool) -> float:
        measured = benchmark(x.sum, iterations=200, flush_l2=flush, device="cuda").benchmarks[0]
        return measured.phase("forward_device").summary.p50 / 1e3

    took = rounds(5, ours=partial(device_us, True), unflushed=partial(device_us, False))
    report_paired("summing a quarter of the L2 cache, flushed", took, "unflushed", "us", None)


def resnet(batch: int) -> None:
    model, x = models.eager_resnet18().cuda(), torch.randn(batch, 3, 224, 224, device="cuda")
    latency(f"ResNet-18, batch {batch}", partial(model, x))
    measured = profile(model, x, max_time=2).benchmarks[0]
    rows, kernels = measured.layers[0].device_total_ns / 1e3, kernels_us(partial(model, x))
    report("its profile's rows", f"{rows:,.0f} us", f"{KERNELS}: {kernels:,.0f} us", rows / kernels)
    overhead = measured.metrics["overhead"]
    report("that profile's overhead", f"{overhead:+.1%}", "", None, "1%", overhead <= 0.01)


def verdicts() -> None:
    x = torch.randn(1024, 1024, device="cuda", dtype=torch.bfloat16)

    def steps(count: int) -> None:
        for _ in range(count):
            torch.mm(x, x)

    def judge(count: int) -> str:
        both = partial(steps, 100), partial(steps, count)
        return compare(*both, max_time=1).comparisons[0].verdict

    same, planted = (trials(partial(judge, count), TRIALS) for count in (100, 103))
    wrong = alarms(same)
    report("false alarms", f"{wrong} in {TRIALS}", "", None, "2 in 100", wrong <= 0.02 * TRIALS)
    right, seconds = found(planted), statistics.median(took for _, took in planted)
    result = f"{right} in {TRIALS}, in {seconds:.2f} s at the median"
    report("3% found within 5 s", result, "", None, "95 in 100", right >= 0.95 * TRIALS)


def main(_folder: Path) -> None:
    if not torch.cuda.is_available():
        report("the device", "none, so nothing was measured")
        return
    report("the device", f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    verdicts()  # before torch.profiler has run, which leaves launches slower
    for side in (8192, 64):
        x = torch.randn(side, side, device="cuda", dtype=torch.bfloat16)
        latency(f"a bfloat16 product of side {side:,}", partial(torch.mm, x, x))
    flushing()
    for batch in (128, 1):
        resnet(batch)
