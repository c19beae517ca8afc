"""What a model holds: parameters and buffers, each counted once, where it is first met."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import torch

from torchbench_native.models import torch_private, trees

_OPAQUE = torch.ScriptObject


class Held(NamedTuple):
    """A parameter or a buffer, and the module that holds it."""

    path: str  # of the module that holds it
    tensor: torch.Tensor
    is_parameter: bool


def identity(tensor: torch.Tensor) -> Hashable:
    """Tied weights come back from a file as separate tensors over the same memory."""
    if torch.nn.parameter.is_lazy(tensor) or not trees.is_dense(tensor) or not tensor.numel():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _own(path: str, module: torch.nn.Module) -> Iterator[Held]:
    parameters, buffers = torch_private.own_weights(module)
    if packed := [value for value in vars(module).values() if type(value) is _OPAQUE]:
        parameters += torch_private.unpacked(packed)
    yield from [Held(path, each, True) for each in parameters]
    yield from [Held(path, each, False) for each in buffers]


def _inside_script(path: str, module: torch.jit.ScriptModule) -> Iterator[Held]:
    """Quantised weights are attributes, and freezing or tracing a function makes constants."""
    for name, value in torch_private.script_attributes(module):
        owner = joined(path, name.rpartition(".")[0])
        packed = torch_private.unpacked([value] if torch_private.is_packed(value) else [])
        yield from (Held(owner, each, True) for each in packed)
    if not hasattr(module, "training") or not ([*module.parameters(), *module.children()]):
        for tensor in torch_private.unpacked(torch_private.script_constants(module)):
            if tensor.dim():
                yield Held(path, tensor, tensor.is_floating_point() or tensor.is_quantized)


def held_by(root: torch.nn.Module) -> Iterator[Held]:
    script: str | None = None
    for path, module in root.named_modules():
        yield from _own(path, module)
        inside = script is not None and path.startswith(f"{script}." if script else "")
        if isinstance(module, torch.jit.ScriptModule) and not inside:
            script = path
            yield from _inside_script(path, module)


def once_each(held: Iterable[Held]) -> list[Held]:
    """Leaves out lazy parameters that never ran, which have no size yet."""
    first: dict[Hashable, Held] = {}
    for each in held:
        if not torch.nn.parameter.is_lazy(each.tensor):
            first.setdefault(identity(each.tensor), each)
    return list(first.values())


def sizes(held: Held) -> dict[str, int]:
    count = held.tensor.numel()
    size = count * held.tensor.element_size()
    if not held.is_parameter:
        return {"buffers": count, "buffer_bytes": size}
    trainable = count if held.tensor.requires_grad else 0
    return {"parameters": count, "parameter_bytes": size, "trainable_parameters": trainable}
