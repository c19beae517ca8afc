"""Which cores and device each rank times on, and which cases need a host to themselves."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchbench_native.measure import placement
from torchbench_native.measure.suites.tasks import Group
from torchbench_native.measure.suites.team import Team
from torchbench_native.results.cases import Case
from torchbench_native.results.notices import Notice


@dataclass(frozen=True)
class Offer:
    """What one rank may use."""

    host: str
    kernel: str  # containers have names of their own, and yet share their host's cores
    cores: Mapping[int, str]
    accelerators: Sequence[tuple[str, str | None]] = ()


@dataclass
class Seat:
    cores: list[int]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass
class Seating:
    offers: Sequence[Offer]
    shared: dict[int, Seat]  # by rank, while all work at once
    alone: dict[int, Seat]  # for one rank of each host, while its other ranks wait
    notices: list[Notice]

    def _fits_beside_others(self, case: Case) -> bool:
        if (case.threads or 1) > min(len(seat.cores) for seat in self.shared.values()):
            return False
        if case.device == "cpu" or not any(offer.accelerators for offer in self.offers):
            return True
        # Without a device named, a model may still go to the one that it was saved on.
        own_devices = all(seat.variables for seat in self.shared.values())
        return own_devices and case.device in (None, "cuda")

    def needs_a_host(self, group: Group) -> bool:
        crowded = len(self.alone) < len(self.shared)
        return crowded and not all(self._fits_beside_others(task.case) for task in group.tasks)


def offer(team: Team) -> Offer:
    kernel = host = socket.gethostname()
    with contextlib.suppress(OSError):
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text()
    return Offer(host, kernel, placement.physical_cores(), team.accelerators())


def seat(offers: Sequence[Offer]) -> Seating:
    seating = Seating(offers, {}, {}, [])
    for kernel in dict.fromkeys(each.kernel for each in offers):
        here = {rank: each for rank, each in enumerate(offers) if each.kernel == kernel}
        cores, notices = placement.share_cores([each.cores for each in here.values()], "rank")
        devices = placement.share_out([list(dict(each.accelerators)) for each in here.values()])
        for (rank, each), own_cores, own_devices in zip(here.items(), cores, devices, strict=True):
            selectors = [dict(each.accelerators)[name] for name in own_devices]
            chosen = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, selectors))}
            seating.shared[rank] = Seat(own_cores, chosen if selectors and all(selectors) else {})
        seating.alone[min(here)] = Seat(sorted({c for each in here.values() for c in each.cores}))
        seating.notices += notices
    return seating
