"""Logs the operators of one step, each with the user's line that ran it."""

import bisect
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from torchbench_native.models import frames, trees
from torchbench_native.models.torch_private import compile_internals, tensor_internals

_PRODUCTS = ("aten::matmul", "aten::bmm", "aten::baddbmm", "aten::einsum")
_SOFTMAXES = ("aten::softmax", "aten::_softmax")
_MOST_BETWEEN = 10  # operators that scale, mask or drop out, beside an attention's softmax
# These make the host wait for the device, to read a value or a size.
_READS = ("item", "is_nonzero", "_local_scalar_dense", "nonzero", "masked_select", "equal")
_COPIES = ("aten::to", "aten::copy_")


@dataclass
class Operator:
    """One call of an outermost operator."""

    name: str
    place: frames.Place | None
    path: int  # a hash of the Python calls that led to it
    sequence: int  # of the first autograd node that it may have made
    dimensions: int
    nanoseconds: int = 0
    backward_ns: int = 0  # the time of its autograd nodes
    waits_for_device: bool = False


def _devices(values: object) -> set[bool]:
    """Whether each tensor among the values is on an accelerator."""
    return {not each.is_cpu for each in trees.leaves(values) if isinstance(each, torch.Tensor)}


def _path(frame: FrameType | None) -> int:
    steps = []
    while frame is not None:
        steps.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return hash(tuple(steps))


class OperatorLog:
    """A listener for the native layer recorder."""

    def __init__(self, stops_at_ours: bool) -> None:
        self._stops_at_ours = stops_at_ours
        self.operators: list[Operator] = []
        self._sequences: list[int] = []
        self._running: tuple[Operator | None, bool, int] = None, False, 0
        self._may_copy_to_host = False
        if compile_internals.has_tried_to_compile():  # a graph break would compile these too
            for name in ("entered", "returned", "left", "began", "ended"):
                setattr(self, name, torch.compiler.disable(getattr(self, name)))

    def entered(self, _row: int, _counted: bool) -> None: ...

    def returned(self, _output: object) -> None: ...

    def left(self) -> None: ...

    def began(self, name: str, _overload: str, arguments: Sequence[Any]) -> bool:
        self._may_copy_to_host = False
        if (node := tensor_internals.running_autograd_node()) is not None:
            index = bisect.bisect_right(self._sequences, node) - 1
            # A node that only accumulates a gradient has the highest possible number.
            is_known = index >= 0 and node < tensor_internals.next_autograd_node()
            self._running = self.operators[index] if is_known else None, True, time.monotonic_ns()
            return False
        frame: FrameType | None = sys._getframe(1)
        while frame and frames.whose(frame.f_code.co_filename) is frames.Code.COMPILED_CALL:
            frame = frame.f_back
        first = arguments[0] if arguments else None
        dimensions = first.dim() if isinstance(first, torch.Tensor) else 0
        place, sequence = (
            frames.read(frame, self._stops_at_ours).place,
            tensor_internals.next_autograd_node(),
        )
        operator = Operator(name, place, _path(frame), sequence, dimensions)
        if True in _devices(arguments):
            operator.waits_for_device = name.removeprefix("aten::") in _READS
            self._may_copy_to_host = name in _COPIES
        self.operators.append(operator)
        self._sequences.append(sequence)
        self._running = operator, False, time.monotonic_ns()
        return False

    def ended(self, outputs: Sequence[Any]) -> None:
        operator, is_backward, began = self._running
        took = time.monotonic_ns() - began
        if operator is not None and is_backward:
            operator.backward_ns += took
        elif operator is not None:
            operator.nanoseconds = took
            operator.waits_for_device |= self._may_copy_to_host and _devices(outputs) == {False}

    def repeats(self) -> Counter[frames.Place | None]:
        """For each line, how often its most repeated operator ran from the very same calls."""
        most: Counter[frames.Place | None] = Counter()
        for (place, *_), count in Counter(
            (e.place, e.path, e.name) for e in self.operators
        ).items():
            most[place] = max(most[place], count)
        return most

    def attention(self) -> Iterator[Operator]:
        """Yields the operators of attention that is written out as product, softmax and product."""
        operators = self.operators
        products = [index for index, each in enumerate(operators) if each.name in _PRODUCTS]
        for index, each in enumerate(operators):
            after = bisect.bisect(products, index)
            if each.name in _SOFTMAXES and each.dimensions >= 3 and 0 < after < len(products):
                first, last = products[after - 1], products[after]
                if max(index - first, last - index) <= _MOST_BETWEEN:
                    yield from operators[first : last + 1]
