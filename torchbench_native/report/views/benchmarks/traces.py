"""The view of `trace`."""

from torchbench_native.report.document import Block, Paragraph, Section, Table
from torchbench_native.report.views import findings
from torchbench_native.report.views.benchmarks import layers, training
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.statistics import mean_of
from torchbench_native.text import size, span

_STEP_PARTS = {
    "data": "waiting for data",
    "preprocess": "preprocessing",
    "traced_forward": "forward",
    "traced_backward": "backward",
}


class TraceView(BenchmarkView):
    """A traced step's parts and heaviest layers, and the files that were written."""

    tabulates_layers = True
    sample = "per step under torch.profiler"

    def remarks(self) -> list[str]:
        return ["These times include the overhead of torch.profiler."]

    def opening(self) -> str:
        return super().opening() + layers.slowest_part(self.benchmark)

    def blocks(self) -> list[Block]:
        benchmark = self.benchmark
        metrics, rows = benchmark.metrics, []
        if not benchmark.series:
            return [Paragraph("The ranges were emitted for Nsight.", detail=True)]
        step, *parts = benchmark.series
        write = step.writer(whole := mean_of(step))
        extent = span(min(step.samples), max(step.samples), write)
        rows.append(["step", write(whole), f"traced; mean of {len(step.samples)}, from {extent}"])
        for part in parts:
            mean = mean_of(part)
            share = f"{mean / whole:.1%}"
            if part.phase == "data" and benchmark.settings.get("workers"):
                share = "in these steps only; the workers had prefetched"
            rows.append(
                [
                    _STEP_PARTS.get(part.phase) or self.workload.label_of(part.phase),
                    write(mean),
                    share,
                ]
            )
        steady: list[Block] = []
        if steps := metrics.get("untraced_steps"):
            line = training.waiting_in_words(metrics["data_share"])
            line += f" This was measured on {steps} more steps."
            steady.append(Paragraph(line, detail=True))
        peaks = metrics.get("peak_bytes"), metrics.get("peak_device_bytes")
        for label, peak in zip(("peak memory", "on the device"), peaks, strict=True):
            if peak:
                rows.append([label, size(peak), "above the level at the start of recording"])
        top = (
            benchmark.layers[1 : 1 + layers.HEAVIEST_SHOWN]
            if "view" not in metrics
            else benchmark.layers
        )
        columns = layers.time_columns(benchmark.layers, with_self=False)
        columns.append(("allocated", layers.amount("allocated_bytes", size)))
        hint = "Open the trace at ui.perfetto.dev, or point TensorBoard at its folder:"
        files = [Paragraph(line, detail=True, wraps=False) for line in [hint, *metrics["traces"]]]
        return [
            Table([], rows, [1]),
            *steady,
            *self.of_the_workload().context(),
            *layers.layer_table(top, columns),
            *self.inputs(),
            Section(files),
            *findings.section(benchmark),
        ]
