"""One sample is a request, from its scheduled arrival to the end of the call that serves it."""

import math
import mmap
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torchbench_native import protocol
from torchbench_native._native import core
from torchbench_native.host import meters
from torchbench_native.host.inputs import data_feed, feeding
from torchbench_native.host.instance import Instance
from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.workloads.forward import Forward
from torchbench_native.host.workloads.interface import Implementation
from torchbench_native.models import state, trees
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted

_WARM_UP_CALLS = 4  # divided among the input shapes, with at least one call each
_MOST_EXAMPLES, _MOST_BATCHES, _MOST_BYTES = 256, 8, 1 << 28


@dataclass
class _Batch:
    """A call with its arguments already set, so that nothing is built while a request waits."""

    call: core.Call
    original: Arguments


class Requests(Implementation):
    """Serves requests from a queue. Its plain samples, used for warm-up, are forward passes."""

    def __init__(self, model: OpenedModel) -> None:
        super().__init__(model)
        self._forward = Forward(model)
        self.is_native = self._forward.is_native
        self._batches: list[list[_Batch]] = []  # for each batch size, the batches to cycle through
        self._writes = False  # the model writes to its inputs

    def step(self) -> Callable[..., Any]:
        return self._forward.step()

    def new_call(self) -> core.Call:
        return self._forward.new_call()

    def _examples_in(self, rows: int, most: int, most_bytes: float) -> list[Arguments]:
        """Returns batches of examples that span the lengths, up to the longest, in random order."""
        data, spec = self.model.spec.examples(), self.model.spec.changed(batch_size=rows)
        places = sorted(range(len(data.items)), key=data.length_of)
        count = min(len(places), most * rows)
        places = [places[(index + 1) * len(places) // count - 1] for index in range(count)]
        random.Random(spec.work.seed).shuffle(places)
        make, turns, held = data_feed.batch_maker(spec, self.model.runnable), [], 0
        for start in range(0, count, rows):
            tensors = trees.distinct_tensors(
                make([places[(start + i) % count] for i in range(rows)])
            )
            turns.append(self.model.feed.like_its_own(tensors))
            if (held := held + sum(each.nbytes for each in tensors)) > most_bytes:
                break
        return turns

    def _turns_of(self, size: int, max_batch: int) -> list[Arguments]:
        if self.model.spec.work.data is not None:
            rows, most = (
                size * (self.model.spec.work.batch_size or 1),
                _MOST_BATCHES if size > 1 else _MOST_EXAMPLES,
            )
            return self._examples_in(rows, most, _MOST_BYTES / (1 if size == 1 else max_batch))
        if size == 1:
            return self.model.feed.turns
        first = next(iter(trees.tensors(self.model.feed.turns[0])), None)
        rows = size * (len(first) if first is not None and first.dim() else 1)
        return feeding.choose_feed(
            self.model.spec.changed(batch_size=rows), self.model.runnable
        ).turns

    def _renew(self, batch: _Batch) -> Arguments:
        self.model.inputs.call = batch.call
        return self.model.inputs.feed_copy_of(batch.original)

    def _call(self, batch: _Batch) -> int:
        """Makes one call outside any trial, and returns its time in nanoseconds."""
        fed, began = self._renew(batch), time.monotonic_ns()
        with self.conditions():
            batch.call.run(1)
        if self.model.accelerator is not None:
            self.model.accelerator.synchronize()
        took = time.monotonic_ns() - began
        self.model.state.restore(look_again=True)
        pairs = zip(trees.tensors(fed), trees.tensors(batch.original), strict=False)
        self._writes |= any(map(trees.has_mutable_parts, [*fed.args, *fed.kwargs.values()]))
        self._writes |= state.TensorWatch(pairs).changed(thorough=True)
        return took

    def _warm_up(self, batches: list[_Batch]) -> float:
        """Warms up each input shape, and returns the mean time of a call."""
        by_shape = {str(each.original): each for each in batches}
        calls = math.ceil(_WARM_UP_CALLS / len(by_shape))
        times = {
            shape: min(self._call(each) for _ in range(calls)) for shape, each in by_shape.items()
        }
        for each in batches:
            self._renew(each)
        return fmean(times[str(each.original)] for each in batches)

    def _prepare(self, max_batch: int) -> list[float]:
        self.model.state.restore(look_again=True)
        self._batches = [
            [_Batch(self.new_call(), turn) for turn in self._turns_of(size, max_batch)]
            for size in range(1, max_batch + 1)
        ]
        if self.model.spec.work.data is not None:
            message = f"The requests cycle through {counted(len(self._batches[0]), 'example')} of "
            message += f"{self.model.spec.examples().name}."
            self.model.notices = [each for each in self.model.notices if each.code != "data_inputs"]
            self.model.notices.append(Notice("data_inputs", message))
        return [self._warm_up(batches) for batches in self._batches]

    def _put_back(self, size: int, turn: int) -> None:
        if self._writes:
            self._renew(self._batches[size - 1][turn])
        if self.model.restores_state:
            self.model.state.restore()

    def _serve(self, request: protocol.Serve) -> protocol.Usage:
        calls = [[each.call for each in batches] for batches in self._batches]
        after = self._put_back if self._writes or self.model.restores_state else None
        limits = request.max_wait_ns, request.overload_ns, request.bound_ns, request.most_misses
        with (
            open(request.queue, "r+b") as file,
            mmap.mmap(file.fileno(), 0) as queue,
            self.conditions(),
            meters.metered(count_events=False) as usage,
        ):
            timer = self.model.accelerator.timer if self.model.accelerator else None
            core.serve(calls, queue, request.start_ns, *limits, after, timer)
        return usage

    def answer(self, request: protocol.Request[Any], calls: Instance) -> object:
        match request:
            case protocol.PrepareBatches():
                return self._prepare(request.max_batch)
            case protocol.Serve():
                return self._serve(request)
        return super().answer(request, calls)
