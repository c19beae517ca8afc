"""Estimates the workspace memory of oneDNN's kernels, which fake tensors do not show.

The formulas were fitted to allocator readings, and the tests check them against real runs.
"""

from collections.abc import Callable
from typing import Any

import torch

from torchbench_native.models.torch_private import dispatch_internals

_aten = torch.ops.aten


def _of_convolution(arguments: Any, output: torch.Tensor) -> int:
    """The workspace of a convolution.

    oneDNN copies the input and the weight into its own layout, and copies the output back.
    """
    if not dispatch_internals.convolves_with_onednn(arguments):
        return 0
    given, weight = (each.numel() * each.element_size() for each in arguments[:2])
    if not output.is_contiguous():  # channels-last tensors need no copy
        return int(weight)
    return int(max(given + weight, output.numel() * output.element_size()))


def _of_lstm(arguments: Any, _outputs: Any) -> int:
    """The workspace of an LSTM layer, which holds the gates of every time step."""
    given, weight = arguments[:2]
    return int(given.size(0) * given.size(1) * weight.size(0) * given.element_size())


# For each operator, a function of its arguments and result that returns its temporary bytes.
TEMPORARY: dict[Any, Callable[[Any, Any], int]] = {
    _aten.convolution.default: _of_convolution,
    _aten.mkldnn_rnn_layer.default: _of_lstm,
    _aten.mkldnn_rnn_layer_backward.default: _of_lstm,
}


def _padded(width: int) -> int:
    """Rounds a width up to a cache line, and adds one more if that is a multiple of 256."""
    width += -width % 16
    return width if width % 256 else width + 16


def kept_by_lstm(arguments: Any) -> int:
    """The bytes of states, gates and gradient space that one layer saves for its backward pass."""
    (steps, rows, inputs), hidden = arguments[0].shape, arguments[2].size(1)
    widest, own = _padded(max(inputs, hidden)), _padded(hidden)
    is_float32 = arguments[0].dtype == torch.float32
    per_row = 24 * widest + 36 * own if is_float32 else 22 * widest + 21 * own
    return int((steps + 1) * rows * per_row)
