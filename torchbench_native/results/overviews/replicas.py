"""Replicas, beside one copy alone."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchbench_native.results.answer import Statement
from torchbench_native.results.cases import Replication
from torchbench_native.results.overviews.table import NOTE, Overview
from torchbench_native.results.text import counted, figure

if TYPE_CHECKING:
    from torchbench_native.results.model import Benchmark


def of_replicas(benchmark: Benchmark, found: Replication) -> Overview:
    def row(name: str, samples: Sequence[float], rate: float, **more: object) -> dict[str, Any]:
        tail = statistics.quantiles(samples, n=10, method="inclusive")[-1] if samples[99:] else None
        figures = {"median": statistics.median(samples), "p90": tail, "calls/s": rate}
        return {"replica": name, "cores": None, "device": None, **figures, NOTE: None} | more

    rows = [
        row(
            str(index),
            run.samples,
            each.calls_per_second,
            cores=f"{each.cores[0]} to {each.cores[-1]}"
            if each.cores[4:]
            else ",".join(map(str, each.cores)),
            device=None if each.device == "cpu" else each.device,
            note=each.straggles_by and f"A straggler: {each.straggles_by:.2f}x the others' time.",
        )
        for index, (each, run) in enumerate(
            zip(found.replicas, benchmark.series[0].runs, strict=True)
        )
    ]
    if alone := benchmark.phase("forward_alone"):
        rows.append(row("one alone", alone.samples, found.alone_calls_per_second))
    count, batch = len(found.replicas), benchmark.settings.get("batch_size") or 1
    bounds = (
        "95%: {:.2f} to {:.2f}".format(*found.scaling_interval)
        if found.scaling_interval
        else "too few rounds for an interval"
    )
    items = f"{figure(found.calls_per_second * batch)} items/s, if {batch} is the batch"
    statements = [
        Statement(
            "Total throughput", f"{figure(found.calls_per_second)} calls/s", items * (batch > 1)
        ),
        Statement("Scaling", f"{found.scaling:.2f}x one copy", f"{bounds}; the ideal is {count}"),
    ]
    threads = counted(benchmark.settings.get("threads", 1), "thread")
    title = f"{benchmark.name}, {counted(count, 'replica')} of {threads}"
    none = not any(each.straggles_by for each in found.replicas) and count > 1
    return Overview(title, statements, rows, ["No replica is clearly behind the others."] * none)
