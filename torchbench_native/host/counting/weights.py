"""Finds a model's parameters and buffers, and counts each once, in the first module that has it."""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import torch

from torchbench_native.host.counting.formulas import values_per_element
from torchbench_native.models.torch_private import jit_internals, module_internals, tensor_internals

_OPAQUE = torch.ScriptObject


class Held(NamedTuple):
    """A parameter or a buffer, and the module that holds it."""

    path: str  # of the module that holds it
    tensor: torch.Tensor
    is_parameter: bool
    half: bool = False  # it is stored in 16 bits, and was unpacked to 32
    # Identifies the weight when unpacking or offloading has created separate tensors for it.
    key: Hashable = None


def identity(tensor: torch.Tensor) -> Hashable:
    """Returns a key that is equal for tensors that hold the same weight.

    Tied weights are loaded from a file as separate tensors over the same memory.
    """
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_nested or not tensor.numel():
        return id(tensor)
    if parts := _parts(tensor):
        return tuple(map(identity, parts))
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return id(tensor)
    # The key is the memory span, because a decoder may hold its encoder's weight in another shape.
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    span, start = sum((size - 1) * step for size, step in steps), tensor.data_ptr()
    memory = (
        (tensor_internals.storage_id(tensor), tensor.storage_offset()) if tensor.is_meta else start
    )
    return tensor.device, memory, span, tensor.numel(), tensor.dtype


def _parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Returns the plain tensors that store a sparse tensor or a tensor subclass."""
    if "sparse" in str(tensor.layout):
        return tensor_internals.sparse_parts(tensor)
    return tensor_internals.inner_tensors(tensor)


def stored_bytes(tensor: torch.Tensor) -> int:
    if parts := _parts(tensor):
        return sum(map(stored_bytes, parts))
    if tensor.dtype in (torch.quint4x2, torch.quint2x4):  # their numel counts values, not bytes
        return tensor.untyped_storage().nbytes()
    return tensor.numel() * tensor.element_size()


def _values(tensor: torch.Tensor) -> int:
    """The number of values in a tensor. Several values may be packed into one element."""
    if shape := getattr(getattr(tensor, "quant_state", None), "shape", None):  # bitsandbytes
        return math.prod(shape)
    return tensor.numel() * values_per_element(tensor)


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _unpacked(path: str, packed: torch.ScriptObject) -> Iterator[Held]:
    for index, each in enumerate(jit_internals.unpacked(packed)):
        # A quantised layer's matrix unpacks to float32 only if it is stored as float16.
        half = jit_internals.is_quantised(packed) and each.dim() == 2 and each.is_floating_point()
        yield Held(path, each, True, half, (hash(packed), index) if each.dim() > 1 else None)


def _own(path: str, module: torch.nn.Module) -> Iterator[Held]:
    parameters, buffers = module_internals.own_weights(module)
    if "_hf_hook" in vars(module):
        for name, each in module.named_parameters(recurse=False):
            original = module_internals.offloaded_original(module, name)
            yield Held(path, each, True, key=None if original is None else identity(original))
    else:
        yield from [Held(path, each, True) for each in parameters]
    for packed in [value for value in vars(module).values() if type(value) is _OPAQUE]:
        yield from _unpacked(path, packed)
    if any(each.is_mkldnn for each in buffers):  # to_mkldnn turns parameters into buffers
        for name, buffer in module_internals.buffer_table(module).items():
            if buffer is not None:
                yield Held(path, buffer, buffer.is_mkldnn and not name.startswith("running_"))
    else:
        yield from [Held(path, each, False) for each in buffers]


def _inside_script(path: str, module: torch.jit.ScriptModule) -> Iterator[Held]:
    """Yields the weights of a TorchScript module that are neither parameters nor buffers.

    Quantised weights are attributes. Freezing, or tracing a function, turns weights into constants.
    """
    for owner, packed in jit_internals.packed_attributes(module):
        yield from _unpacked(joined(path, owner), packed)
    if not hasattr(module, "training") or not ([*module.parameters(), *module.children()]):
        for tensor in jit_internals.unpacked(jit_internals.script_constants(module)):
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
    """Removes duplicates, and lazy parameters that never ran and so have no size yet."""
    first: dict[Hashable, Held] = {}
    for each in held:
        if not torch.nn.parameter.is_lazy(each.tensor):
            first.setdefault(each.key or identity(each.tensor), each)
    return list(first.values())


def sizes(held: Held) -> dict[str, int]:
    count = _values(held.tensor)
    size = 2 * count if held.half else stored_bytes(held.tensor)
    if not held.is_parameter:
        return {"buffers": count, "buffer_bytes": size}
    trainable = count if held.tensor.requires_grad else 0
    return {"parameters": count, "parameter_bytes": size, "trainable_parameters": trainable}
