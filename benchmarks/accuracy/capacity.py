"""`capacity` against queueing theory, and against MLPerf's LoadGen."""

import queue
import re
import statistics
import threading
import time
from collections.abc import Callable
from pathlib import Path

import mlperf_loadgen as loadgen
import torch
from scipy import stats

from benchmarks.support import models
from benchmarks.support.common import report, seconds_of, tool_json
from torchbench_native.stats.tails import percentile_interval

CALL_SECONDS = 0.005
TURNS, REQUESTS_IN_A_TURN, LOAD = 4, 200, 0.45


def fixed_call() -> Callable[[], None]:
    def call() -> None:
        end = time.perf_counter() + CALL_SECONDS
        while time.perf_counter() < end:
            pass

    return call


def _responses(*words: str) -> list[float]:
    (found,) = tool_json("capacity", *words)["benchmarks"]
    return found["series"][0]["runs"][0]["samples"]


def _against_theory() -> None:
    for load, seconds in ((0.3, 20), (0.7, 60)):
        words = f"--rate={load / CALL_SECONDS}", f"--max-time={seconds}"
        ours = statistics.fmean(_responses(f"{__name__}:fixed_call", *words)) / 1e6
        formula = 1e3 * CALL_SECONDS * (1 + load / (2 * (1 - load)))
        figure, met = f"a fixed 5 ms call at {load:.0%} load", abs(ours / formula - 1) <= 0.1
        report(
            figure, f"{ours:.2f} ms", f"M/D/1: {formula:.2f} ms", ours / formula, "within 10%", met
        )


def _loadgens_responses(
    call: Callable[[], object], rate: float, seed: int, folder: Path
) -> list[float]:
    waiting: queue.Queue[int | None] = queue.Queue()

    settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.schedule_rng_seed = rate, seed
    settings.min_query_count, settings.min_duration_ms = REQUESTS_IN_A_TURN, 0
    logs.log_output.outdir, logs.enable_trace = str(folder), True
    logs.log_mode = loadgen.LoggingMode.EndOfTestOnly  # its logger would take a core from the model
    system = loadgen.ConstructSUT(lambda asked: [waiting.put(e.id) for e in asked], lambda: None)
    library = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)

    def generate() -> None:
        loadgen.StartTestWithLogSettings(system, library, settings, logs)
        waiting.put(None)

    for _ in range(5):
        call()
    # The model stays on this thread: on another, it would get a second team of OpenMP's threads.
    threading.Thread(target=generate).start()
    while (request := waiting.get()) is not None:
        call()
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(request, 0, 0)])
    trace = (folder / "mlperf_log_trace.json").read_text()  # which is not valid JSON
    return [float(each) for each in re.findall(r'"complete_ns"\s*:\s*(\d+)', trace)]


def _against_loadgen(folder: Path) -> None:
    model, image = torch.inference_mode()(models.eager_resnet18()), torch.randn(1, 3, 224, 224)
    rate = round(LOAD / statistics.median(seconds_of(lambda: model(image)) for _ in range(30)), 1)
    words = "benchmarks.support.models:eager_resnet18", "--input=1x3x224x224", f"--rate={rate}"
    ours, theirs = [], []
    for seed in range(TURNS):
        ours += _responses(*words, f"--iter={REQUESTS_IN_A_TURN}", f"--seed={seed}")
        theirs += _loadgens_responses(lambda: model(image), rate, seed, folder)
    low, high = percentile_interval(ours, 99)
    peer_low, peer_high = stats.quantile_test(theirs, p=0.99).confidence_interval()
    tails = [
        statistics.quantiles(each, n=100, method="inclusive")[-1] / 1e6 for each in (ours, theirs)
    ]
    high = high or max(ours)
    report(
        f"p99 of ResNet-18 at {rate:g}/s, {len(ours):,} requests",
        f"{tails[0]:.0f} ms ({low / 1e6:.0f} to {high / 1e6:.0f})",
        f"LoadGen: {tails[1]:.0f} ms ({peer_low / 1e6:.0f} to {peer_high / 1e6:.0f})",
        tails[0] / tails[1],
        "intervals overlap",
        bool(low <= peer_high and peer_low <= high),
    )


def main(folder: Path) -> None:
    _against_theory()
    _against_loadgen(folder)
