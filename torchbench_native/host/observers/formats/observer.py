"""The host's side of `formats`."""

import contextlib
import functools
import hashlib
import importlib.util
import inspect
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torchbench_native import protocol
from torchbench_native.errors import UsageError
from torchbench_native.host.counting import weights
from torchbench_native.host.inputs import data_feed
from torchbench_native.host.observers.formats import examples, tensor_names
from torchbench_native.host.observers.interface import Observer
from torchbench_native.host.redirection import output_sent_to
from torchbench_native.models import outputs, trees
from torchbench_native.models.inputs import probes
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.inputs.preprocessing import saving
from torchbench_native.models.runnable import Runnable
from torchbench_native.runtimes.forms import Job

_MORE_INPUTS = 3
_IMAGES_LOOKED_AT = 8


def _is_finite(output: Any) -> bool:
    numbers = outputs.numbers_in(outputs.results_in(output)).values()
    return all(bool(each.float().isfinite().all()) for each in numbers)


class _Calls(torch.overrides.TorchFunctionMode):
    """Reports each torch call and its shapes to `note`, for the model's fingerprint.

    Any setting or helper function may change a model's work without changing its outputs.
    """

    def __init__(self, note: Callable[[bytes], None]) -> None:
        self._note = note

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = f"{getattr(func, '__name__', '')}{trees.describe((args, kwargs))}"
        self._note(call.encode(errors="replace"))
        return func(*args, **kwargs or {})


def _flattened(arguments: Arguments) -> Arguments:
    return Arguments(tuple(trees.distinct_tensors(arguments)), {})


def _portable(output: Any) -> protocol.Outputs:
    numbers = outputs.numbers_in(outputs.results_in(output))
    return {path: outputs.portable(each) for path, each in numbers.items()}


def _declared(name: str, tensor: torch.Tensor) -> Declared:
    shape = () if tensor.is_nested else tuple(tensor.shape)
    return Declared(name, shape, str(tensor.dtype).removeprefix("torch."))


def _is_flat(model: Runnable, arguments: Arguments, output: Any) -> bool:
    """Whether the model takes and returns only plain tensors, which every runtime supports."""
    results = output if type(output) in (tuple, list) else [output]
    takes = [id(each) for each in arguments.args] == [id(t) for t in _flattened(arguments).args]
    plain = takes and not arguments.kwargs and all(isinstance(r, torch.Tensor) for r in results)
    return plain and isinstance(model.function, torch.nn.Module)


class _Flat(torch.nn.Module):
    """Wraps a model so that it takes and returns only tensors.

    Non-tensor arguments are fixed at the example's values, and non-tensor outputs are dropped.
    """

    def __init__(self, model: Runnable, example: Arguments) -> None:
        super().__init__()
        self.model, self.training = model.module, False
        self._call = functools.partial(self._unflatten, model.function, example)

    @staticmethod
    def _unflatten(function: Any, example: Arguments, tensors: tuple[torch.Tensor, ...]) -> Any:
        call = trees.with_tensors(example, tensors)
        return function(*call.args, **call.kwargs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(outputs.tensors_in(self._call(tensors)))


class Converter(Observer):
    """Generates more inputs, records a model's outputs on them, and writes its other forms."""

    def _acceptable(self, finite: bool) -> Iterator[Arguments]:
        for probe in probes.others_like(self.model.feed.turns[0]):
            with contextlib.suppress(Exception):
                if _is_finite(self.calls.call_once(probe)) or not finite:
                    yield probe

    def _fingerprint(self) -> str:
        """Hashes the inputs, weights, code and torch calls, to tell whose a kept file is."""
        digest = hashlib.sha256(self.model.feed.fingerprint.encode())
        with _Calls(digest.update), contextlib.suppress(Exception):
            self.calls.call_once(self.model.feed.turns[0])
        for weight in outputs.numbers_in(self.model.runnable.tensors).values():
            digest.update(outputs.portable(weight)[2])
        parts = () if self.model.module is None else self.model.module.modules()
        for code in dict.fromkeys([self.model.runnable.function, *map(type, parts)]):
            with contextlib.suppress(TypeError, OSError):
                digest.update(Path(inspect.getfile(code)).read_bytes())  # type: ignore[arg-type]
        return digest.hexdigest()

    def _other_lengths_in_data(self) -> list[Arguments]:
        spec, given = self.spec, trees.distinct_tensors(self.model.feed.turns[0])
        if spec.work.data is None or (data := spec.examples()).kind == "arrays":
            return []
        places = [*range(len(data.items))][:_IMAGES_LOOKED_AT]
        if data.kind != "images":
            by_length = sorted(range(len(data.items)), key=data.length_of)
            places = [by_length[0], by_length[-1]]
        make = data_feed.batch_maker(spec, self.model.runnable)
        made = (
            trees.distinct_tensors(make([each] * (spec.work.batch_size or 1))) for each in places
        )
        others = [each for each in made if examples.shapes_of(each) != examples.shapes_of(given)]
        return [self.model.feed.like_its_own(each) for each in others[:2]]

    def _store_other_shapes(self, path: str, in_data: list[Arguments]) -> list[protocol.OtherShape]:
        """Saves the other input shapes that the model accepts, and returns their kinds."""
        given, other = self.model.feed.turns[0], self.model.feed.turns[-1]
        tried: list[tuple[protocol.OtherShape, Arguments | None]]
        tried = [("length", each) for each in in_data]
        if not in_data:
            tried.append(("length", probes.with_fewer_tokens(given)))
        tried.append(("batch", probes.with_another_batch(given, other)))
        accepted = []
        for kind, probe in tried:
            with contextlib.suppress(Exception):
                if probe is not None and _is_finite(self.calls.call_once(probe)):
                    accepted.append((kind, trees.distinct_tensors(probe)))
        torch.save([tensors for _, tensors in accepted], path)
        return [kind for kind, _ in accepted]

    def _examine(self, request: protocol.Examine) -> protocol.Examined:
        given = self.model.feed.turns[0]
        output = self.calls.call_once(given)
        outputs.refuse_unfinished(output, self.spec.name, self.spec.source.code is not None)
        if not outputs.results_in(output):
            cause = f"{self.spec.name} returns no tensor, so its other forms cannot be checked."
            raise UsageError(cause, "Have it return its result.")
        flat = _is_flat(self.model.runnable, given, output)
        fingerprint = self._fingerprint()
        more = itertools.islice(self._acceptable(_is_finite(output)), _MORE_INPUTS)
        self.model.feed.turns = [trees.private_copy(each) for each in (given, *more)]
        installed = [name for name in request.packages if importlib.util.find_spec(name)]
        model, in_data = self.model.runnable, self._other_lengths_in_data()
        names = tensor_names.argument_names(model, given)
        input_names = tensor_names.input_names(model, given)
        return protocol.Examined(
            fingerprint,
            flat,
            installed,
            self.model.all_notices,
            input_names,
            tensor_names.output_names(model, output),
            names if not given.kwargs else ["*args", "**kwargs"],
            self._store_other_shapes(request.other_shapes, in_data),
            bool(in_data),
            isinstance(model.function, torch.nn.Module)
            or (model.module is not None and model.method != "forward"),
            [*map(_declared, input_names, trees.distinct_tensors(given))],
        )

    def _weight_bytes(self) -> int | None:
        if (module := self.model.module) is None:
            return None
        sizes = map(weights.sizes, weights.once_each(weights.held_by(module)))
        return sum(each.get("parameter_bytes", 0) + each.get("buffer_bytes", 0) for each in sizes)

    @output_sent_to()
    def _answers(self) -> protocol.Answers:
        calls, began = self.calls, time.monotonic_ns()
        calls.call_once(calls.model.feed.turns[0])
        first_call_ns = time.monotonic_ns() - began + calls.model.converting_ns
        if self.spec.runtime.optimises_late:
            calls.call_once(calls.model.feed.turns[0])
        found = [_portable(calls.call_once(turn)) for turn in calls.model.feed.turns]
        return protocol.Answers(found, first_call_ns, self._weight_bytes())

    def _free_sizes(self, request: protocol.Convert) -> tuple[Arguments, list[list[int]]]:
        """Returns an example, and the dimensions in which the original accepted other sizes."""
        example, original, frees = self.model.feed.turns[0], request.original, request.form.frees
        given = trees.distinct_tensors(example)
        free: list[set[int]] = [set() for _ in given]
        for kind, other in zip(
            original.other_shapes, torch.load(request.other_shapes), strict=True
        ):
            if frees == "all" or (frees == "data" and kind == "length" and original.data_varies):
                for dims, ours, theirs in zip(free, given, other, strict=True):
                    dims |= {dim for dim in range(ours.dim()) if ours.size(dim) != theirs.size(dim)}
                if kind == "batch":  # torch.export treats a size of 1 as fixed
                    example = self.model.feed.like_its_own(other)
        return example, [sorted(dims) for dims in free]

    def _write(self, request: protocol.Convert, example: Arguments, free: list[list[int]]) -> None:
        module, example = self.model.module, trees.private_copy(example)
        if request.flatten:
            module, example = _Flat(self.model.runnable, example), _flattened(example)
        names = request.original.input_names, request.original.output_names
        assert request.form.convert is not None
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the output check finds what these warnings are about
            request.form.convert(
                Job(module, example, request.path, request.any_threads, free, *names)
            )

    @output_sent_to()
    def _answer_on(self, request: protocol.GetAnswerOnShape) -> protocol.Outputs:
        tensors = torch.load(request.other_shapes)[request.index]
        return _portable(self.calls.call_once(self.model.feed.like_its_own(tensors)))

    @output_sent_to()
    def _convert(self, request: protocol.Convert) -> int:
        began, (example, free) = time.monotonic_ns(), self._free_sizes(request)
        if any(free) and not isinstance(self.model.module, torch.jit.ScriptModule):
            # Fall back to fixed sizes, which the shape check reports.
            with contextlib.suppress(Exception):
                self._write(request, example, free)
                return time.monotonic_ns() - began
        self._write(request, self.model.feed.turns[0], [])
        return time.monotonic_ns() - began

    def answer(self, request: protocol.Request[Any]) -> object:
        match request:
            case protocol.Examine():
                return self._examine(request)
            case protocol.StoreInputs():
                torch.save(self.model.feed.turns, request.whole)
                torch.save(list(map(_flattened, self.model.feed.turns)), request.flat)
                return None
            case protocol.SavePreprocessing():
                target = data_feed.target_of(self.spec, self.model.runnable)
                saving.save(target, request.folder)
                return target.image_recipe
            case protocol.GetAnswers():
                return self._answers()
            case protocol.GetAnswerOnShape():
                return self._answer_on(request)
            case protocol.StoreExamples():
                return examples.store(self.calls, request)
            case protocol.Score():
                return examples.score(self.calls, request)
            case protocol.Convert():
                return self._convert(request)
        return super().answer(request)
