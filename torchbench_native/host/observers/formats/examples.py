"""Saves the examples of `formats` with the original's outputs, and scores forms on them."""

import hashlib
import inspect
import itertools
import math
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast, get_args

import torch

from torchbench_native import protocol
from torchbench_native.errors import UsageError
from torchbench_native.host.inputs import data_feed
from torchbench_native.host.observers.formats.agreement import Kind, Metric, metrics_for
from torchbench_native.host.observers.formats.tensor_names import input_names, output_names
from torchbench_native.host.workloads.calls import Calls
from torchbench_native.models import diagnosis, outputs, trees
from torchbench_native.options import SourceOptions
from torchbench_native.sources.factory import Factory

_FEWEST = 32
# Limits on the number of examples, and on the seconds spent calling the original. Top-1 needs at
# least 381 examples to establish an agreement of 0.99.
_USUAL, _FOR_TOP1 = (200, 4), (1000, 45)
_MOST_BYTES = 1 << 30
_LOOKED_AT, _MOST_BYTES_LOOKED_AT = 32, 1 << 28  # limits on the examples used to choose the metrics
Tensors = list[torch.Tensor]


@dataclass
class Batch:
    """The input tensors of one call, and the original's output for each of its examples."""

    places: Sequence[int]
    inputs: Tensors
    expected: list[list[Tensors]] = field(default_factory=list)  # by example, then by metric


@dataclass
class Examples:
    """The saved examples, with either the built-in `metrics` or the user's `metric`.

    The user's metric receives outputs in the same structure as the original's.
    """

    batches: list[Batch] = field(default_factory=list)
    metrics: Sequence[Metric] = ()
    metric: str | bytes | None = None
    mask: int | None = None  # the index of the attention mask among the inputs
    input_structure: Any = None
    output_structure: Any = None

    def essence(self, results: Tensors, batch: Batch, row: int) -> list[Tensors]:
        results, inputs = (_row(each, row, len(batch.places)) for each in (results, batch.inputs))
        if not self.metrics:
            return [[each.cpu().clone() for each in results]]
        mask = None if self.mask is None else inputs[self.mask]
        return [each.essence(results, mask) for each in self.metrics]


def _row(tensors: Tensors, row: int, rows: int) -> Tensors:
    return [each[row : row + 1] if each.shape[:1] == (rows,) else each for each in tensors]


def shapes_of(tensors: Tensors) -> list[torch.Size]:
    return [each.shape for each in tensors]


def _batches(calls: Calls, request: protocol.StoreExamples) -> Iterator[Batch]:
    spec, given = calls.model.spec, calls.model.feed.turns[0]
    if spec.work.data is None:
        for index, turn in enumerate(calls.model.feed.turns):
            yield Batch([index], trees.distinct_tensors(turn))
        return
    if request.at_one_shape and spec.examples().kind == "text":
        spec = spec.changed(seq_len=given.kwargs["input_ids"].size(1))
    make, size = data_feed.batch_maker(spec, calls.model.runnable), spec.work.batch_size or 1
    places = request.places
    for start in range(0, len(places), size):
        own = [places[(start + row) % len(places)] for row in range(size)]
        tensors = trees.distinct_tensors(
            calls.model.feed.like_its_own(trees.distinct_tensors(make(own)))
        )
        if not request.at_one_shape or shapes_of(tensors) == shapes_of(
            trees.distinct_tensors(given)
        ):
            yield Batch(own, tensors)


def _structure(value: Any) -> Any:
    """Returns a value's structure with empty tensors. A cache, which no form returns, is None."""

    def emptied(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) or trees.is_array(leaf):
            return torch.empty(0)
        return None if trees.is_plain_object(leaf) else leaf

    found = trees.map_leaves(emptied, value)
    return found if trees.tensors(found) else None


def _answers(calls: Calls, batch: Batch) -> Tensors:
    return outputs.results_in(calls.call_once(calls.model.feed.like_its_own(batch.inputs)))


def _first_answers(calls: Calls, request: protocol.StoreExamples) -> list[Tensors]:
    """The outputs of a few examples, one at a time."""
    found, held = list[Tensors](), 0
    for batch in itertools.islice(_batches(calls, request), _LOOKED_AT):
        results, rows = [each.cpu().clone() for each in _answers(calls, batch)], len(batch.places)
        found += [_row(results, row, rows) for row in range(rows)]
        held += sum(each.nbytes for each in results if trees.is_dense(each))
        if len(found) >= _LOOKED_AT or held > _MOST_BYTES_LOOKED_AT:
            break
    return found


def _start_file(calls: Calls, request: protocol.StoreExamples) -> Examples:
    given, metric = calls.model.feed.turns[0], request.metric
    output, names = calls.call_once(given), input_names(calls.model.runnable, given)
    file = Examples(mask=names.index("attention_mask") if "attention_mask" in names else None)
    if metric is None or metric in get_args(Kind):
        own_names, asked = output_names(calls.model.runnable, output), cast(Kind | None, metric)
        samples = _first_answers(calls, request) or [outputs.results_in(output)]
        file.metrics = metrics_for(samples, own_names, calls.model.module, asked)
    else:
        file.metric, file.output_structure = metric, _structure(output)
        file.input_structure = dict.fromkeys(names)
    return file


def store(calls: Calls, request: protocol.StoreExamples) -> protocol.StoredExamples:
    file = _start_file(calls, request) if request.with_answers else Examples()
    digest, places, held = hashlib.sha256(), set[int](), 0
    are_shares = [each.kind == "top1" for each in file.metrics] or [False]
    began, usual = time.monotonic(), None

    def has_enough(count: int, seconds: float) -> bool:
        is_late = len(places) >= _FEWEST and time.monotonic() - began > seconds
        return request.may_stop and (len(places) >= count or is_late)

    for batch in _batches(calls, request):
        if request.with_answers:
            results = _answers(calls, batch)
            batch.expected = [file.essence(results, batch, row) for row in range(len(batch.places))]
        else:
            for each in batch.inputs:
                digest.update(outputs.portable(each.cpu())[2])
        file.batches.append(batch)
        places.update(batch.places)
        held += sum(
            each.nbytes
            for each in trees.tensors([batch.inputs, batch.expected])
            if trees.is_dense(each)
        )
        if usual is None and has_enough(*_USUAL):
            usual = len(places)
        needs_more = any(are_shares) and request.for_lossy_forms and not has_enough(*_FOR_TOP1)
        if held > _MOST_BYTES or (usual and not needs_more):
            break
    torch.save(file, request.path)
    return protocol.StoredExamples(
        len(places),
        usual or len(places),
        digest.hexdigest(),
        _in_words(file),
        are_shares,
        _has_one_class(file),
    )


def _in_words(file: Examples) -> str:
    if file.metric:
        return f"what {_users_function(file.metric)[0]} gives"
    words = "; ".join(each.in_words for each in file.metrics)
    return f"the lowest of: {words}" if file.metrics[1:] else words


def _has_one_class(file: Examples) -> bool:
    places = [index for index, each in enumerate(file.metrics) if each.kind == "top1"]
    answers = (each[i][0] for batch in file.batches for each in batch.expected for i in places)
    return len({top for each in answers for top in each.flatten().tolist()}) == 1


def read(path: str) -> Examples:
    file: Examples = torch.load(path, weights_only=False, mmap=True)
    return file


def _users_function(metric: str | bytes) -> tuple[str, Callable[..., Any]]:
    """Returns the name of the user's metric, and the function."""
    if isinstance(metric, bytes):
        function = pickle.loads(metric)
        return getattr(function, "__name__", "the function"), function
    named = Factory.recognise(metric, SourceOptions())
    assert named is not None
    if not callable(function := named.target()):
        raise UsageError(
            f"The metric {named.name} is not a function.", "Give the name of a function."
        )
    return named.name, function


def _users_metric(file: Examples) -> Callable[[Tensors, Tensors, Tensors], float]:
    assert file.metric is not None
    name, function = _users_function(file.metric)
    wants_inputs = "inputs" in inspect.signature(function).parameters

    def score(expected: Tensors, found: Tensors, inputs: Tensors) -> float:
        found = [theirs.to(ours.dtype) for ours, theirs in zip(expected, found, strict=True)]
        structure = file.output_structure
        pair = [
            each if structure is None else trees.with_tensors(structure, each)
            for each in (expected, found)
        ]
        more = (
            {"inputs": dict(zip(file.input_structure, inputs, strict=True))} if wants_inputs else {}
        )
        try:
            value = float(function(*pair, **more))
        except Exception as error:
            cause = f"The metric {name} raised {type(error).__name__}: {diagnosis.gist(error)}."
            advice = "It must take two outputs, and return one number. "
            advice += f"Here each output is {trees.describe(pair[0])}."
            raise UsageError(cause, advice) from error
        if not math.isfinite(value):
            raise UsageError(f"The metric {name} gave {value}.", "It must return a finite number.")
        return value

    return score


def score(calls: Calls, request: protocol.Score) -> list[dict[int, float]]:
    file = read(request.path)
    own = _users_metric(file) if file.metric else None
    scores = [dict[int, float]() for _ in range(len(file.metrics) or 1)]
    for batch in file.batches:
        results = _answers(calls, batch)
        for row, (place, expected) in enumerate(zip(batch.places, batch.expected, strict=True)):
            found = file.essence(results, batch, row)
            if own:
                inputs = _row(batch.inputs, row, len(batch.places))
                scores[0][place] = own(expected[0], found[0], inputs)
            for index, metric in enumerate(file.metrics):
                scores[index][place] = metric.score(expected[index], found[index])
        if len(scores[0]) >= request.count:
            break
    return scores
