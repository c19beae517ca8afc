"""Divides a host's cores and devices, so that no two measurements use the same one."""

import contextlib
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted

Thing = TypeVar("Thing", bound=Hashable)


def share_out(allowed: Sequence[Sequence[Thing]]) -> list[list[Thing]]:
    """Divides resources equally among the processes that are allowed to use them.

    Each process gets a contiguous run, which keeps a socket together. Leftovers go to processes
    that have none, and otherwise stay idle.
    """
    groups: dict[tuple[int, ...], list[Thing]] = {}
    sets = [set(things) for things in allowed]
    for thing in dict.fromkeys(thing for things in allowed for thing in things):
        groups.setdefault(tuple(i for i, own in enumerate(sets) if thing in own), []).append(thing)
    shares: list[list[Thing]] = [[] for _ in allowed]
    for takers, things in sorted(groups.items(), key=lambda group: len(group[0])):
        each = len(things) // len(takers)
        spare = things[each * len(takers) :]
        for place, taker in enumerate(takers):
            shares[taker] += things[place * each : (place + 1) * each]
            if spare and not shares[taker]:
                shares[taker].append(spare.pop(0))
    return shares


def share_cores(
    allowed: Sequence[Mapping[int, str]], who: str
) -> tuple[list[list[int]], list[Notice]]:
    """Divides a host's cores. `allowed` holds physical_cores() for each replica or rank."""
    whole = share_out([list(dict.fromkeys(cores.values())) for cores in allowed])
    if all(whole):
        pairs = zip(allowed, whole, strict=True)
        return [[cpu for cpu in cores if cores[cpu] in own] for cores, own in pairs], []
    threads = share_out([list(cores) for cores in allowed])
    if not all(threads):
        count = len({cpu for cores in allowed for cpu in cores})
        raise UsageError(
            f"{counted(len(allowed), who)} cannot each have their own core, with only "
            f"{counted(count, 'core')} available.",
            f"Start at most {count} on this host.",
        )
    message = f"There are too few physical cores, so {who}s share them as hyperthreads."
    return threads, [Notice("shared_cores", message, "They slow each other down. Start fewer.")]


def for_replicas(count: int, threads: int | None) -> tuple[list[list[int]], int, list[Notice]]:
    """Returns each replica's cores, the thread count (one per physical core), and notices."""
    physical = system.physical_cores()
    cores, notices = share_cores([physical] * count, "replica")
    if (threads or 1) > (fewest := min(map(len, cores))):
        cause = f"Each replica has {counted(fewest, 'core')}, too few for {threads} threads."
        raise UsageError(cause, "Lower --threads or --replicas.")
    return cores, threads or min(len({physical[cpu] for cpu in own}) for own in cores), notices


@contextlib.contextmanager
def pinned(cores: Collection[int]) -> Iterator[None]:
    """Context manager that pins this thread, and the threads and processes that it starts."""
    before = system.usable_cpus()
    system.pin(cores)
    try:
        yield
    finally:
        system.pin(before)
