"""One sample is a request, from its scheduled arrival to the end of the call that serves it."""

import mmap
import time
from dataclasses import dataclass
from typing import Any

from torchbench_native import protocol
from torchbench_native._native import core
from torchbench_native.host import feeding, meters
from torchbench_native.host.workloads.forward import Forward
from torchbench_native.models import state, trees
from torchbench_native.models.input_values import Arguments
from torchbench_native.stats.order import median

_WARM_UP_CALLS, _TIMED_CALLS = 2, 2  # TorchScript optimises for a shape in its second


@dataclass
class _Batch:
    """A call that has its arguments already, so that nothing is made while a request waits."""

    call: core.Call
    original: Arguments
    is_written_to: bool = False


class Requests(Forward):
    """Its plain samples, which warm it up, are Forward's."""

    _batches: list[list[_Batch]]  # for each size, those that take turns

    def _turns_of(self, size: int) -> list[Arguments]:
        turns = self.feed.turns
        if size > 1:
            rows = size * (self.settings["batch_size"] or 1)
            turns = feeding.choose_feed(self.spec.changed(batch_size=rows), self.model).turns
        return turns if len(set(map(str, turns))) > 1 else turns[:1]

    def _renew(self, batch: _Batch) -> Arguments:
        fed: Arguments = trees.private_copy(batch.original)
        self.call = batch.call
        self.hand_over(fed)
        return fed

    def _time(self, batch: _Batch) -> float:
        took = []
        for _ in range(_WARM_UP_CALLS + _TIMED_CALLS):
            fed, began = self._renew(batch), time.monotonic_ns()
            with self.conditions():
                batch.call.run(1)
            self._wait_for_device()
            took.append(time.monotonic_ns() - began)
            self.state.restore(look_again=True)
        pairs = zip(trees.tensors(fed), trees.tensors(batch.original), strict=False)
        has_containers = any(map(trees.has_mutable_parts, [*fed.args, *fed.kwargs.values()]))
        batch.is_written_to = has_containers or state.TensorWatch(pairs).changed(thorough=True)
        self._renew(batch)
        return min(took[_WARM_UP_CALLS:])

    def _wait_for_device(self) -> None:
        if self._device is not None:
            self._device.synchronize()

    def _prepare(self, max_batch: int) -> list[float]:
        self.state.restore(look_again=True)
        sizes = range(1, max_batch + 1)
        self._batches = [
            [_Batch(self.new_call(), turn) for turn in self._turns_of(size)] for size in sizes
        ]
        return [median([self._time(each) for each in batches]) for batches in self._batches]

    def _put_back(self, size: int, turn: int) -> None:
        if (batch := self._batches[size - 1][turn]).is_written_to:
            self._renew(batch)
        if self._restores_state:
            self.state.restore()

    def _serve(self, request: protocol.Serve) -> protocol.Usage:
        calls = [[each.call for each in batches] for batches in self._batches]
        writes = any(each.is_written_to for batches in self._batches for each in batches)
        after = self._put_back if writes or self._restores_state else None
        limits = request.max_wait_ns, request.overload_ns, request.bound_ns, request.most_misses
        with (
            open(request.queue, "r+b") as file,
            mmap.mmap(file.fileno(), 0) as queue,
            self.conditions(),
            meters.metered(count_events=False) as usage,
        ):
            timer = self._device.timer if self._device else None
            core.serve(calls, queue, request.start_ns, *limits, after, timer)
        return usage

    def answer(self, request: protocol.Request[Any]) -> object:
        match request:
            case protocol.PrepareBatches():
                return self._prepare(request.max_batch)
            case protocol.Serve():
                return self._serve(request)
        return super().answer(request)
