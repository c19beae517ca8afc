"""The host's side of `formats`: makes the inputs, gets a model's answers, and converts it."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import inspect
import itertools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.measure.formats.messages import Answers, Examined
from torchbench_native.measure.forward_subject import ForwardSubject
from torchbench_native.models import conversions, outputs, probes, trees
from torchbench_native.models.input_values import Arguments

_MORE_INPUTS = 3


def _is_finite(output: Any) -> bool:
    numbers = outputs.numbers_in(outputs.tensors_in(output)).values()
    return all(bool(each.float().isfinite().all()) for each in numbers)


class _Calls(torch.overrides.TorchFunctionMode):
    """Any setting or helper may change a model's work, and leave its outputs as they are."""

    def __init__(self, note: Callable[[bytes], None]) -> None:
        self._note = note

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = f"{getattr(func, '__name__', '')}{trees.describe((args, kwargs))}"
        self._note(call.encode(errors="replace"))
        return func(*args, **kwargs or {})


class Workshop(ForwardSubject):
    def _answer(self, arguments: Arguments) -> Any:
        self._bindings.restore()
        self._buffers.changed(thorough=True)
        self._buffers.restore()
        self._feed(arguments)
        torch.manual_seed(self._spec.seed)
        self._call.keep_next_output()
        with self._conditions():
            self._call.run(1)
        return self._call.take_output()

    def _acceptable(self, finite: bool) -> Iterator[Arguments]:
        for probe in probes.others_like(self.feed.turns[0]):
            with contextlib.suppress(Exception):
                if _is_finite(self._answer(probe)) or not finite:
                    yield probe

    def _fingerprint(self) -> str:
        """Of the weights, the code and the work, so that no other model reuses a kept file."""
        digest = hashlib.sha256(self.feed.fingerprint.encode())
        with _Calls(digest.update), contextlib.suppress(Exception):
            self._answer(self.feed.turns[0])
        for weight in outputs.numbers_in(self._weights).values():
            digest.update(outputs.portable(weight)[2])
        parts = self._model.module.modules() if self._model.module else ()
        for code in dict.fromkeys([self._model.function, *map(type, parts)]):
            with contextlib.suppress(TypeError, OSError):
                digest.update(Path(inspect.getfile(code)).read_bytes())  # type: ignore[arg-type]
        return digest.hexdigest()

    def examine(self) -> Examined:
        """Adds more inputs that the model accepts to the given ones."""
        given = self.feed.turns[0]
        output = self._answer(given)
        outputs.refuse_unfinished(output, self._spec)
        if not outputs.tensors_in(output):
            raise UsageError(
                f"{self._spec.name} returns no tensor, so its other forms cannot be checked.",
                "Have it return its result.",
            )
        flat = conversions.is_flat(self._model, given, output)
        fingerprint = self._fingerprint()
        more = itertools.islice(self._acceptable(_is_finite(output)), _MORE_INPUTS)
        self.feed.turns = [trees.private_copy(each) for each in (given, *more)]
        has_executorch = importlib.util.find_spec("executorch") is not None
        return Examined(fingerprint, flat, has_executorch, self.notices)

    def store_inputs(self, whole: str, flat: str) -> None:
        """As this model is fed them, cast and laid out."""
        torch.save(self.feed.turns, whole)
        torch.save(list(map(conversions.flattened, self.feed.turns)), flat)

    def answers(self) -> Answers:
        began = time.monotonic_ns()
        self._answer(self.feed.turns[0])
        first_call_ns = time.monotonic_ns() - began + self.converting_ns
        if self._spec.runtime == "jit":  # it runs its optimised code only from its third call
            self._answer(self.feed.turns[0])
        found = (outputs.numbers_in(outputs.tensors_in(self._answer(t))) for t in self.feed.turns)
        portable = [{key: outputs.portable(each[key]) for key in each} for each in found]
        return Answers(portable, first_call_ns)

    def convert(self, form: str, path: str, flatten: bool, any_threads: bool) -> int:
        """Returns the nanoseconds that it took."""
        began, example = time.monotonic_ns(), trees.private_copy(self.feed.turns[0])
        with open(os.devnull, "w") as nowhere:  # a failed export prints whole graphs
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        conversions.convert(form, self._model, example, path, flatten, any_threads)
        return time.monotonic_ns() - began
