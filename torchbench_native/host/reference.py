"""One sample is a run of the reference workload, which shows how fast the machine is."""

from torchbench_native._native import core
from torchbench_native.host.instance import Context, Instance
from torchbench_native.protocol import Opened, Record, Usage


class ReferenceWork(Instance):
    """Times the reference workload with the same loop and clock as a model."""

    def __init__(self, context: Context) -> None:
        self._work, self._buffer = core.Reference(), context.buffer

    def opened(self) -> Opened:
        return Opened(fingerprint=self._work.name)

    def record(self, request: Record) -> Usage:
        core.record(self._work, self._buffer, request.count, 1, request.budget_ns)
        return Usage()
