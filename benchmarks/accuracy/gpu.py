"""Device timing, beside a kernel of known length and Triton's timer. It needs a CUDA device.

A rehearsal on the CPU runs the parts that can run there, and judges none of them.
"""

import os
import statistics
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu_check import DEVICE_VARIABLE
from benchmarks.support import models
from benchmarks.support.common import ratio, report, report_paired, rounds
from torchbench_native import benchmark, compare, profile
from torchbench_native.workflows.device_check import KNOWN_NS, check_device

DEVICE = os.environ.get(DEVICE_VARIABLE, "cuda")
IS_REAL = DEVICE == "cuda"
CALLS, TRIALS = 20, 20 if IS_REAL else 2
Call = Callable[[], object]


def judged(met: bool) -> bool | None:
    return met if IS_REAL else None


@torch.inference_mode()
def kernels_us(call: Call) -> float:
    with torch.profiler.profile() as profiler:
        for _ in range(CALLS):
            call()
            torch.cuda.synchronize()
    on_device = (each for each in profiler.events() if each.device_type.name == "CUDA")
    return sum(each.device_time for each in on_device) / CALLS


def known_kernel() -> None:
    check = check_device(DEVICE)
    for name, took in check.times.items():
        result, peer = f"{(took or 0) / 1e3:,.1f} us", f"its length: {KNOWN_NS / 1e3:,.0f} us"
        share, met = (took or 0) / KNOWN_NS, judged(name not in check.wrong)
        report(f"a known kernel, {name}", result, peer, share, "within 2%", met)


def against_triton(figure: str, call: Call) -> None:
    """Both flush the L2 cache before each call."""
    from triton.testing import do_bench

    def ours() -> float:
        result = benchmark(call, iterations=CALLS, flush_l2=True, device=DEVICE)
        return result.benchmarks[0].metrics["kernel_ns"] / 1e3

    def theirs() -> float:
        return 1e3 * do_bench(torch.inference_mode()(call), rep=300, return_mode="median")

    took = rounds(3, ours=ours, theirs=theirs)
    share = ratio(took["ours"], took["theirs"])
    result, peer = (f"{statistics.median(each):,.1f} us" for each in took.values())
    report(figure, result, f"do_bench: {peer}", share, "within 3%", abs(share - 1) <= 0.03)


def flushing() -> None:
    x = torch.ones(torch.cuda.get_device_properties().L2_cache_size // 16, device="cuda")

    def device_us(flush: bool) -> float:
        measured = benchmark(x.sum, iterations=200, flush_l2=flush, device="cuda").benchmarks[0]
        return measured.phase("forward_device").summary.p50 / 1e3

    took = rounds(5, ours=partial(device_us, True), unflushed=partial(device_us, False))
    report_paired("summing a quarter of the L2 cache, flushed", took, "unflushed", "us", None)


def profile_of_resnet(batch: int) -> None:
    model, x = models.eager_resnet18().cuda(), torch.randn(batch, 3, 224, 224, device="cuda")
    own = benchmark(model, x, CALLS).benchmarks[0].metrics["kernel_ns"] / 1e3
    measured = profile(model, x, max_time=2).benchmarks[0]
    rows, kernels = measured.layers[0].device_total_ns / 1e3, kernels_us(partial(model, x))
    peer = f"torch.profiler's kernels: {kernels:,.0f} us"
    report(f"ResNet-18, batch {batch}: its own time", f"{own:,.0f} us", peer, own / kernels)
    report("its profile's rows", f"{rows:,.0f} us", peer, rows / kernels)
    overhead = measured.metrics["overhead"]
    report("that profile's overhead", f"{overhead:+.1%}", "", None, "1%", overhead <= 0.01)


def verdicts() -> None:
    """A verdict must clear the margin, so that is half of what is planted."""
    side, dtype = (2048, torch.bfloat16) if IS_REAL else (64, torch.float32)
    x = torch.randn(side, side, device=DEVICE, dtype=dtype)

    def steps(count: int) -> None:
        for _ in range(count):
            torch.mm(x, x)

    def judge(count: int) -> str:
        both = partial(steps, 100), partial(steps, count)
        return compare(*both, max_time=1.5, margin=0.005, device=DEVICE).comparisons[0].verdict

    same, planted = ([judge(count) for _ in range(TRIALS)] for count in (100, 101))
    wrong, right = same.count("faster") + same.count("slower"), planted.count("slower")
    report("false alarms", f"{wrong} in {TRIALS}", "", None, "0 in 20", judged(not wrong))
    report("a planted 1% found", f"{right} in {TRIALS}", "", None, "19 in 20", judged(right >= 19))


def small_kernels() -> None:
    """Launches hide most of the difference between these sums, which kernel time must show."""
    calls = [torch.ones(size, device="cuda").sum for size in (1 << 20, 1 << 22)]
    found = compare(*calls, max_time=1.5, device="cuda").comparisons[0]
    expected, ours = kernels_us(calls[1]) / kernels_us(calls[0]), found.kernel_ratio or 0
    result = f"{ours:.2f}x ({found.kernel_verdict}); latency {found.ratio:.2f}x"
    peer, met = f"torch.profiler: {expected:.2f}x", found.kernel_verdict == "slower"
    report("two small kernels' ratio", result, peer, ours / expected, "slower", met)


def product() -> None:
    """The larger may reach the power limit in do_bench, which leaves the device no rest."""
    for side in (2048, 4096):
        x = torch.randn(side, side, device="cuda", dtype=torch.bfloat16)
        against_triton(f"a bfloat16 product of side {side:,}", partial(torch.mm, x, x))


def resnet50() -> None:
    model, x = models.eager_resnet50().cuda(), torch.randn(64, 3, 224, 224, device="cuda")
    against_triton("ResNet-50, batch 64", partial(model, x))


def main(_folder: Path) -> None:
    if IS_REAL and not torch.cuda.is_available():
        report("the device", "none, so nothing was measured")
        return
    name = torch.cuda.get_device_name() if IS_REAL else "the CPU, as a rehearsal"
    report("the device", f"{name}, torch {torch.__version__}")
    parts = [known_kernel, verdicts]
    if IS_REAL:  # the profiles come last, because torch.profiler leaves launches slower
        profiles = (partial(profile_of_resnet, batch) for batch in (1, 128))
        parts = [known_kernel, product, resnet50, verdicts, flushing, small_kernels, *profiles]
    for part in parts:
        try:
            part()
        except Exception as error:  # time on a GPU is short, so the rest still runs
            traceback.print_exc()
            report(getattr(part, "func", part).__name__, type(error).__name__, met=False)
