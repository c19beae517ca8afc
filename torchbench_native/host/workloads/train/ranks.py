"""DistributedDataParallel, in the process group of torchrun's ranks."""

import atexit
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from torchbench_native.errors import UsageError


def _leave_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def among_ranks(network: Any, device: torch.device, may_skip_weights: bool) -> Any:
    """Wraps the network in DistributedDataParallel, starting the process group if needed.

    A group that we start is kept until the process ends, because it cannot be started twice.
    """
    if not dist.is_initialized():
        dist.init_process_group(dist.get_default_backend_for_device(device))
        atexit.register(_leave_group)
    anywhere = torch.tensor(int(may_skip_weights), device=device)
    dist.all_reduce(anywhere, dist.ReduceOp.MAX)  # ranks that disagreed on this would hang
    return DistributedDataParallel(network, find_unused_parameters=bool(anywhere))


def check_can_run_alone(network: torch.nn.Module, name: str) -> None:
    """Rejects a network that communicates, because rank 0's solo steps would then hang."""
    for module in network.modules():
        kind = type(module).__name__
        is_sharded = kind.startswith(("FSDP", "FullyShardedDataParallel"))
        if is_sharded or isinstance(module, DistributedDataParallel | torch.nn.SyncBatchNorm):
            cause = f"{name} contains a {kind}, so it cannot take a step on one rank alone."
            raise UsageError(cause, "Give the plain model, which is then wrapped in DDP.")


def as_on_rank_0(count: int) -> int:
    box = [count]
    dist.broadcast_object_list(box, src=0)
    return box[0]
