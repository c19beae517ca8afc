"""What a model holds: parameters and buffers, each counted once, where it is first met."""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import torch

from torchbench_native.host.analysis.formulas import values_per_element
from torchbench_native.models import torch_private

_OPAQUE = torch.ScriptObject


class Held(NamedTuple):
    """A parameter or a buffer, and the module that holds it."""

    path: str  # of the module that holds it
    tensor: torch.Tensor
    is_parameter: bool
    half: bool = False  # it is stored in 16 bits, and was unpacked to 32
    original: torch.Tensor | None = None  # that it stands in for, once offloading has untied them


def identity(tensor: torch.Tensor) -> Hashable:
    """Tied weights come back from a file as separate tensors over the same memory."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_nested or not tensor.numel():
        return id(tensor)
    if parts := _parts(tensor):
        return tuple(map(identity, parts))
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return id(tensor)
    # A decoder may hold the transpose of its encoder's weight.
    extent = sorted(zip(tensor.shape, tensor.stride(), strict=True))
    memory = torch_private.storage_id(tensor) if tensor.is_meta else tensor.data_ptr()
    return (
        tensor.device,
        memory,
        tensor.storage_offset() if tensor.is_meta else 0,
        *extent,
        tensor.dtype,
    )


def _parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """What a sparse tensor or a subclass is stored as."""
    if "sparse" in str(tensor.layout):
        return torch_private.sparse_parts(tensor)
    return torch_private.inner_tensors(tensor)


def _stored_bytes(tensor: torch.Tensor) -> int:
    if parts := _parts(tensor):
        return sum(map(_stored_bytes, parts))
    if tensor.dtype in (torch.quint4x2, torch.quint2x4):  # whose numel counts values, not bytes
        return tensor.untyped_storage().nbytes()
    return tensor.numel() * tensor.element_size()


def _values(tensor: torch.Tensor) -> int:
    """Several may be packed into one element."""
    if shape := getattr(getattr(tensor, "quant_state", None), "shape", None):  # bitsandbytes
        return math.prod(shape)
    return tensor.numel() * values_per_element(tensor)


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _own(path: str, module: torch.nn.Module) -> Iterator[Held]:
    parameters, buffers = torch_private.own_weights(module)
    if packed := [value for value in vars(module).values() if type(value) is _OPAQUE]:
        half = vars(module).get("dtype") == torch.float16
        for each in torch_private.unpacked(packed):
            yield Held(path, each, True, half and each.dim() == 2)
    if "_hf_hook" in vars(module):
        for name, each in module.named_parameters(recurse=False):
            yield Held(path, each, True, original=torch_private.offloaded_original(module, name))
    else:
        yield from [Held(path, each, True) for each in parameters]
    # to_mkldnn turns parameters into buffers.
    yield from [Held(path, each, each.is_mkldnn) for each in buffers]


def _inside_script(path: str, module: torch.jit.ScriptModule) -> Iterator[Held]:
    """Quantised weights are attributes, and freezing or tracing a function makes constants."""
    for owner, value in torch_private.packed_attributes(module):
        yield from (Held(joined(path, owner), each, True) for each in torch_private.unpacked(value))
    if not hasattr(module, "training") or not ([*module.parameters(), *module.children()]):
        for tensor in torch_private.unpacked(torch_private.script_constants(module)):
            if tensor.dim():
                yield Held(path, tensor, tensor.is_floating_point() or tensor.is_quantized)


def held_by(root: torch.nn.Module) -> Iterator[Held]:
    script: str | None = None
    # transformers knows its ties even when the weights are offloaded to a disk.
    ties = vars(root).get("all_tied_weights_keys", {}) if "_hf_hook" in vars(root) else {}
    named = dict(root.named_parameters()) if ties else {}
    repeats = [named[name] for name in ties if name in named and ties[name] in named]
    for path, module in root.named_modules():
        own = _own(path, module)
        yield from (each for each in own if not any(each.tensor is one for one in repeats))
        inside = script is not None and path.startswith(f"{script}." if script else "")
        if isinstance(module, torch.jit.ScriptModule) and not inside:
            script = path
            yield from _inside_script(path, module)


def once_each(held: Iterable[Held]) -> list[Held]:
    """Leaves out lazy parameters that never ran, which have no size yet."""
    first: dict[Hashable, Held] = {}
    for each in held:
        if not torch.nn.parameter.is_lazy(each.tensor):
            first.setdefault(
                identity(each.tensor if each.original is None else each.original), each
            )
    return list(first.values())


def sizes(held: Held) -> dict[str, int]:
    count = _values(held.tensor)
    size = 2 * count if held.half else _stored_bytes(held.tensor)
    if not held.is_parameter:
        return {"buffers": count, "buffer_bytes": size}
    trainable = count if held.tensor.requires_grad else 0
    return {"parameters": count, "parameter_bytes": size, "trainable_parameters": trainable}
