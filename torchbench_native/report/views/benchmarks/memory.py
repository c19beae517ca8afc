"""The view of `memory`, and the rows of peak memory that other views share."""

from collections.abc import Iterator, Mapping
from typing import Any

from torchbench_native.report.document import Block, Section, Statement, Table, details
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.charts import parts as part_charts
from torchbench_native.results.metrics import METRICS, RealRun
from torchbench_native.results.model import Benchmark
from torchbench_native.text import size

_PARTS = ("weights", "gradients", "optimizer_state", "cache", "activations", "temporaries")
_NOTABLE_SHARE = 0.01


def peak_rows(benchmark: Benchmark, remark: str = "") -> list[list[str]]:
    if not (parts := benchmark.metrics.get("memory_parts")) or not (whole := sum(parts.values())):
        return []
    if not parts["weights"]:
        remark = "excluding weights, which a function does not expose"
    rows = [["peak memory", size(whole), remark]]
    most = benchmark.metrics.get("memory_parts_at_most", parts)
    for name in (each for each in _PARTS if most.get(each)):
        label, share = (
            {"optimizer_state": "optimiser state", "cache": "KV cache"}.get(name, name),
            f"{parts[name] / whole:.0%}",
        )
        if not parts[name] or most[name] - parts[name] > _NOTABLE_SHARE * whole:
            share += f"; {size(most[name])} at another point"
        rows.append([f"  {label}", size(parts[name]), share])
    return rows


def _process_rows(benchmark: Benchmark) -> list[list[str]]:
    if not (parts := benchmark.metrics.get("overhead_parts")):
        return []
    on_cpu = benchmark.settings.get("device") == "cpu"
    labels = {"libraries": "libraries" if on_cpu else "context", "untouched": "untouched pages"}
    whole, remark = size(benchmark.metrics["process_bytes"]), "the tensors above, plus:"
    if benchmark.metrics["memory_method"] != "measured":
        remark = f"estimated as {remark}"
    rows = [["whole process" if on_cpu else "on the device", whole, remark]]
    return rows + [[f"  {labels.get(k, k)}", size(v), ""] for k, v in parts.items() if v]


def work_in_words(benchmark: Benchmark) -> str:
    """What was run, with the sizes that decide its time and its memory."""
    settings = benchmark.settings
    words = [f"inputs: {settings.get('inputs', 'none')}"]
    if "prompt_len" in settings:
        most = "up to " if "data" in settings and "seq_len" not in settings else ""
        words = [
            f"batch size {settings['batch_size']}",
            f"{most}{settings['prompt_len']:,} prompt tokens",
        ]
    elif "inputs" not in settings:
        words = [f"batch size {settings.get('batch_size')}"]
    if "new_tokens" in settings:
        words.append(f"{settings['new_tokens']:,} new tokens")
        words += [f"{settings['cache']} cache"] if "cache" in settings else []
    words += [f"loss: {settings['loss']}"] if "loss" in settings else []
    words += [f"optimiser: {settings['optimizer']}"] if settings.get("optimizer") else []
    if (count := settings.get("accumulate", 1)) > 1:
        words.append(f"{count} batches per step")
    return "; ".join(words)


def _method_in_words(benchmark: Benchmark) -> str:
    work, device = benchmark.descriptor.label, benchmark.settings.get("device")
    batch = benchmark.settings.get("batch_size") if "largest_batch" in benchmark.metrics else None
    where = f"at batch size {batch}" if batch else f"on {device}"
    return f"{benchmark.metrics['memory_method']} for one {work} {where}"


def _limit_in_words(count: int) -> str:
    """The limit, in the unit that it was most likely typed in."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if count >= scale and count % (scale // 4) == 0 and count % 1_000_000:
            return f"{count / scale:g} {unit} ({size(count)})"
    return size(count)


def _largest_row(benchmark: Benchmark, key: str, sizes_run: list[int | None]) -> list[list[str]]:
    metrics: Mapping[str, Any] = benchmark.metrics
    if (found := metrics.get(key)) is None:
        return []
    takes, limit = metrics.get(f"{key}_process_bytes"), _limit_in_words(metrics["limit_bytes"])
    remark = f"uses {size(takes)} of {limit}" if takes else f"within {limit}"
    remark += ", verified" if found in sizes_run else ""
    return [[METRICS[key].label, f"{found:,}" if found else "none", remark]]


def _largest(benchmark: Benchmark) -> list[list[str]]:
    """The largest sizes within the limit. One is verified if a real run of it fitted."""
    limit, runs = benchmark.metrics.get("limit_bytes", 0), benchmark.metrics.get("real_runs", [])
    fitted = [e for e in runs if 0 < e.get("process_bytes", e["peak_bytes"] or 0) <= limit]
    rows = _largest_row(benchmark, "largest_batch", [each["batch_size"] for each in fitted])
    return rows + _largest_row(benchmark, "largest_length", [each["seq_len"] for each in fitted])


def _about_the_search(benchmark: Benchmark) -> list[str]:
    if (length := benchmark.metrics.get("largest_length")) is None:
        return []
    line = "The largest batch size is for the given sequence length, and the largest length for "
    line += f"batch size {benchmark.settings.get('batch_size')}."
    if length == benchmark.metrics.get("longest_length"):
        line += " That length is the model's maximum context length."
    return [line]


def _run_row(run: RealRun) -> list[str]:
    sizes = [f"batch size {run['batch_size']:,}" if run["batch_size"] else "the given inputs"]
    sizes += [f"length {run['seq_len']:,}"] if run["seq_len"] else []
    row, peak = [", ".join(sizes), size(run["predicted_bytes"])], run["peak_bytes"]
    if peak is None:
        return [*row, "out of memory"]
    row += [size(peak), f"{run['predicted_bytes'] / peak - 1:+.1%}"]
    return [*row, size(run["process_bytes"])] if "process_bytes" in run else row


class MemoryView(BenchmarkView):
    """The peak by use, the whole process, and the largest sizes within a limit."""

    title = "Memory"
    has_own_statement = True

    @property
    def is_complete(self) -> bool:
        return "memory_method" in self.benchmark.metrics

    def statement(self) -> Statement:
        benchmark = self.benchmark
        lines = [f"{label}: {value}, {remark}" for label, value, remark in _largest(benchmark)]
        peak = f"{size(benchmark.metrics['peak_bytes'] or 0)} of tensors at the peak"
        if whole := benchmark.metrics.get("process_bytes"):
            lines.append(f"With libraries, workspaces and the allocator: {size(whole)}")
        return Statement(benchmark.name, peak, _method_in_words(benchmark), lines)

    def opening(self) -> str:
        name, metrics = self.benchmark.name, self.benchmark.metrics
        if (batch := metrics.get("largest_batch")) is None:
            return f"{name} holds {size(metrics['peak_bytes'] or 0)} of tensors at its peak."
        fits = f"A batch of up to {batch:,}" if batch else "No batch"
        return f"{fits} of {name} fits in {size(metrics['limit_bytes'])}."

    def blocks(self) -> list[Block]:
        benchmark = self.benchmark
        rows = _largest(benchmark) + peak_rows(benchmark, _method_in_words(benchmark))
        found: list[Block] = [Table([], rows + _process_rows(benchmark), [1])]
        found += details([*_about_the_search(benchmark), work_in_words(benchmark)])
        if runs := benchmark.metrics.get("real_runs"):
            header = ["real run", "predicted", "measured", "error"]
            header += ["whole process"] if any("process_bytes" in each for each in runs) else []
            found.append(Table(header, [*map(_run_row, runs)], [*range(1, len(header))]))
        return found

    def breakdown(self) -> list[Block]:
        return self.blocks()

    def charts(self, label: str) -> Iterator[Section]:
        return part_charts.of_memory(self.benchmark, label)
