"""The user's data loader, and how one of its batches becomes a model's arguments."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from torchbench_native.errors import UsageError
from torchbench_native.models import trees
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.trees import Tree
from torchbench_native.sources.factory import Factory
from torchbench_native.spec import is_loader

TARGET_NAMES = ("labels", "targets", "target", "label")


def _built(factory: Factory, batch_size: int | None) -> tuple[Any, bool]:
    """Returns the factory's data, and whether the factory was given the batch size."""
    target = factory.target()
    if not callable(target) or is_loader(target):
        return target, False
    signature = inspect.signature(target)
    takes_size = signature.parameters.get("batch_size")
    options = {}
    if takes_size and (batch_size or takes_size.default is takes_size.empty):
        options["batch_size"] = batch_size or 1
    try:
        signature.bind(**options)
    except TypeError as error:
        cause = f"{factory.name} cannot be called: {error}."
        raise UsageError(cause, "It must not require any argument other than batch_size.") from None
    return target(**options), bool(options)


def open_loader(data: object, batch_size: int | None) -> Iterable[Any]:
    name = data.name if isinstance(data, Factory) else "The loader"
    data, sized = _built(data, batch_size) if isinstance(data, Factory) else (data, False)
    if isinstance(data, Dataset):
        return DataLoader(data, batch_size or 1)
    if not isinstance(data, Iterable):
        cause = f"{name} gives a {type(data).__name__}, which is not an iterable of batches."
        raise UsageError(cause, "Return a DataLoader, a Dataset or any other iterable.")
    if batch_size and not sized and getattr(data, "batch_size", None) != batch_size:
        cause = f"{name} makes its own batches, so the batch size cannot be set."
        raise UsageError(cause, "Give it a batch_size parameter, or have it return a Dataset.")
    return data


def _ids_and_mask(batch: Sequence[Any]) -> Arguments:
    """Reads a batch as (input_ids, attention_mask, labels), as the transformers guides order it."""
    if len(batch) > 3:
        cause = (
            f"A batch has {len(batch)} items, and it is not clear which model input each one is."
        )
        raise UsageError(
            cause, "Have the loader yield dicts whose keys are the model's parameter names."
        )
    return Arguments((batch[0],), {"attention_mask": batch[1]})


def as_arguments(batch: Any, model: Runnable) -> Arguments:
    """Turns a batch into the model's arguments, leaving out items such as labels that it lacks."""
    if isinstance(batch, Mapping):
        named = {key: value for key, value in batch.items() if key in model.parameters}
        if named and set(model.required) <= named.keys():
            return Arguments((), named)
    if isinstance(batch, list | tuple):
        if len(batch) > 2 and not model.required and "attention_mask" in model.parameters:
            return _ids_and_mask(batch)
        return Arguments(tuple(batch[: max(1, len(model.required))]), {})
    return Arguments((batch,), {})


def with_target(batch: Any, model: Runnable) -> tuple[Arguments, Any]:
    """Returns the model's arguments, and the target for the loss if the batch has one."""
    arguments = as_arguments(batch, model)
    if isinstance(batch, list | tuple):
        rest = batch[len(arguments.args) + len(arguments.kwargs) :]
        return arguments, rest[0] if rest else None
    if not isinstance(batch, Mapping):
        return arguments, None
    name = next((each for each in (*TARGET_NAMES, "y") if each in batch), None)
    others = [value for key, value in batch.items() if key != name]
    if name and arguments.args and len(others) == max(1, len(model.required)):
        arguments = Arguments(tuple(others), {})  # such as {"image": ..., "label": ...}
    return arguments, batch[name] if name else None


def placed(value: Tree, device: torch.device, dtype: torch.dtype | None) -> Tree:
    def place(tensor: torch.Tensor) -> torch.Tensor:
        own = dtype if tensor.is_floating_point() else None
        return tensor.to(device, own, non_blocking=device.type != "cpu")

    return trees.map_tensors(place, value)


def rows_in(arguments: Arguments) -> int | None:
    given = next(iter([*arguments.args, *arguments.kwargs.values()]), None)
    if isinstance(given, list | tuple) and {getattr(each, "ndim", 0) for each in given} == {3}:
        return len(given)  # a detector's images
    first = next((each for each in trees.tensors(arguments) if not each.is_nested), None)
    return len(first) if first is not None and first.dim() > 1 else None
