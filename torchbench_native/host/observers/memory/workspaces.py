"""The memory that oneDNN's kernels take for themselves, which fake tensors do not show.

The formulas were fitted to readings of the allocator, and tests hold them to real runs.
"""

from collections.abc import Callable
from typing import Any

import torch

from torchbench_native.models.torch_private import dispatch_internals

_aten = torch.ops.aten


def _of_convolution(arguments: Any, output: torch.Tensor) -> int:
    """It copies the input and the weight into its own layout, and the output back from it."""
    if not dispatch_internals.convolves_with_onednn(arguments):
        return 0
    given, weight = (each.numel() * each.element_size() for each in arguments[:2])
    if not output.is_contiguous():  # channels last, which it takes as it is
        return int(weight)
    return int(max(given + weight, output.numel() * output.element_size()))


def _of_lstm(arguments: Any, _outputs: Any) -> int:
    """The gates of every time step."""
    given, weight = arguments[:2]
    return int(given.size(0) * given.size(1) * weight.size(0) * given.element_size())


# By operator, the bytes that are held only while it runs, from its arguments and its result.
TEMPORARY: dict[Any, Callable[[Any, Any], int]] = {
    _aten.convolution.default: _of_convolution,
    _aten.mkldnn_rnn_layer.default: _of_lstm,
    _aten.mkldnn_rnn_layer_backward.default: _of_lstm,
}


def _padded(width: int) -> int:
    """To a cache line, and past any multiple of 256."""
    width += -width % 16
    return width if width % 256 else width + 16


def kept_by_lstm(arguments: Any) -> int:
    """The states, gates and room for gradients that one layer keeps for its backward pass."""
    (steps, rows, inputs), hidden = arguments[0].shape, arguments[2].size(1)
    widest, own = _padded(max(inputs, hidden)), _padded(hidden)
    is_float32 = arguments[0].dtype == torch.float32
    per_row = 24 * widest + 36 * own if is_float32 else 22 * widest + 21 * own
    return int((steps + 1) * rows * per_row)
