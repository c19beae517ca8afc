"""An operator's shapes as text, and the multiply-adds that follow from them."""

import contextlib
import json
import math
from collections.abc import Callable
from typing import Any

from torchbench_native.text import shape_text

Shapes = list[list[int]]
_MOST_SHAPES = 3


def _decoded(text: bytes) -> list[Any]:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(text), list):
            return found
    return []


def shapes_in_words(inputs: tuple[bytes, bytes, bytes]) -> str:
    shapes = [each for each in _decoded(inputs[0]) if each and isinstance(each, list)]
    words = [f"{len(e)} tensors" if isinstance(e[0], list) else shape_text(e) for e in shapes]
    return ", ".join(words[:_MOST_SHAPES] + (["..."] if words[_MOST_SHAPES:] else []))


def _product(first: list[int], second: list[int]) -> int:
    return math.prod(first) * second[-1]


def _convolution(shapes: Shapes, values: list[str]) -> int:
    (batch, _, *sizes), weight = shapes[:2]
    stride, padding, dilation = ((json.loads(each) * 3)[: len(sizes)] for each in values[3:6])
    if values[6] != "True":  # a transposed convolution does its work once for each input
        sides = zip(sizes, weight[2:], stride, padding, dilation, strict=True)
        sizes = [(n + 2 * pad - gap * (k - 1) - 1) // by + 1 for n, k, by, pad, gap in sides]
    return batch * math.prod(sizes) * math.prod(weight)


def _convolution_backward(shapes: Shapes, values: list[str]) -> int:
    gradient, given, weight = shapes[:3]
    places = given if values[7] == "True" else gradient
    gradients_made = values[10].replace("False", "0").replace("True", "1")
    return int(sum(json.loads(gradients_made)[:2])) * places[0] * math.prod(places[2:] + weight)


def _attention(shapes: Shapes, _values: list[str]) -> int:
    query, key, value = shapes[:3]
    return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


# None of these operators runs inside another of them, except that attention may.
FORMULAS: dict[str, Callable[[Shapes, list[str]], int]] = {
    **dict.fromkeys(("aten::mm", "aten::bmm"), lambda s, _: _product(s[0], s[1])),
    **dict.fromkeys(("aten::addmm", "aten::baddbmm"), lambda s, _: _product(s[1], s[2])),
    "aten::convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    "aten::scaled_dot_product_attention": _attention,
}


def macs_of(name: str, inputs: tuple[bytes, bytes, bytes]) -> int:
    """The multiply-adds of one call, or 0 if the trace does not record enough to tell."""
    try:
        return FORMULAS[name](_decoded(inputs[0]), _decoded(inputs[2]))
    except (IndexError, ValueError, TypeError):
        return 0
