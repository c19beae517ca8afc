"""The view of `train`: a step's parts, its memory, its wait for data, and its ranks."""

from collections.abc import Iterator

from torchbench_native.report.document import Block, Section, Statement, Table, details
from torchbench_native.report.views.benchmarks import memory
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.charts import parts
from torchbench_native.report.views.metric_rows import listed_rows, metric_row, possible_share
from torchbench_native.report.views.statistics import TOO_FEW, mean_of, median_of, median_row
from torchbench_native.results.contents import NOTABLE_WAIT
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, figure, span, time_writer


def mean_parts(benchmark: Benchmark) -> dict[str, float]:
    means = {e.label: mean_of(benchmark.phase(e.series)) for e in benchmark.descriptor.parts}
    if benchmark.settings.get("mode") == "inference":
        return {label: ns for label, ns in means.items() if ns}
    return means


def shares_in_words(benchmark: Benchmark) -> str:
    whole = mean_of(benchmark.headline) or 1
    return ", ".join(f"{label} {ns / whole:.1%}" for label, ns in mean_parts(benchmark).items())


def mean_rows(benchmark: Benchmark) -> list[list[str]]:
    """A sample and its parts, as means, because those add up. There are none if they do not."""
    workload, whole = benchmark.descriptor, mean_of(benchmark.headline)
    if not workload.parts_add_up or not benchmark.phase(workload.parts[-1].series) or not whole:
        return []
    count = counted(len(benchmark.series[0].samples), "sample")
    rows = [[f"mean {workload.label.split()[-1]}", duration(whole), f"of {count}"]]
    means = mean_parts(benchmark).items()
    return rows + [[f"  {label}", duration(ns), f"{ns / whole:.1%}"] for label, ns in means]


def _rank_rows(benchmark: Benchmark) -> list[list[str]]:
    metrics, ranks = benchmark.metrics, benchmark.settings.get("ranks")
    if not ranks or "scaling" not in metrics:
        return []
    whole = mean_of(benchmark.headline)
    times, scalings = metrics["communication_interval_ns"], metrics["scaling_interval"]
    bounds = f"95% CI: {span(times[0], times[1], time_writer(whole))}" if times else TOO_FEW
    share = f"{metrics['communication_ns'] / whole:.0%} of a step"
    rows = metric_row(benchmark, "communication_ns", f"{share}; {bounds}")
    bounds = "95% CI: {:.2f} to {:.2f}".format(*scalings) if scalings else TOO_FEW
    return rows + metric_row(benchmark, "scaling", f"{ranks} ranks over one; {bounds}")


def _rate_rows(benchmark: Benchmark) -> list[list[str]]:
    has_ranks = "ranks" in benchmark.settings
    rows = metric_row(benchmark, "samples_per_second", None if has_ranks else "")
    if possible_share(benchmark, "share_of_compute") is not None:
        limits = benchmark.metrics["limits"]
        peak = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s in {limits['dtype']}"
        whose = "one rank" if has_ranks else "this machine"
        rows += metric_row(benchmark, "share_of_compute", f"of {whose}'s {peak}")
    return rows + _rank_rows(benchmark)


def waiting_in_words(share: float) -> str:
    if share < NOTABLE_WAIT:
        return f"In the steady state, a step hardly waits for data ({share:.1%} of its time)."
    return f"In the steady state, a step spends {share:.0%} of its time waiting for data."


def _about_data(benchmark: Benchmark) -> list[str]:
    if (share := benchmark.metrics.get("data_share")) is None:
        return []
    workers = counted(benchmark.settings["workers"], "worker")
    line = f"{waiting_in_words(share)} The data loader has {workers}."
    if (steps := benchmark.series[0].runs[-1].batch) > 1:
        line += f" They deliver batches in bursts, so each sample is the mean of {steps} steps."
    return [line]


class TrainingView(BenchmarkView):
    """Splits a step into data, forward, backward and optimiser."""

    sample = "per training step"
    has_own_statement = True

    @property
    def is_complete(self) -> bool:
        return median_of(self.benchmark, "optimizer") is not None

    def statement(self) -> Statement:
        benchmark = self.benchmark
        rate = benchmark.metrics.get("samples_per_second")
        certainty = "median" + (f"; {figure(rate)} samples/s" if rate else "")
        step = f"{duration(median_of(benchmark) or 0)} per step"
        return Statement(
            benchmark.name, step, certainty, [shares_in_words(benchmark), *_about_data(benchmark)]
        )

    def blocks(self) -> list[Block]:
        benchmark = self.benchmark
        rows = median_row(benchmark, "step", "median step") + mean_rows(benchmark)
        rows += _rate_rows(benchmark) + listed_rows(benchmark) + memory.peak_rows(benchmark)
        lines = [*_about_data(benchmark), memory.work_in_words(benchmark)]
        return [Table([], rows, [1]), *details(lines)]

    def breakdown(self) -> list[Block]:
        return self.blocks()

    def charts(self, label: str) -> Iterator[Section]:
        yield from parts.of_time(mean_parts(self.benchmark), label)
        yield from parts.of_memory(self.benchmark, label)
