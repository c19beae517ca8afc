"""Notices that point at what a load measurement found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchbench_native.models.spec import ModelSpec
from torchbench_native.results.model import Benchmark
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted, duration, size

_SLOW_ENOUGH_TO_MATTER_NS = 10e6
_FAULT_SWING = 1000
_QUICKER = {
    "torchscript": "This loader compiles source; a frozen module or a lite file has less.",
    "lite": "A flatbuffer file has less to parse, though its first forward then reads the weights.",
    "export": "This loader rebuilds the graph in Python; an AOTInductor package does not.",
    "state_dict": "Try --mmap, or safetensors.",
}


def lazy(spec: ModelSpec, detail: str, advice: str) -> Notice:
    message = f"{spec.name} is mapped: its weights are read when they are first used. {detail}"
    return Notice("lazy_load", message.strip(), advice)


def _leak(benchmark: Benchmark) -> list[Notice]:
    leak, processes = benchmark.metrics["leak_bytes_per_load"], len(benchmark.series[0].runs)
    if not leak and processes <= 1:
        return []
    message = f"Each load leaks about {size(leak)}." if leak else "Memory grew with the loads."
    if processes > 1:
        message += f" The worker was replaced {counted(processes - 1, 'time')} to free it."
    return [Notice("leak", message, "A service that reloads this model will grow in the same way.")]


def _allocator(faults: Sequence[Sequence[int]], state: dict[str, Any]) -> list[Notice]:
    later = [count for process in faults for count in process[1:]]
    if state["mode"] != "default" or not later or max(later) - 2 * min(later) < _FAULT_SWING:
        return []
    return [
        Notice(
            "allocator_state",
            f"Later loads took from {min(later):,} to {max(later):,} page faults, as malloc "
            "kept memory or gave it back.",
            "For steady figures use --allocator trim (like a first load) or keep (the best case).",
        )
    ]


def about_warm_loads(benchmark: Benchmark, spec: ModelSpec) -> list[Notice]:
    metrics, summary = benchmark.metrics, benchmark.series[0].summary
    if summary is None:
        return []
    notices = _leak(benchmark)
    notices += _allocator(metrics["page_faults"], benchmark.settings["allocator"])
    limit, read = metrics.get("read_limit_ns"), metrics.get("bytes_read") or 0
    if spec.mapped and limit and read < benchmark.model["size_bytes"] / 2:
        detail = f"Reading them takes {duration(limit)} or more."
        notices.append(lazy(spec, detail, "Use --cold for the time to a first answer."))
    share = metrics.get("reading_share")
    if share is not None and share < 0.5 and summary.p50 > _SLOW_ENOUGH_TO_MATTER_NS:
        advice = _QUICKER.get(spec.format, "A faster disk would not help much.")
        advice += "" if spec.format == "state_dict" else " `formats` tries them all."
        notices.append(Notice("not_io", f"{1 - share:.0%} of this load is not I/O.", advice))
    return notices


def about_eviction(spec: ModelSpec, still_cached: Sequence[float | None]) -> list[Notice]:
    if spec.file is None or not still_cached:
        return []
    if None in still_cached:
        message = f"The kernel would not say whether {spec.file.name} left the page cache."
        return [Notice("eviction_unverified", message, "Use a copy of the file that you own.")]
    worst = max(share or 0 for share in still_cached)
    if worst <= 0.01:
        return []
    return [
        Notice(
            "not_evicted",
            f"{worst:.0%} of {spec.file.name} stayed in the page cache, so the load is not cold.",
            "Put it on a disk, not on tmpfs, and stop any process that has it mapped.",
        )
    ]
