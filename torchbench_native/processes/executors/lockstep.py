"""Training steps on all of torchrun's ranks at once. Rank 0 decides, and the others follow."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, cast

import torch
import torch.distributed as dist

from torchbench_native._native.sample_buffer import BUFFER_BYTES
from torchbench_native.errors import BenchmarkError, ModelError
from torchbench_native.host.host import Host
from torchbench_native.models.diagnosis import gist
from torchbench_native.processes.executors.interface import Executor, Outcome
from torchbench_native.processes.failures import as_our_error
from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import Message, Open, OpenAmongRanks, Record, Reply, Request
from torchbench_native.spec import ModelSpec


def _on_own_device(spec: ModelSpec) -> ModelSpec:
    """Gives a device without an index the index that torchrun assigned to this rank."""
    kind = torch.accelerator.current_accelerator(check_available=True)
    if kind is None or spec.runtime_options.device != kind.type:
        return spec
    return spec.changed(device=f"{kind.type}:{os.environ.get('LOCAL_RANK', 0)}")


class Lockstep(Executor):
    """An executor that every rank creates, to open the model in its own process.

    Its three samplers take steps in DDP, on all ranks without DDP, and on the first rank alone.
    """

    new_processes = new_instances = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__([spec] * 3)
        self._name, buffer = spec.name, bytearray(BUFFER_BYTES)
        self._host = Host(buffer, callers=spec.live_part is not None)
        with contextlib.ExitStack() as undo:
            undo.callback(self._host.close)
            alone = Sampler(self._here, buffer, self._here(Open(_on_own_device(spec))))
            together, apart = (
                Sampler(self._everywhere, buffer, alone.ask(OpenAmongRanks(each)))
                for each in (True, False)
            )
            self._samplers = [together, apart, alone]
            # This group always uses gloo, whose ranks sleep while they wait, and use no device
            # resources.
            self._group = dist.new_group(backend="gloo")
            undo.callback(dist.destroy_process_group, self._group)
            self.push(undo.pop_all())
        self.ranks = dist.get_world_size()

    def replicate(self) -> contextlib.AbstractContextManager[list[Sampler]]:
        return contextlib.nullcontext(self._samplers)

    def _here(self, request: Request[Reply], handle: int | None = None) -> Reply:
        try:
            return self._host.ask(request, handle)
        except BenchmarkError:
            raise
        except Exception as error:
            raise as_our_error(self._name, error) from error

    def _from_leader(self, value: Any = None) -> Any:
        box = [value]
        try:
            dist.broadcast_object_list(box, src=0, group=self._group)
        except RuntimeError as error:
            cause = f"Another rank died or cannot be reached ({gist(error, 120)})."
            raise ModelError(cause, "See that rank's own error for the cause.") from error
        return box[0]

    def _everywhere(self, request: Request[Reply], handle: int | None = None) -> Reply:
        if isinstance(request, Record):  # with a time budget, ranks would stop at different counts
            request.budget_ns = None
            self._from_leader(Message(request, self._name, handle))
        return self._here(request, handle)

    def lead(self, measure: Callable[[], Outcome]) -> Outcome:
        if dist.get_rank() == 0:
            self._from_leader(outcome := measure())
            return outcome
        while isinstance(message := self._from_leader(), Message):
            self._here(message.request, message.handle)
        return cast(Outcome, message)
