"""Makes inputs like the given ones, with other values that the model should accept as well."""

from collections.abc import Callable
from typing import Any

import torch

from torchbench_native.models import trees
from torchbench_native.models.inputs.input_values import Arguments

_LARGEST_CHANGE = 0.25


def _has_many_values(tensor: torch.Tensor) -> bool:
    """Whether a tensor has more than two distinct values, and so is not a mask."""
    return bool(((tensor != tensor.min()) & (tensor != tensor.max())).any())


def _is_sorted(tensor: torch.Tensor) -> bool:
    """Whether the values are sorted, as positions, offsets and lengths usually are."""
    steps = torch.atleast_1d(tensor).long().diff()
    return bool((steps >= 0).all() or (steps <= 0).all())


# The first of these tests that matches any tensor selects the tensors to change. Masks, positions
# and ids often have to fit each other, so they are changed only if nothing else can be.
_CHOICES: tuple[Callable[[torch.Tensor], bool], ...] = (
    lambda each: each.is_floating_point() and _has_many_values(each),
    lambda each: not each.is_floating_point() and not _is_sorted(each),
    torch.is_floating_point,
)


def _changed(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    """Perturbs a tensor within its range: floats shrink, and integers move towards the minimum."""
    # Each tensor starts from the same seed, because two models may order their inputs differently.
    generator = torch.Generator().manual_seed(seed)
    noise = torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu")
    noise, result = noise.to(tensor.device), torch.empty_like(tensor)
    if not tensor.is_floating_point():
        whole = tensor.long()
        return result.copy_(whole - ((noise < 0.5) & (whole > whole.min())).long())
    change = _LARGEST_CHANGE * noise
    return result.copy_(tensor * (1 - change) if tensor.any() else change)


def _as_tensor(leaf: Any) -> torch.Tensor | None:
    """Returns a value as a tensor, or None if it is of a kind that is never changed."""
    if trees.is_array(leaf) and leaf.dtype.kind in "if" and leaf.dtype.isnative:
        leaf = torch.from_numpy(leaf.copy())
    if not isinstance(leaf, torch.Tensor) or not trees.is_dense(leaf) or not leaf.numel():
        return None
    is_float8 = leaf.is_floating_point() and leaf.element_size() == 1
    return None if leaf.is_complex() or is_float8 or leaf.dtype == torch.bool else leaf.detach()


def with_new_values(arguments: Arguments, seed: int) -> Arguments | None:
    """Returns the arguments with new values, or None if nothing can be changed.

    The result depends only on the arguments and the seed, so it is the same in every process.
    """
    leaves = {id(leaf): leaf for leaf in trees.leaves(arguments)}
    tensors = {key: own for key, leaf in leaves.items() if (own := _as_tensor(leaf)) is not None}
    choices = ([key for key, each in tensors.items() if matches(each)] for matches in _CHOICES)
    new: dict[int, Any] = {}
    for key in next(filter(None, choices), ()):
        changed, old = _changed(tensors[key], seed), leaves[key]
        is_array = trees.is_array(old)
        new[key] = changed.numpy() if is_array else changed.requires_grad_(old.requires_grad)
    return trees.map_leaves(lambda leaf: new.get(id(leaf), leaf), arguments) if new else None
