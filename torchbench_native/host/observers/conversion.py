"""The host's side of `formats`."""

import contextlib
import functools
import hashlib
import importlib.util
import inspect
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torchbench_native import protocol
from torchbench_native.errors import UsageError
from torchbench_native.host.observers.interface import Observer
from torchbench_native.models import outputs, probes, trees
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.runnable import Runnable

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


def _flattened(arguments: Arguments) -> Arguments:
    found: list[torch.Tensor] = []
    trees.map_tensors(found.append, arguments)  # type: ignore[arg-type]
    return Arguments(tuple(found), {})


def _is_flat(model: Runnable, arguments: Arguments, output: Any) -> bool:
    """Whether it takes and returns plain tensors, which is all that every runtime can do."""
    results = output if type(output) in (tuple, list) else [output]
    takes = [id(each) for each in arguments.args] == [id(t) for t in _flattened(arguments).args]
    plain = takes and not arguments.kwargs and all(isinstance(r, torch.Tensor) for r in results)
    return plain and isinstance(model.function, torch.nn.Module)


class _Flat(torch.nn.Module):
    """Arguments that are no tensors are fixed at the example's, and such outputs are dropped."""

    def __init__(self, model: Runnable, example: Arguments) -> None:
        super().__init__()
        self.model, self.training = model.module, False
        self._call = functools.partial(self._unflatten, model.function, example)

    @staticmethod
    def _unflatten(function: Any, example: Arguments, tensors: tuple[torch.Tensor, ...]) -> Any:
        given = iter(tensors)
        call = trees.map_tensors(lambda _: next(given), example)
        return function(*call.args, **call.kwargs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(outputs.tensors_in(self._call(tensors)))


class Converter(Observer):
    """Makes more inputs, gets a model's answers on them, and writes its other forms."""

    def _acceptable(self, finite: bool) -> Iterator[Arguments]:
        for probe in probes.others_like(self.calls.feed.turns[0]):
            with contextlib.suppress(Exception):
                if _is_finite(self.calls.call_once(probe)) or not finite:
                    yield probe

    def _fingerprint(self) -> str:
        """Of the weights, the code and the work, so that no other model reuses a kept file."""
        digest = hashlib.sha256(self.calls.feed.fingerprint.encode())
        with _Calls(digest.update), contextlib.suppress(Exception):
            self.calls.call_once(self.calls.feed.turns[0])
        for weight in outputs.numbers_in(self.calls.model.tensors).values():
            digest.update(outputs.portable(weight)[2])
        parts = self.calls.model.module.modules() if self.calls.model.module else ()
        for code in dict.fromkeys([self.calls.model.function, *map(type, parts)]):
            with contextlib.suppress(TypeError, OSError):
                digest.update(Path(inspect.getfile(code)).read_bytes())  # type: ignore[arg-type]
        return digest.hexdigest()

    def _examine(self, request: protocol.Examine) -> protocol.Examined:
        given = self.calls.feed.turns[0]
        output = self.calls.call_once(given)
        outputs.refuse_unfinished(output, self.spec.name, self.spec.source.code is not None)
        if not outputs.tensors_in(output):
            cause = f"{self.spec.name} returns no tensor, so its other forms cannot be checked."
            raise UsageError(cause, "Have it return its result.")
        flat = _is_flat(self.calls.model, given, output)
        fingerprint = self._fingerprint()
        more = itertools.islice(self._acceptable(_is_finite(output)), _MORE_INPUTS)
        self.calls.feed.turns = [trees.private_copy(each) for each in (given, *more)]
        installed = [name for name in request.packages if importlib.util.find_spec(name)]
        return protocol.Examined(fingerprint, flat, installed, self.calls.all_notices)

    def _answers(self) -> protocol.Answers:
        calls, began = self.calls, time.monotonic_ns()
        calls.call_once(calls.feed.turns[0])
        first_call_ns = time.monotonic_ns() - began + calls.converting_ns
        if self.spec.runtime.optimises_late:
            calls.call_once(calls.feed.turns[0])
        found = []
        for turn in calls.feed.turns:
            numbers = outputs.numbers_in(outputs.tensors_in(calls.call_once(turn)))
            found.append({path: outputs.portable(each) for path, each in numbers.items()})
        return protocol.Answers(found, first_call_ns)

    def _convert(self, request: protocol.Convert) -> int:
        began, example = time.monotonic_ns(), trees.private_copy(self.calls.feed.turns[0])
        with open(os.devnull, "w") as nowhere:  # a failed export prints whole graphs
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        module = self.calls.model.module
        if request.flatten:
            module, example = _Flat(self.calls.model, example), _flattened(example)
        assert request.form.convert is not None
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # what they warn of, the check of the outputs finds
            request.form.convert(module, example, request.path, request.any_threads)
        return time.monotonic_ns() - began

    def answer(self, request: protocol.Request[Any]) -> object:
        match request:
            case protocol.Examine():
                return self._examine(request)
            case protocol.StoreInputs():
                torch.save(self.calls.feed.turns, request.whole)
                torch.save(list(map(_flattened, self.calls.feed.turns)), request.flat)
                return None
            case protocol.GetAnswers():
                return self._answers()
            case protocol.Convert():
                return self._convert(request)
        return super().answer(request)
