"""DistributedDataParallel, in the process group of torchrun's ranks."""

import atexit
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def _leave_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def among_ranks(network: Any, device: torch.device, has_unused_parameters: bool) -> Any:
    """A group that we start stays until the process ends, since it cannot be started twice."""
    if not dist.is_initialized():
        dist.init_process_group(dist.get_default_backend_for_device(device))
        atexit.register(_leave_group)
    return DistributedDataParallel(network, find_unused_parameters=has_unused_parameters)
