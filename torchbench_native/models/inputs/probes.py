"""Makes more inputs like the given ones, because even a wrong trace is right on its example."""

from collections.abc import Callable, Iterator

import torch

from torchbench_native.models import trees
from torchbench_native.models.inputs.input_values import Arguments

Change = Callable[[torch.Tensor], torch.Tensor]


def _mirrored(values: torch.Tensor) -> torch.Tensor:
    """Mirrors values within their range, which flips most data-dependent branches."""
    low, high = values.min(), values.max()
    return -values if low < 0 < high else (high + low) - values


def _drawn_again(values: torch.Tensor) -> torch.Tensor:
    """Resamples a tensor from its own values, so that ids and indices stay valid."""
    generator = torch.Generator().manual_seed(values.numel())
    places = torch.randint(values.numel(), values.shape, generator=generator)
    return values.flatten()[places.to(values.device)]


def _half_masked(values: torch.Tensor) -> torch.Tensor:
    """Flips half of a uniform mask. A model traced on an all-ones mask may always ignore it."""
    first = values.flatten()[0]
    if not values.dim() or not bool(((first == 0) | (first == 1)) & (values == first).all()):
        return values
    masked = values.clone()
    masked[..., (values.shape[-1] + 1) // 2 :] = not first
    return masked


def _changed(arguments: Arguments, floats: Change | None, others: Change | None) -> Arguments:
    def change(tensor: torch.Tensor) -> torch.Tensor:
        how = floats if tensor.is_floating_point() else others
        if how is None or not trees.is_dense(tensor) or not tensor.numel():
            return tensor
        return torch.empty_like(tensor).copy_(how(tensor.detach()))

    return trees.map_tensors(change, arguments)


def _same(first: Arguments, second: Arguments) -> bool:
    pairs = zip(trees.tensors(first), trees.tensors(second), strict=True)
    return all(ours is theirs or torch.equal(ours, theirs) for ours, theirs in pairs)


def others_like(given: Arguments) -> Iterator[Arguments]:
    """Yields other inputs of the same shapes, most revealing first. The model may reject some."""
    seen = [given]
    for floats, others in (
        (_mirrored, None),
        (_drawn_again, _drawn_again),
        (_half_masked, _half_masked),
        (None, lambda values: values.flatten().flip(0).view(values.shape)),
        (_drawn_again, None),
        (lambda values: values * 0.5 + 0.25, None),  # for constants
    ):
        probe = _changed(given, floats, others)
        if not any(_same(probe, each) for each in seen):
            seen.append(probe)
            yield probe


def with_another_batch(given: Arguments, other: Arguments) -> Arguments | None:
    """Returns a larger batch with rows from both inputs, so that mixed-up rows would show.

    The batch has at least three rows. torch.export needs two or more.
    """
    first = next(iter(trees.tensors(given)), None)
    if first is None or not trees.is_dense(first) or first.dim() < 2 or not len(first):
        return None
    size = max(3, len(first) + 1)

    def grown(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
        if not trees.is_dense(ours) or ours.shape[:1] != first.shape[:1]:
            return ours
        return torch.cat([ours, theirs, ours])[:size].clone()

    return trees.with_tensors(given, map(grown, *map(trees.distinct_tensors, (given, other))))


def with_fewer_tokens(given: Arguments) -> Arguments | None:
    """Returns the inputs with a shorter sequence, or None if they hold no rows of token ids."""
    rows = (each for each in trees.tensors(given) if trees.is_dense(each) and each.dim() == 2)
    ids = next((each for each in rows if not each.is_floating_point()), None)
    if ids is None or ids.size(1) < 4:
        return None

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        is_as_long = trees.is_dense(tensor) and tensor.shape[:2] == ids.shape
        return tensor[:, : 3 * ids.size(1) // 4].clone() if is_as_long else tensor

    return trees.map_tensors(cut, given)
