"""Compares the ranks of one job. A collective lasts until the slowest rank has joined it."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from torchbench_native.results.details.trace import Cause
from torchbench_native.results.model import Benchmark

Collectives = Mapping[str, Sequence[int]]


def add_waits(ranks: Sequence[Benchmark], collectives: Sequence[Collectives]) -> None:
    """Splits each rank's collectives into the transfer, which is the shortest time, and waiting."""
    shared = [
        name for name in collectives[0] if len({len(e.get(name, ())) for e in collectives}) == 1
    ]
    if len(ranks) < 2 or not shared:
        return
    calls = (call for name in shared for call in zip(*(e[name] for e in collectives), strict=True))
    transfer = sum(map(min, calls))
    for rank, own in zip(ranks, collectives, strict=True):
        steps, whole = len(rank.series[0].samples), sum(sum(own[name]) for name in shared)
        rank.metrics["transfer_ns"] = transfer / steps
        rank.metrics["collective_wait_ns"] = (whole - transfer) / steps
    last, *others = sorted(ranks, key=lambda each: each.metrics["collective_wait_ns"])
    held_up = (
        fmean(e.metrics["collective_wait_ns"] for e in others) - last.metrics["collective_wait_ns"]
    )
    assert last.trace is not None
    last.trace.causes.append(Cause("straggler", held_up, len(others)))
