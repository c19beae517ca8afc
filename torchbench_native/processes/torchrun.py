"""Ranks under torchrun. Its store hands out the cases, and gloo detects a rank that has died.

The backend is always gloo: little data is exchanged, and NCCL would use memory on the devices that
are being measured.
"""

import contextlib
import datetime
import itertools
import os
import pickle
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchbench_native.errors import ModelError
from torchbench_native.models.diagnosis import gist
from torchbench_native.processes.ranks import Ranks, Value

dist: Any = torch.distributed  # its stubs leave out most of what is used here
_PART_BYTES = 1 << 22  # the store takes 8 MB at most
_GLANCE_SECONDS = 0.05
# For the other ranks' last cases, each of which has its own --timeout.
_LONGEST_WAIT = datetime.timedelta(days=7)
_suites = itertools.count()


@contextlib.contextmanager
def _explaining_a_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = f"Another rank died or cannot be reached ({gist(error, 120)})."
        advice = "The finished cases are saved. Run it again with --resume."
        raise ModelError(cause, advice) from error


class TorchrunRanks(Ranks):
    """One rank's view of the group."""

    @_explaining_a_loss()
    def __init__(self) -> None:
        store, self.rank, self.size = next(dist.rendezvous("env://"))
        # The store outlives a restart of the ranks.
        attempt = f"{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_suites)}"
        self._store = dist.PrefixStore(f"torchbench/{attempt}", store)
        # This is a private group, because the default group is the caller's to create.
        self._group = dist.ProcessGroupGloo(self._store, self.rank, self.size, _LONGEST_WAIT)
        self._gatherings, self._sent = itertools.count(), itertools.count()
        self._read = [0] * self.size

    def _put(self, key: str, content: bytes) -> None:
        packed = zlib.compress(content, 1)
        starts = range(0, len(packed), _PART_BYTES)
        for index, start in enumerate(starts):
            self._store.set(f"{key}/{index}", packed[start : start + _PART_BYTES])
        self._store.set(key, str(len(starts)))

    def _get(self, key: str) -> bytes:
        count = int(self._store.get(key))
        return zlib.decompress(b"".join(self._store.get(f"{key}/{i}") for i in range(count)))

    @_explaining_a_loss()
    def gather(self, value: Value, meanwhile: Callable[[], None] = lambda: None) -> list[Value]:
        name = f"gathering/{next(self._gatherings)}"
        self._put(f"{name}/{self.rank}", pickle.dumps(value))
        barrier = self._group.barrier()
        while not barrier.is_completed():  # wait() cannot be interrupted by signals
            meanwhile()
            time.sleep(_GLANCE_SECONDS)
        meanwhile()
        barrier.wait()
        return [pickle.loads(self._get(f"{name}/{rank}")) for rank in range(self.size)]

    @_explaining_a_loss()
    def draw(self, counter: str) -> int:
        return int(self._store.add(f"counter/{counter}", 1)) - 1

    @_explaining_a_loss()
    def send(self, message: bytes) -> None:
        self._put(f"message/{self.rank}/{next(self._sent)}", message)

    def received(self) -> Iterator[bytes]:
        """Yields the messages that other ranks have sent. Only rank 0 receives any."""
        if self.rank:
            return
        with _explaining_a_loss():
            for rank in range(1, self.size):
                while self._store.check([key := f"message/{rank}/{self._read[rank]}"]):
                    self._read[rank] += 1
                    yield self._get(key)

    def accelerators(self) -> list[tuple[str, str | None]]:
        if (accelerator := torch.accelerator.current_accelerator(check_available=True)) is None:
            return []
        indices = range(torch.accelerator.device_count())
        if accelerator.type != "cuda":
            return [(f"{accelerator.type}:{index}", None) for index in indices]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        selectors = visible.split(",") if visible else list(map(str, indices))
        # UUIDs are used because, under Slurm, every rank may number its own device 0.
        return [(str(torch.cuda.get_device_properties(i).uuid), selectors[i]) for i in indices]
