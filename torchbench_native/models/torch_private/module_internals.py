"""Private attributes of nn.Module and DataLoader, and of accelerate's hooks."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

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


class LoaderFacts(NamedTuple):
    """What a DataLoader's iterator knows of its loader."""

    dataset: int  # its id, which tells one loader from another
    batch_size: int | None
    workers: int
    prefetched: int  # the most batches that its workers prepare ahead


def loader_iterator_class() -> type:
    return torch.utils.data.dataloader._BaseDataLoaderIter


def is_iterator(thing: object) -> bool:
    return isinstance(thing, torch.utils.data.dataloader._BaseDataLoaderIter)


def starts_an_epoch(loader_or_iterator: object) -> bool:
    return not getattr(loader_or_iterator, "_num_yielded", 0)


def loader_of(iterator: Any) -> LoaderFacts:
    size, workers = getattr(iterator._index_sampler, "batch_size", None), iterator._num_workers
    prefetched = workers * getattr(iterator, "_prefetch_factor", 0)
    return LoaderFacts(id(iterator._dataset), size, workers, prefetched)


def fetcher_classes() -> list[Any]:
    """The classes whose `fetch` makes one batch, in a worker or in the main process."""
    from torch.utils.data._utils import fetch

    return [fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher]


def runs_copies(module: torch.nn.Module) -> bool:
    """Whether a module compiles or replicates its children, so that they must not be wrapped."""
    return "_orig_mod" in module._modules or isinstance(module, torch.nn.DataParallel)


def wrap_call(module: torch.nn.Module, wrapper: Callable[..., Any]) -> None:
    """Makes each call of a module go through `wrapper(module, call, *args, **kwargs)`.

    It uses the attribute of `Module.compile`, which copies and pickles of the module leave out.
    """
    compiled, reference = vars(module).get("_compiled_call_impl"), weakref.ref(module)

    def call(*args: Any, **kwargs: Any) -> Any:
        own: Any = reference()  # a cycle would keep a deleted model in memory
        return wrapper(own, compiled or own._call_impl, *args, **kwargs)

    vars(module)["_compiled_call_impl"] = call


def attention_implementation(model: torch.nn.Module) -> str | None:
    """The attention that a transformers model uses, or None if it has no other to choose."""
    if not hasattr(model, "set_attn_implementation") or not getattr(model, "_supports_sdpa", True):
        return None
    return str(getattr(model.config, "_attn_implementation", None))
