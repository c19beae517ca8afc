"""A training step in detail: its parts, its memory, its data, and its ranks."""

from torchbench_native.report.document import Block, Statement, Table, details
from torchbench_native.report.views import memory
from torchbench_native.report.views.generation import possible_share
from torchbench_native.report.views.statistics import mean_of, median_of, median_row
from torchbench_native.results.contents import NOTABLE_WAIT
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, figure, span, time_writer

_PARTS = {"data": "data", "forward": "forward", "backward": "backward", "optimizer": "optimiser"}


def part_rows(benchmark: Benchmark) -> list[list[str]]:
    """Means, since those add up."""
    if not benchmark.phase("optimizer") or not (whole := mean_of(benchmark.headline)):
        return []
    write, count = time_writer(whole), len(benchmark.series[0].samples)
    rows = [["mean step", write(whole), f"of {counted(count, 'sample')}"]]
    for phase, label in _PARTS.items():
        mean = mean_of(benchmark.phase(phase))
        rows.append([f"  {label}", duration(mean), f"{mean / whole:.1%}"])
    return rows


def _rates(benchmark: Benchmark) -> list[list[str]]:
    metrics, rows, ranks = benchmark.metrics, [], benchmark.settings.get("ranks")
    if rate := metrics.get("samples_per_second"):
        rows.append(
            ["throughput", f"{figure(rate)} /s", "samples, of all ranks" if ranks else "samples"]
        )
    if (share := possible_share(benchmark, "share_of_compute")) is not None:
        limits = metrics["limits"]
        peak = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s in {limits['dtype']}"
        rows.append(
            ["arithmetic", f"{share:.0%}", f"of {'a rank' if ranks else 'this machine'}'s {peak}"]
        )
    if ranks and "scaling" in metrics:
        lost, whole = metrics["communication_ns"], mean_of(benchmark.headline)
        write, few = time_writer(whole), "too few for an interval"
        times, scalings = metrics["communication_interval_ns"], metrics["scaling_interval"]
        bounds = f"95%: {span(times[0], times[1], write)}" if times else few
        rows.append(["communication", write(lost), f"{lost / whole:.0%} of a step; {bounds}"])
        bounds = "95%: {:.2f} to {:.2f}".format(*scalings) if scalings else few
        rows.append(
            ["scaling", f"{metrics['scaling']:.2f}x", f"one rank alone, of {ranks}; {bounds}"]
        )
    return rows


def waiting_in_words(share: float) -> str:
    if share < NOTABLE_WAIT:
        return f"In the steady state, a step hardly waits for data ({share:.1%} of its time)."
    return f"In the steady state, a step waits for data for {share:.0%} of its time."


def _about_data(benchmark: Benchmark) -> list[str]:
    if (share := benchmark.metrics.get("data_share")) is None:
        return []
    workers = counted(benchmark.settings["workers"], "worker")
    line = f"{waiting_in_words(share)} Its loader has {workers}."
    if (steps := benchmark.series[0].runs[-1].batch) > 1:
        line += f" They deliver in bursts, so each sample is the mean of {steps} steps."
    return [line]


def statement(benchmark: Benchmark) -> Statement:
    shares = [f"{label.strip()} {share}" for label, _, share in part_rows(benchmark)[1:]]
    rate = benchmark.metrics.get("samples_per_second")
    certainty = "median" + (f"; {figure(rate)} samples a second" if rate else "")
    step = f"{duration(median_of(benchmark) or 0)} a step"
    return Statement(benchmark.name, step, certainty, [", ".join(shares), *_about_data(benchmark)])


def blocks(benchmark: Benchmark) -> list[Block]:
    rows = median_row(benchmark, "step", "median step") + part_rows(benchmark)
    rows += _rates(benchmark) + memory.peak_rows(benchmark)
    lines = [*_about_data(benchmark), memory.work_in_words(benchmark)]
    return [Table([], rows, [1]), *details(lines)]
