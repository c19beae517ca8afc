"""The loss of a step, which is the model's own or --loss, and random targets if it needs any."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.nn import functional

from torchbench_native.errors import UsageError
from torchbench_native.models import outputs
from torchbench_native.models.diagnosis import gist
from torchbench_native.sources.factory import Factory
from torchbench_native.spec import ModelSpec

# Losses whose targets are class ids; other targets are shaped like the output.
_OF_CLASSES = ("crossentropy", "nll", "multimargin")
_SHORT_NAMES = {"ce": "crossentropy", "bce": "binarycrossentropy"}
_SHORT_NAMES["bcewithlogits"] = "binarycrossentropywithlogits"
_ADVICE = (
    "Use a name such as cross_entropy, mse or l1, or FILE.py:NAME for a function of (output, "
    "target)."
)


def _key(name: str) -> str:
    """Normalises a loss's name, so that cross_entropy and torch.nn.CrossEntropyLoss are equal."""
    key = name.rpartition(".")[2].lower().replace("_", "").replace("-", "").removesuffix("loss")
    return _SHORT_NAMES.get(key, key)


def _torchs_own(name: str) -> Callable[..., Any]:
    losses = (each for each in dir(functional) if re.search("_loss$|cross_entropy|kl_div", each))
    if (found := next((each for each in losses if _key(each) == _key(name)), None)) is None:
        raise UsageError(f"torch has no loss {name!r}.", _ADVICE)
    return getattr(functional, found)  # type: ignore[no-any-return]


def _weights_behind(tensors: Iterable[torch.Tensor]) -> set[int]:
    """Returns the ids of the weights that a backward pass from these tensors would reach."""
    seen: set[Any] = set()
    left = [each.grad_fn for each in tensors]
    while left:
        if (node := left.pop()) is not None and node not in seen:
            seen.add(node)
            left += [following for following, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _differentiable(output: Any) -> list[torch.Tensor]:
    return [each for each in outputs.tensors_in(output) if each.requires_grad]


def _named_loss(output: Any) -> torch.Tensor | None:
    loss = output.get("loss") if isinstance(output, Mapping) else None
    return loss if isinstance(loss, torch.Tensor) else None


def _has_own_loss(output: Any) -> bool:
    """Whether the output includes a loss.

    A scalar that does not depend on all the weights, such as CLIP's temperature, is not a loss.
    """
    if _named_loss(output) is not None:
        return True
    every = _differentiable(output)
    scalars = [each for each in every if not each.dim()]
    return bool(scalars) and _weights_behind(scalars) == _weights_behind(every)


def _own_loss(output: Any) -> torch.Tensor:
    if (loss := _named_loss(output)) is not None:
        return loss.mean() if loss.dim() else loss
    first, *others = (each for each in _differentiable(output) if not each.dim())
    return sum(others, first)  # a detector returns several losses


def _further_outputs(output: Any) -> list[int]:
    """Returns the indices of the outputs that reach weights which earlier outputs do not."""
    first, *others = _differentiable(output)
    reached, places = _weights_behind([first]), []
    for place, each in enumerate(others, 1):
        if new := _weights_behind([each]) - reached:
            reached |= new
            places.append(place)
    return places


class Loss:
    """A callable that returns the scalar loss for an output and an optional target."""

    def __init__(self, spec: ModelSpec, takes_tokens: bool) -> None:
        asked = spec.work.loss
        function = asked.target() if isinstance(asked, Factory) else asked
        if isinstance(function, str):
            function = _torchs_own(function)
        self._function = function() if isinstance(function, type) else function
        if asked is not None and not callable(self._function):
            raise UsageError(
                f"The loss is a {type(self._function).__name__}, which cannot be called.", _ADVICE
            )
        self._model_name, self._takes_tokens = spec.name, takes_tokens
        self._random_targets: dict[torch.Size, torch.Tensor] = {}
        self._is_own = self._is_undecided = asked is None  # the first output decides
        self._further: list[int] = []
        self._is_torchs, self._takes_target, self.name = True, True, "the model's own"
        if asked is not None:
            self._use(self._function)

    def _use(self, function: Any) -> None:
        self._function, self._is_own = function, False
        self.name = getattr(function, "__name__", type(function).__name__)
        self._is_torchs = (getattr(function, "__module__", None) or "torch.").startswith("torch.")
        if not self._is_torchs:
            called = getattr(function, "forward", function)
            self._takes_target = len(inspect.signature(called).parameters) > 1

    def _has_classes_last(self, scores: torch.Tensor, target: Any) -> bool:
        if isinstance(target, torch.Tensor):
            return scores.dim() > 2 and target.shape == scores.shape[:-1]
        return scores.dim() == 3 and self._takes_tokens

    def _looks_like_classes(self, scores: torch.Tensor, target: Any) -> bool:
        if isinstance(target, torch.Tensor):
            return not target.is_floating_point() and target.numel() < scores.numel()
        return (scores.dim() == 2 or self._has_classes_last(scores, None)) and scores.size(-1) > 1

    def _random_target(self, scores: torch.Tensor) -> torch.Tensor:
        if scores.shape not in self._random_targets:
            chance, shape = torch.Generator().manual_seed(0), [*scores.shape]
            are_classes = _key(self.name) in _OF_CLASSES
            if are_classes if self._is_torchs else self._looks_like_classes(scores, None):
                classes = shape.pop(
                    -1 if self._has_classes_last(scores, None) or not shape[1:] else 1
                )
                made = torch.randint(classes, shape, generator=chance, device="cpu")
            else:
                made = torch.rand(shape, generator=chance, device="cpu").to(scores.dtype)
            self._random_targets[scores.shape] = made.to(scores.device)
        return self._random_targets[scores.shape]

    def _scores(self, output: Any) -> torch.Tensor:
        scores = next(iter(_differentiable(output)), None)
        if scores is None:
            cause = f"No output of {self._model_name} depends on anything trainable."
            raise UsageError(
                cause, "Use a model that is not frozen, and that does not detach its output."
            )
        return scores

    def _computed(self, output: Any, target: Any) -> Any:
        if not self._takes_target:
            return self._function(output)
        scores = self._scores(output)
        target = self._random_target(scores) if target is None else target
        if not self._is_torchs:
            return self._function(output, target)
        if _key(self.name) in _OF_CLASSES:
            if self._has_classes_last(scores, target):
                scores, target = scores.flatten(0, -2), target.flatten()
        elif target.shape != scores.shape and target.numel() == scores.numel():
            target = target.reshape(scores.shape)  # otherwise the loss would broadcast it
        if _key(self.name) not in _OF_CLASSES and not target.is_floating_point():
            target = target.to(scores.dtype)
        return self._function(scores, target)

    def __call__(self, output: Any, target: Any) -> torch.Tensor:
        if self._is_undecided and not _has_own_loss(output):
            are_classes = self._looks_like_classes(self._scores(output), target)
            self._use(functional.cross_entropy if are_classes else functional.mse_loss)
            self._further = _further_outputs(output)
        self._is_undecided = False
        if self._is_own:
            return _own_loss(output)
        try:
            loss = self._computed(output, target)
        except (TypeError, IndexError, AttributeError) as error:
            cause = f"The loss {self.name} does not fit {self._model_name}: {gist(error)}."
            raise UsageError(cause, _ADVICE) from error
        if not isinstance(loss, torch.Tensor) or not loss.requires_grad:
            cause = f"The loss {self.name} returned nothing that can be differentiated."
            raise UsageError(cause, "Have it return a tensor that is computed from the output.")
        loss = loss.mean() if loss.dim() else loss
        for place in self._further:  # so that a second tower or head is trained too
            loss = loss + _differentiable(output)[place].square().mean()
        return loss
