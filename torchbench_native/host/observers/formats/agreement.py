"""Scores how well a form's outputs agree with the original's, with a suitable metric for each.

A score of 1 is perfect agreement. Every output is scored, and a form gets its lowest score.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from torchbench_native.errors import UsageError
from torchbench_native.stats import channels

Kind = Literal["cosine", "top1", "relative"]
_EMBEDDING = re.compile(r"(?i)embed|hidden_state|pool|features$")
_LOGITS = re.compile(r"(?i)logit|prob")
_FEWEST_TO_SHOW_ONE_CLASS = 4


@dataclass(frozen=True)
class Metric:
    """One way of comparing, and the outputs that it is used for."""

    kind: Kind
    outputs: Sequence[int]
    in_words: str
    pools: bool = False  # a cosine is taken after averaging over the tokens

    def essence(
        self, outputs: Sequence[torch.Tensor], mask: torch.Tensor | None
    ) -> list[torch.Tensor]:
        """Reduces one example's outputs to what `score` needs, without padding."""
        found = []
        for tensor in (outputs[index].cpu() for index in self.outputs):
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            is_padded = mask is not None and tensor.dim() == 3 and tensor.shape[:2] == mask.shape
            if is_padded and mask is not None and mask.any():
                tensor = tensor[mask.cpu().bool()][None]
            found.append(_top_classes(tensor) if self.kind == "top1" else tensor.clone())
        return found

    def score(self, expected: Sequence[torch.Tensor], found: Sequence[torch.Tensor]) -> float:
        """Returns the score of the output that agrees least."""
        return min(map(self._score_of_one, expected, found))

    def _score_of_one(self, expected: torch.Tensor, found: torch.Tensor) -> float:
        # For example, a detector found a different number of boxes.
        if expected.shape != found.shape:
            return 0.0
        if not expected.is_floating_point():  # class or token ids must match exactly
            return float((expected == found).double().mean().nan_to_num(1))
        finite = expected.isfinite()  # masked logits are minus infinity
        if not torch.equal(finite, found.isfinite()):
            return 0.0
        ours, theirs = (each.double().where(finite, 0) for each in (expected, found))
        if self.kind == "cosine":
            return _cosine(ours, theirs, self.pools)
        return max(0.0, 1 - channels.relative_norm_error(ours.numpy(), theirs.numpy()))


def _top_classes(scores: torch.Tensor) -> torch.Tensor:
    """Returns the top class of each row, or -1 for a row with NaN, which argmax ranks highest."""
    axis = 1 if scores.dim() > 3 else -1
    return scores.argmax(axis).where(~scores.isnan().any(axis), -1)


def _cosine(expected: torch.Tensor, found: torch.Tensor, pools: bool) -> float:
    # Channels are rescaled, because many transformers have a few huge channels that would otherwise
    # dominate the cosine.
    scales = torch.from_numpy(channels.scales(expected.numpy(), [-1])).clamp(min=1e-300)
    ours, theirs = (torch.atleast_2d(each / scales) for each in (expected, found))
    if ours.dim() == 3:
        ours, theirs = (each.sum(1) if pools else each.flatten(0, 1) for each in (ours, theirs))
    ours, theirs = ours.flatten(1), theirs.flatten(1)
    cosines = torch.cosine_similarity(ours, theirs, eps=1e-30).nan_to_num(0)
    return min(1.0, float(cosines.where((ours != theirs).any(1), 1).mean()))


def _is_row_of_floats(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dim() >= 1 and tensor.size(-1) > 1


def _ends_in_a_classifier(module: torch.nn.Module | None, width: int) -> bool:
    """Whether the module's last layer looks like a classifier of this width.

    A model file shows no layers, and is assumed to be a classifier. Top-1 is the safer guess,
    because on embeddings it errs on the strict side.
    """
    weights = [] if module is None else [each for each in module.parameters() if each.dim() > 1]
    if not weights or getattr(module, "num_classes", None) == width:
        return True
    assert module is not None
    last = [each for each in module.modules() if next(each.parameters(False), None) is not None][-1]
    return any(each.dim() > 1 and len(each) == width for each in last.parameters(False))


def _mixes_scales(samples: Sequence[torch.Tensor]) -> bool:
    """Whether an output's channels are different quantities, like a detector's boxes and scores."""
    alike = torch.cat([each for each in samples if each.shape == samples[0].shape])
    values = alike.double().cpu().nan_to_num(0, 0, 0).numpy()
    scales = channels.scales(values, range(1, values.ndim))
    return bool(scales.min() < scales.max())


def _kind_of_unnamed(samples: Sequence[torch.Tensor], module: torch.nn.Module | None) -> Kind:
    first = samples[0]
    if first.dim() not in (2, 3) or _mixes_scales(samples):
        return "relative"
    lengths = first.float().norm(dim=-1)
    if torch.allclose(lengths, torch.ones_like(lengths), atol=1e-2) and bool((first < 0).any()):
        return "cosine"
    return "top1" if _ends_in_a_classifier(module, first.size(-1)) else "cosine"


def _has_one_top_class(samples: Sequence[torch.Tensor]) -> bool:
    """Whether all samples have the same top class, so a constant output would get perfect top-1."""
    return len(torch.cat([_top_classes(each).flatten().cpu() for each in samples]).unique()) == 1


def _kind_of(
    samples: Sequence[torch.Tensor], name: str, is_alone: bool, module: torch.nn.Module | None
) -> Kind:
    kind: Kind = "relative"
    if _is_row_of_floats(samples[0]):
        if _LOGITS.search(name):
            kind = "top1"
        elif _EMBEDDING.search(name):
            kind = "cosine"
        elif is_alone:
            kind = _kind_of_unnamed(samples, module)
    is_uninformative = len(samples) >= _FEWEST_TO_SHOW_ONE_CLASS and kind == "top1"
    return "relative" if is_uninformative and _has_one_top_class(samples) else kind


def _described(kind: Kind, names: Sequence[str], pools: bool) -> str:
    which = " and ".join(names[:3]) + (" and more" if names[3:] else "")
    return {
        "cosine": f"the cosine of {which}{', averaged over tokens' if pools else ''}",
        "top1": f"how often the top class is the same, in {which}",
        "relative": f"1 minus the relative error of {which}",
    }[kind]


def metrics_for(
    samples: Sequence[Sequence[torch.Tensor]],
    names: Sequence[str],
    module: torch.nn.Module | None,
    asked: Kind | None,
) -> list[Metric]:
    """Chooses metrics that cover every output. `samples` holds a few outputs of the original."""
    columns = [*zip(*samples, strict=False)]
    kinds = [
        _kind_of(column, name, len(columns) == 1, module)
        for column, name in zip(columns, names, strict=True)
    ]
    rows = [index for index, column in enumerate(columns) if _is_row_of_floats(column[0])]
    if asked is not None:
        logits = [index for index in rows if _LOGITS.search(names[index])]
        chosen = {"top1": logits or rows[:1], "cosine": rows, "relative": range(len(kinds))}[asked]
        if not chosen:
            cause = f"--metric {asked} needs an output with rows of floats."
            raise UsageError(cause, "Use --metric relative.")
        kinds = [asked if index in chosen else kind for index, kind in enumerate(kinds)]
    metrics = []
    for kind in dict.fromkeys(kinds):
        own = [index for index, each in enumerate(kinds) if each == kind]
        of_tokens = [index for index in own if columns[index][0].dim() == 3]
        is_named = asked or all(_EMBEDDING.search(names[index]) for index in of_tokens)
        pools = kind == "cosine" and bool(of_tokens and is_named)
        metrics.append(Metric(kind, own, _described(kind, [names[i] for i in own], pools), pools))
    return metrics
