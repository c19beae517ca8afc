"""The overview of replicas, compared with one copy running alone."""

from typing import Any

from msgspec.structs import replace

from torchbench_native.report.document import Statement
from torchbench_native.report.views.overviews.overview import NOTE, Overview
from torchbench_native.report.views.statistics import SummaryRow
from torchbench_native.results.details.cases import Replica
from torchbench_native.results.metrics import COUNT
from torchbench_native.results.model import Result
from torchbench_native.text import counted


def _row(
    name: str, calls: SummaryRow, rate: float, replica: Replica | None = None
) -> dict[str, Any]:
    row: dict[str, Any] = {"replica": name, "cores": None, "device": None}
    row |= {"median": calls.figure("p50"), "p90": calls.figure("p90"), "calls/s": rate, NOTE: None}
    if replica is not None:
        cores, lag = replica.cores, replica.straggles_by
        row["cores"] = f"{cores[0]} to {cores[-1]}" if len(cores) > 4 else ",".join(map(str, cores))
        row["device"] = None if replica.device == "cpu" else replica.device
        row[NOTE] = lag and f"A straggler: it takes {lag:.2f}x as long as the others."
    return row


def of_replicas(result: Result) -> Overview | None:
    benchmark = next(iter(result.benchmarks), None)
    if benchmark is None or (found := benchmark.replication) is None:
        return None
    series = benchmark.series[0]
    rows = [
        _row(
            str(index),
            SummaryRow(benchmark, replace(series, runs=[run])),
            each.calls_per_second,
            each,
        )
        for index, (each, run) in enumerate(zip(found.replicas, series.runs, strict=True))
    ]
    if alone := benchmark.phase("forward_alone"):
        rows.append(_row("one alone", SummaryRow(benchmark, alone), found.alone_calls_per_second))
    count, batch = len(found.replicas), benchmark.settings.get("batch_size") or 1
    rate, bounds = found.calls_per_second, "too few rounds for an interval"
    if found.scaling_interval:
        bounds = "95% CI: {:.2f} to {:.2f}".format(*found.scaling_interval)
    items = f"{COUNT.write(rate * batch)} items/s, at batch size {batch}" if batch > 1 else ""
    statements = [
        Statement("Total throughput", f"{COUNT.write(rate)} calls/s", items),
        Statement(
            "Scaling",
            f"{found.scaling:.2f}x the throughput of one replica",
            f"{bounds}; the ideal is {count}",
        ),
    ]
    threads = counted(benchmark.settings.get("threads", 1), "thread")
    title = f"{benchmark.name}, {counted(count, 'replica')} of {threads}"
    even = count > 1 and not any(each.straggles_by for each in found.replicas)
    remarks = ["No replica is a straggler."] if even else []
    opening = (
        f"The replicas of {benchmark.name} make {COUNT.write(rate)} calls/s in total, which is "
    )
    opening += f"{found.scaling:.2f}x the throughput of one."
    return Overview(title, opening, statements, rows, remarks)
