"""Private attributes of nn.Module and DataLoader, and of accelerate's hooks."""

import torch

from torchbench_native.models.torch_private.compile_internals import uncompiled


def execution_device(module: torch.nn.Module) -> torch.device | None:
    """The device on which accelerate's hook runs the module."""
    hook = vars(module).get("_hf_hook")
    devices = (getattr(each, "execution_device", None) for each in getattr(hook, "hooks", [hook]))
    return next((torch.device(each) for each in devices if each is not None), None)


def offloaded_original(module: torch.nn.Module, name: str) -> torch.Tensor | None:
    """Returns the real tensor for a weight that accelerate offloaded, or None if it is on disk."""
    by_name = getattr(vars(module).get("_hf_hook"), "weights_map", None)
    store = getattr(by_name, "dataset", None)
    held = store if isinstance(store, dict) else getattr(store, "state_dict", None) or {}
    return held.get(f"{getattr(by_name, 'prefix', '')}{name}")


def type_name(module: torch.nn.Module) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return str(module._c._type().name())
    return type(uncompiled(module)).__name__


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def buffer_table(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    return module._buffers


def own_weights(module: torch.nn.Module) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Returns a module's own parameters and buffers, much faster than the public API does."""
    return (
        [each for _, each in module._parameters.items() if each is not None],
        [each for _, each in module._buffers.items() if each is not None],
    )


def prefetching_of(thing: object) -> tuple[int, int | None] | None:
    """Returns the worker count and prefetch factor of a DataLoader or its iterator."""
    if isinstance(thing, torch.utils.data.DataLoader):
        return thing.num_workers, thing.prefetch_factor
    if isinstance(thing, torch.utils.data.dataloader._BaseDataLoaderIter):
        return thing._num_workers, getattr(thing, "_prefetch_factor", None)
    return None
