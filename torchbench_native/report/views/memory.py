"""Peak memory in its parts, and what `memory` found within a limit."""

from torchbench_native.report.document import Block, Statement, Table, details
from torchbench_native.results.contents import RealRun
from torchbench_native.results.model import Benchmark
from torchbench_native.text import size

_PARTS = ("weights", "gradients", "optimizer_state", "cache", "activations", "temporaries")
_NOTABLE_SHARE = 0.01


def peak_rows(benchmark: Benchmark, remark: str = "") -> list[list[str]]:
    if not (parts := benchmark.metrics.get("memory_parts")) or not (whole := sum(parts.values())):
        return []
    if not parts["weights"]:
        remark = "without weights, which a function does not show"
    rows = [["peak memory", size(whole), remark]]
    most = benchmark.metrics.get("memory_parts_at_most", parts)
    for name in (each for each in _PARTS if most.get(each)):
        label, share = (
            name.replace("optimizer_state", "optimiser state"),
            f"{parts[name] / whole:.0%}",
        )
        if most[name] - parts[name] > _NOTABLE_SHARE * whole:
            share += f"; up to {size(most[name])} at another moment"
        rows.append([f"  {label}", size(parts[name]), share])
    return rows


def _process_rows(benchmark: Benchmark) -> list[list[str]]:
    if not (parts := benchmark.metrics.get("overhead_parts")):
        return []
    on_cpu = benchmark.settings.get("device") == "cpu"
    labels = {"libraries": "libraries" if on_cpu else "context"}
    whole = size(benchmark.metrics["process_bytes"])
    rows = [["whole process" if on_cpu else "on the device", whole, "those tensors, and:"]]
    return rows + [[f"  {labels.get(k, k)}", size(v), ""] for k, v in parts.items() if v]


def work_in_words(benchmark: Benchmark) -> str:
    """What was run, with the sizes that decide its time and its memory."""
    settings = benchmark.settings
    words = [f"inputs: {settings.get('inputs', 'none')}"]
    if "prompt_len" in settings:
        most = "up to " if "data" in settings and "seq_len" not in settings else ""
        words = [
            f"batch {settings['batch_size']}",
            f"{most}{settings['prompt_len']:,} prompt tokens",
        ]
    elif "inputs" not in settings:
        words = [f"batch {settings.get('batch_size')}"]
    if "new_tokens" in settings:
        words.append(f"{settings['new_tokens']:,} new tokens")
        words += [f"{settings['cache']} cache"] if "cache" in settings else []
    words += [f"loss: {settings['loss']}"] if "loss" in settings else []
    words += [f"optimiser: {settings['optimizer']}"] if settings.get("optimizer") else []
    if (count := settings.get("accumulate", 1)) > 1:
        words.append(f"{count} batches a step")
    return "; ".join(words)


def _subject(benchmark: Benchmark) -> str:
    settings = benchmark.settings
    work = "a training step" if "optimizer" in settings else "a forward pass"
    work = "a generation" if "new_tokens" in settings else work
    return f"{benchmark.metrics['memory_method']}, for {work} on {settings.get('device')}"


def _limit_in_words(count: int) -> str:
    """As it was most likely typed."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if count >= scale and count % (scale // 4) == 0 and count % 1_000_000:
            return f"{count / scale:g} {unit} ({size(count)})"
    return size(count)


def _largest(benchmark: Benchmark) -> list[list[str]]:
    metrics, rows = benchmark.metrics, []
    if "limit_bytes" not in metrics:
        return []
    limit, runs = metrics["limit_bytes"], metrics.get("real_runs", [])
    fitted = [
        each for each in runs if 0 < each.get("process_bytes", each["peak_bytes"] or 0) <= limit
    ]
    batches, lengths = [e["batch_size"] for e in fitted], [e["seq_len"] for e in fitted]
    for label, found, takes, tried in (
        (
            "largest batch",
            metrics.get("largest_batch"),
            metrics.get("largest_batch_process_bytes"),
            batches,
        ),
        (
            "largest length",
            metrics.get("largest_length"),
            metrics.get("largest_length_process_bytes"),
            lengths,
        ),
    ):
        if found is not None:
            remark = f"takes {size(takes)} of" if takes else "within"
            remark += f" {_limit_in_words(limit)}" + (", verified" if found in tried else "")
            if "largest_length" in metrics:  # each is found with the other as it was given
                batch = benchmark.settings.get("batch_size")
                remark += (
                    f", at batch {batch}" if label == "largest length" else ", at the given length"
                )
            if label == "largest length" and found == metrics.get("longest_length"):
                remark += "; its most"
            rows.append([label, f"{found:,}" if found else "none", remark])
    return rows


def _run_row(run: RealRun) -> list[str]:
    sizes = [f"batch {run['batch_size']:,}" if run["batch_size"] else "as given"]
    sizes += [f"length {run['seq_len']:,}"] if run["seq_len"] else []
    row, peak = [", ".join(sizes), size(run["predicted_bytes"])], run["peak_bytes"]
    if peak is None:
        return [*row, "ran out"]
    row += [size(peak), f"{run['predicted_bytes'] / peak - 1:+.1%}"]
    return [*row, size(run["process_bytes"])] if "process_bytes" in run else row


def statement(benchmark: Benchmark) -> Statement:
    lines = [f"{label}: {value}, {remark}" for label, value, remark in _largest(benchmark)]
    peak = f"{size(benchmark.metrics['peak_bytes'] or 0)} at the peak"
    if whole := benchmark.metrics.get("process_bytes"):
        lines.append(f"With libraries, workspaces and the allocator: {size(whole)}")
    return Statement(benchmark.name, peak, _subject(benchmark), lines)


def blocks(benchmark: Benchmark) -> list[Block]:
    rows = _largest(benchmark) + peak_rows(benchmark, _subject(benchmark))
    rows += _process_rows(benchmark)
    found = [Table([], rows, [1]), *details([work_in_words(benchmark)])]
    if runs := benchmark.metrics.get("real_runs"):
        header = ["real run", "predicted", "measured", "error"]
        header += ["whole process"] if any("process_bytes" in each for each in runs) else []
        found.append(Table(header, [*map(_run_row, runs)], [*range(1, len(header))]))
    return found
