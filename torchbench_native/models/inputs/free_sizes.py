"""Chooses the dynamic sizes in a file's signature, so that all its inputs fit together.

A size's role is inferred from its symbol, such as `batch_size`, or else from the input's name and
layout. A symbol has the same value in every input.

A decoder gets an empty KV cache (the "past"), so that its call does the same work as a forward pass
in PyTorch. A decoder that takes a single token gets a cache of the usual length.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Size = int | str | None  # a number, a symbol or a formula of symbols, or unnamed
Role = Literal[
    "batch", "past", "total", "height", "width", "channels", "frames", "choices", "length"
]

_USUAL_LENGTH, _USUAL_SIDE, _USUAL_FRAMES, _USUAL_SAMPLES = 128, 224, 16, 80_000
_CHANNEL_COUNTS = (1, 3, 4)
_ROLES: dict[Role, str] = {
    "batch": r"batch|^(n|b|bs)$",
    "total": r"^total",
    "past": r"^past",
    "height": r"height|^h$",
    "width": r"width|^w$",
    "channels": r"channel|^c$",
    "choices": r"choices",
    "length": r"seq|len|time|token|sample",
}
_PAST = re.compile(r"(?i)past|cache|^(k|v|key|value)[_.]?\d")
_SOUND = re.compile(r"(?i)input_values|audio|wav|speech|signal")
_OPERATIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    "floor": math.floor,
    "ceiling": math.ceil,
}


@dataclass(frozen=True)
class Declared:
    """One input of a file."""

    name: str
    dims: tuple[Size, ...]
    dtype: str  # as NumPy names it
    is_sequence: bool = False  # a list of tensors, whose shapes the runtime does not report

    def __str__(self) -> str:
        shape = "x".join(str(size) if isinstance(size, int) else "?" for size in self.dims)
        if self.is_sequence:
            return f"{self.name}=[{self.dtype} tensors]"
        return f"{self.name}={shape or '()'}:{self.dtype}"

    def fixed(self, axis: int) -> int | None:
        size = self.dims[axis] if -len(self.dims) <= axis < len(self.dims) else None
        return size if isinstance(size, int) else None

    @property
    def has_free_sizes(self) -> bool:
        return not all(isinstance(size, int) for size in self.dims)

    def takes(self, shape: Sequence[int]) -> bool:
        if not self.dims:  # a file need not declare a shape
            return True
        fits = (self.fixed(axis) in (None, size) for axis, size in enumerate(shape))
        return len(shape) == len(self.dims) and all(fits)

    def _named_role(self, axis: int) -> Role | None:
        size = self.dims[axis]
        symbol = size.lower() if isinstance(size, str) else ""
        return next((role for role, names in _ROLES.items() if re.search(names, symbol)), None)

    @property
    def image_roles(self) -> tuple[Role, ...] | None:
        """The role of each axis, if the input looks like images or a video."""
        rank = len(self.dims)
        if _PAST.search(self.name) or not ("float" in self.dtype or self.dtype == "uint8"):
            return None

        def has_channels(axis: int) -> bool:
            return self.fixed(axis) in _CHANNEL_COUNTS or self._named_role(axis) == "channels"

        if rank == 3:  # one image, with no batch
            if self.fixed(0) == 3:
                return "channels", "height", "width"
            return ("height", "width", "channels") if self.fixed(2) == 3 else None
        if rank not in (4, 5):
            return None
        frames: tuple[Role, ...] = ("frames",) if rank == 5 else ()
        if has_channels(-1) and not has_channels(1):
            return "batch", *frames, "height", "width", "channels"
        if frames and has_channels(2) and not has_channels(1):
            return "batch", "frames", "channels", "height", "width"
        return "batch", "channels", *frames, "height", "width"

    def role(self, axis: int) -> Role:
        named, of_images = self._named_role(axis), self.image_roles
        if named == "length" and _PAST.search(self.name) and "encoder" not in self.name:
            return "past"
        if named or of_images:
            return named or (of_images or ())[axis]
        if axis == 0:
            return "batch"
        return "past" if _PAST.search(self.name) and "encoder" not in self.name else "length"


def batch_axis(signature: Sequence[Declared]) -> tuple[str, int] | None:
    """Returns the name and batch axis of the first input whose batch size is dynamic."""
    axes = ((each, axis) for each in signature for axis in range(len(each.dims)))
    free = ((each, axis) for each, axis in axes if each.fixed(axis) is None)
    return next(((each.name, axis) for each, axis in free if each.role(axis) == "batch"), None)


def _formula(size: Size) -> ast.expr | None:
    try:
        tree = ast.parse(str(size), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return tree if isinstance(tree, ast.BinOp | ast.Call) else None


class Sizes:
    """The sizes of one call. `config` is the config.json that was exported with the file."""

    def __init__(
        self,
        signature: Sequence[Declared],
        batch_size: int | None,
        length: int | None,
        config: Mapping[str, Any],
        given: Mapping[str, Sequence[int]],
    ) -> None:
        """Sets up the sizes.

        `given` holds the shapes of existing inputs, which the rest must fit.
        """
        self._batch_size, self._length, self._config = batch_size or 1, length, config
        self.sets_length = False  # whether any size depends on `length`
        self._symbols: dict[str, int] = {}
        for each in (each for each in signature if each.name in given):
            for axis, (size, found) in enumerate(zip(each.dims, given[each.name], strict=False)):
                if isinstance(size, str):
                    self._symbols[size] = found
                if each.role(axis) == "batch":
                    self._batch_size = found
                elif each.name == "input_ids":
                    self._length = found
        ids = next((each for each in signature if each.name == "input_ids"), None)
        self._new_tokens = ids.fixed(1) if ids else None
        self.takes_past = self._new_tokens == 1 and not given

    def _tokens(self) -> int:
        self.sets_length = True
        most = self._config.get("max_position_embeddings") or _USUAL_LENGTH
        return self._length or min(_USUAL_LENGTH, most)

    def _past(self) -> int:
        return self._tokens() if self.takes_past else 0

    def _side(self, index: int) -> int:
        size = self._config.get("image_size") or _USUAL_SIDE
        return int(size[index] if isinstance(size, list) else size)

    def _length_of(self, declared: Declared, axis: int) -> int:
        config, rank = self._config, len(declared.dims)
        # Whisper's window is fixed.
        has_window = {"num_mel_bins", "max_source_positions"} <= config.keys()
        if declared.name == "input_features" and rank == 3 and has_window:
            return int(config["num_mel_bins"] if axis == 1 else 2 * config["max_source_positions"])
        is_samples = axis == rank - 1 and (rank == 2 or declared.fixed(1) == 1)
        if _SOUND.search(declared.name) and "float" in declared.dtype and is_samples:
            self.sets_length = True
            return self._length or _USUAL_SAMPLES
        if declared.name == "attention_mask":
            return self._total()
        return self._tokens()

    def _total(self) -> int:
        return self._past() + (self._new_tokens or self._tokens())

    def _for_role(self, declared: Declared, axis: int) -> int:
        values: dict[Role, Callable[[], int]] = {
            "batch": lambda: self._batch_size,
            "past": self._past,
            "total": self._total,
            "height": lambda: self._side(0),
            "width": lambda: self._side(1),
            "channels": lambda: self._config.get("num_channels", 3),
            "frames": lambda: self._config.get("num_frames", _USUAL_FRAMES),
            "choices": lambda: 2,
            "length": lambda: self._length_of(declared, axis),
        }
        return values[declared.role(axis)]()

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(value)):
                return value
            case ast.Name(id=symbol):
                alone = Declared("", (1, symbol), "int64")
                return (
                    self._symbols[symbol] if symbol in self._symbols else self._for_role(alone, 1)
                )
            case ast.BinOp(left, operation, right):
                return _OPERATIONS[type(operation)](self._evaluate(left), self._evaluate(right))
            case ast.Call(ast.Name(id=function), [argument]):
                return _OPERATIONS[function](self._evaluate(argument))
        raise KeyError(ast.unparse(node))

    def shapes(self, signature: Sequence[Declared]) -> dict[str, tuple[int, ...]]:
        """Returns each input's shape, or raises KeyError for a formula that it cannot evaluate."""
        axes = [(each, axis, size) for each in signature for axis, size in enumerate(each.dims)]
        for each, axis, size in axes:  # plain symbols first, because formulas use them
            if isinstance(size, str) and size not in self._symbols and not _formula(size):
                self._symbols[size] = self._for_role(each, axis)
        shapes: dict[str, tuple[int, ...]] = {each.name: () for each in signature}
        for each, axis, size in axes:
            if isinstance(size, str):
                size = (
                    int(self._evaluate(tree)) if (tree := _formula(size)) else self._symbols[size]
                )
            shapes[each.name] += (self._for_role(each, axis) if size is None else size,)
        return shapes
