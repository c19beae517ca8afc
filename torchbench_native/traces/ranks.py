"""Compares the ranks of one job. A collective lasts until the slowest rank has joined it."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from torchbench_native.results.details.trace import Cause
from torchbench_native.results.model import Benchmark

Collectives = Mapping[str, Sequence[int]]


def add_waits(ranks: Sequence[Benchmark], collectives: Sequence[Collectives]) -> None:
    """Splits each rank's collectives into the transfer, which is the shortest time, and waiting."""
    transfers = {}
    for name in {name for own in collectives for name in own}:
        members = [own[name] for own in collectives if name in own]
        if members[1:] and len(set(map(len, members))) == 1:
            transfers[name] = sum(map(min, zip(*members, strict=True)))
    if not transfers:
        return
    for rank, own in zip(ranks, collectives, strict=True):
        steps, shared = len(rank.series[0].samples), transfers.keys() & own
        transfer, whole = (sum(transfers[e] for e in shared), sum(sum(own[e]) for e in shared))
        rank.metrics["transfer_ns"] = transfer / steps
        rank.metrics["collective_wait_ns"] = (whole - transfer) / steps
    last, *others = sorted(ranks, key=lambda each: each.metrics["collective_wait_ns"])
    held_up = (
        fmean(e.metrics["collective_wait_ns"] for e in others) - last.metrics["collective_wait_ns"]
    )
    assert last.trace is not None
    last.trace.causes.append(Cause("straggler", held_up, len(others)))
