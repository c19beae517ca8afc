"""Which cores and device each rank times on, and which cases need a host to themselves."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torchbench_native import system
from torchbench_native.processes import placement
from torchbench_native.processes.ranks import Ranks
from torchbench_native.results.details.cases import Case
from torchbench_native.results.notices import Notice
from torchbench_native.workflows.suite.tasks import Group


@dataclass(frozen=True)
class Resources:
    """What one rank may use."""

    host: str
    kernel: str  # identifies the machine: containers have their own host names but share cores
    cores: Mapping[int, str]
    accelerators: Sequence[tuple[str, str | None]] = ()


@dataclass
class Placement:
    """The cores that one rank is pinned to, and the variables that select its device."""

    cores: list[int]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass
class Placements:
    """The placements of all ranks."""

    resources: Sequence[Resources]
    shared: dict[int, Placement]  # by rank, while all work at once
    alone: dict[int, Placement]  # for one rank of each host, while its other ranks wait
    notices: list[Notice]

    def _fits_beside_others(self, case: Case) -> bool:
        if (case.threads or 1) > min(len(place.cores) for place in self.shared.values()):
            return False
        if case.device == "cpu" or not any(each.accelerators for each in self.resources):
            return True
        # Without a device named, a model may still go to the one that it was saved on.
        own_devices = all(place.variables for place in self.shared.values())
        return own_devices and case.device in (None, "cuda")

    def needs_a_host(self, group: Group) -> bool:
        crowded = len(self.alone) < len(self.shared)
        return crowded and not all(self._fits_beside_others(task.case) for task in group.tasks)


def resources_of(ranks: Ranks) -> Resources:
    host, cores = socket.gethostname(), system.physical_cores()
    return Resources(host, system.kernel_id() or host, cores, ranks.accelerators())


def place_ranks(resources: Sequence[Resources]) -> Placements:
    placements = Placements(resources, {}, {}, [])
    for kernel in dict.fromkeys(each.kernel for each in resources):
        here = {rank: each for rank, each in enumerate(resources) if each.kernel == kernel}
        cores, notices = placement.share_cores([each.cores for each in here.values()], "rank")
        devices = placement.share_out([list(dict(each.accelerators)) for each in here.values()])
        for (rank, each), own_cores, own_devices in zip(here.items(), cores, devices, strict=True):
            selectors = [dict(each.accelerators)[name] for name in own_devices]
            place = placements.shared[rank] = Placement(own_cores)
            if selectors and all(selectors):
                place.variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, selectors))
        every_core = {core for each in here.values() for core in each.cores}
        placements.alone[min(here)] = Placement(sorted(every_core))
        placements.notices += notices
    return placements
