"""Extracts the tensors from a model's output, and checks them."""

import ctypes
import inspect
import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import trees
from torchbench_native.results.notices import Notice

_LEAVES_SCANNED = 10_000
_VALUES_SCANNED = 1 << 16
_DENORMAL_SHARE = 0.01
# These are matched by name, because concurrent.futures, torch and multiprocessing share no base
# class.
_PENDING_TYPES = ("Future", "ApplyResult", "Thread")


def _by_path(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    is_object = not path and trees.is_plain_object(value)
    inside = trees.attributes(value) if is_object else trees.children(value)
    if inside is None:
        yield path, value
    else:
        for key, child in inside.items():
            yield from _by_path(child, f"{path}/{key}")


def _as_tensor(leaf: Any) -> torch.Tensor | None:
    if isinstance(leaf, float) or (isinstance(leaf, int) and leaf.bit_length() < 1000):
        return torch.tensor(float(leaf), dtype=torch.float64, device="cpu")
    if trees.is_array(leaf) and leaf.dtype.kind in "biufc":
        leaf = torch.from_numpy(leaf.astype(leaf.dtype.newbyteorder("=")))
    if not isinstance(leaf, torch.Tensor):
        return None
    tensor = leaf.dequantize() if leaf.is_quantized else leaf
    if tensor.is_meta:
        return None
    if tensor.is_nested:
        tensor = torch.cat([each.flatten() for each in tensor.unbind()])
    elif "sparse" in str(tensor.layout):  # its dense form might not fit in memory
        tensor = tensor.to_sparse_coo().coalesce().values()
    if not trees.is_dense(tensor):
        return None
    tensor = tensor.detach().to("cpu", copy=True)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def numbers_in(output: Any) -> dict[str, torch.Tensor]:
    """Returns an output's numbers as CPU copies, because the next call may overwrite them."""
    leaves = [*itertools.islice(_by_path(output), _LEAVES_SCANNED)]
    # For example, the output is only a cache.
    if not any(isinstance(leaf, torch.Tensor) for _, leaf in leaves):
        leaves += [(f"/held/{i}", each) for i, each in enumerate(trees.tensors_within(output))]
    return {path: tensor for path, leaf in leaves if (tensor := _as_tensor(leaf)) is not None}


def tensors_in(output: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in _by_path(output) if isinstance(leaf, torch.Tensor)]


def results_by_path(output: Any) -> dict[str, torch.Tensor]:
    """Returns an output's tensors by path, or else its arrays, which other runtimes return."""
    leaves = dict(_by_path(output))
    if tensors := {path: each for path, each in leaves.items() if isinstance(each, torch.Tensor)}:
        return tensors
    arrays = {path: _as_tensor(each) for path, each in leaves.items() if trees.is_array(each)}
    return {path: each for path, each in arrays.items() if each is not None}


def results_in(output: Any) -> list[torch.Tensor]:
    return [*results_by_path(output).values()]


def _is_pending(value: Any) -> bool:
    """Whether a value stands for work that another thread, process or event loop will finish."""
    kinds = {kind.__name__ for kind in type(value).__mro__}
    return inspect.isawaitable(value) or not kinds.isdisjoint(_PENDING_TYPES)


def refuse_unfinished(output: Any, name: str, from_factory: bool) -> None:
    """Raises an error if the call only set up its work, which would make it look very fast."""
    for leaf in itertools.islice(trees.leaves(output), _LEAVES_SCANNED):
        if isinstance(leaf, Iterator | AsyncIterator) or inspect.iscoroutine(leaf):
            if inspect.isgenerator(leaf) or inspect.iscoroutine(leaf):
                leaf.close()
            cause = f"{name} returned a {type(leaf).__name__}, so the call did none of its work."
            advice = "Time a function that runs it to the end, with list() or asyncio.run()."
            raise UsageError(cause, advice)
        if _is_pending(leaf):
            cause = (
                f"{name} returned a {type(leaf).__name__}, so the call may end before its work "
                "does."
            )
            advice = "Time a function that waits for it, and returns its result."
            raise UsageError(cause, advice)
    if isinstance(output, torch.nn.Module) and from_factory:
        cause = f"{name} returned a model when it was given the inputs."
        raise UsageError(cause, "Give a factory its arguments with --arg NAME=VALUE.")


def portable(tensor: torch.Tensor) -> tuple[tuple[int, ...], str, bytes]:
    name = "float32" if tensor.element_size() < 8 else "float64"
    name = name if tensor.is_floating_point() else "int64"
    dense = tensor.to(getattr(torch, name)).contiguous()
    data = bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
    return tuple(dense.shape), name, data


def _has_denormals(tensor: torch.Tensor) -> bool:
    if tensor.dtype not in (torch.float32, torch.float64, torch.bfloat16):
        return False
    if not trees.is_dense(tensor) or tensor.device.type != "cpu":
        return False
    sizes = tensor.detach().flatten()[:_VALUES_SCANNED].abs()
    denormal = (sizes > 0) & (sizes < torch.finfo(tensor.dtype).tiny)
    return int(denormal.sum()) > _DENORMAL_SHARE * len(sizes)


def _is_broken(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds NaN or infinity, other than the minus infinity of masked logits."""
    finite = tensor.isfinite()
    return not bool(finite.all() or (finite.any() and (finite | tensor.isneginf()).all()))


def value_notices(
    name: str, output: list[torch.Tensor], inputs: list[torch.Tensor], weights: list[torch.Tensor]
) -> list[Notice]:
    notices = []
    floats = [t for t in output if t.is_floating_point() and t.element_size() > 1]
    if any(map(_is_broken, floats)):
        advice = (
            "A broken model may run at a different speed. Check its weights, and use real inputs."
        )
        notices.append(Notice("nan_output", f"The output of {name} holds NaN or infinity.", advice))
    places = {"inputs": inputs, "weights": weights, "output": output}
    if found := [place for place, held in places.items() if any(map(_has_denormals, held))]:
        message = f"There are denormal numbers in the {' and '.join(found)} of {name}."
        advice = "Some CPUs are many times slower on them; see torch.set_flush_denormal(True)."
        notices.append(Notice("denormals", message, advice))
    return notices
