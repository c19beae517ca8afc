"""How well two outputs agree, by the figure that fits them. 1 is perfect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from torchbench_native.errors import UsageError

Kind = Literal["cosine", "top1", "relative"]
_EMBEDDING = re.compile(r"(?i)(sentence|text|image)_embed|^embed|hidden_state$|pool|features$")
_LOGITS = re.compile(r"(?i)logit|prob")


@dataclass(frozen=True)
class Figure:
    """What is compared, and which of a model's outputs are."""

    kind: Kind
    outputs: Sequence[int]
    in_words: str

    def essence(
        self, outputs: Sequence[torch.Tensor], mask: torch.Tensor | None
    ) -> list[torch.Tensor]:
        """All that `score` needs of one example's outputs. Padding is left out."""
        found = []
        for tensor in (outputs[index].float().cpu() for index in self.outputs):
            is_padded = mask is not None and tensor.dim() == 3 and tensor.shape[:2] == mask.shape
            real = mask.cpu().bool() if is_padded and mask is not None and mask.any() else None
            if self.kind == "top1":
                tensor = tensor.argmax(1 if tensor.dim() > 3 else -1)
            if self.kind == "cosine" and tensor.dim() == 3:
                weights = torch.ones(tensor.shape[:2]) if real is None else real
                tensor = tensor.where(weights[..., None].bool(), 0).sum(1)
            elif real is not None:
                tensor = tensor[real]
            found.append(tensor.clone())
        return found

    def score(self, expected: Sequence[torch.Tensor], found: Sequence[torch.Tensor]) -> float:
        """That of the output which agrees least."""
        return min(map(_SCORES[self.kind], expected, found))


def _cosine(expected: torch.Tensor, found: torch.Tensor) -> float:
    ours, theirs = (torch.atleast_2d(each).flatten(1).double() for each in (expected, found))
    cosines = torch.cosine_similarity(ours, theirs, eps=1e-30).nan_to_num(0)
    return min(1.0, float(cosines.where((ours != theirs).any(1), 1).mean()))


def _top1(expected: torch.Tensor, found: torch.Tensor) -> float:
    return float((expected == found).double().mean())


def _relative(expected: torch.Tensor, found: torch.Tensor) -> float:
    finite = expected.isfinite()  # minus infinity masks logits
    ours, theirs = expected[finite].double(), found[finite].double()
    if torch.equal(ours, theirs):
        return 1.0
    return max(0.0, 1 - float(((ours - theirs).norm() / ours.norm()).nan_to_num(1)))


_SCORES = {"cosine": _cosine, "top1": _top1, "relative": _relative}


def _is_row_of_floats(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dim() >= 1 and tensor.size(-1) > 1


def _ends_in_a_classifier(module: torch.nn.Module | None, width: int) -> bool:
    """A file shows no layers. Top-1 is then the safer guess: on embeddings, it is too strict."""
    weights = [each for each in module.parameters() if each.dim() > 1] if module else []
    if not weights or getattr(module, "num_classes", None) == width:
        return True
    assert module is not None
    last = [each for each in module.modules() if next(each.parameters(False), None) is not None][-1]
    return any(each.dim() > 1 and len(each) == width for each in last.parameters(False))


def _kind_of_unnamed(tensor: torch.Tensor, module: torch.nn.Module | None) -> Kind:
    if not _is_row_of_floats(tensor) or tensor.dim() not in (2, 3):
        return "relative"
    lengths = tensor.float().norm(dim=-1)
    if torch.allclose(lengths, torch.ones_like(lengths), atol=1e-2) and bool((tensor < 0).any()):
        return "cosine"
    return "top1" if _ends_in_a_classifier(module, tensor.size(-1)) else "cosine"


def _described(kind: Kind, chosen: Sequence[int], names: Sequence[str], pools: bool) -> str:
    which = " and ".join(names[index] for index in chosen[:3]) + (" and more" if chosen[3:] else "")
    return {
        "cosine": f"the cosine of {which}{', averaged over its tokens' if pools else ''}",
        "top1": f"how often the top class of {which} is the same",
        "relative": f"1 less the relative error of {which}",
    }[kind]


def figure_for(
    outputs: Sequence[torch.Tensor],
    names: Sequence[str],
    module: torch.nn.Module | None,
    asked: Kind | None,
) -> Figure:
    rows = [index for index, each in enumerate(outputs) if _is_row_of_floats(each)]
    logits = [index for index in rows if _LOGITS.search(names[index])]
    embeddings = [index for index in rows if _EMBEDDING.search(names[index])]
    finished = [index for index in embeddings if "embed" in names[index].lower()]
    kind = asked or ("top1" if logits and not finished else "cosine" if embeddings else None)
    if kind is None:
        is_lone_and_unnamed = len(outputs) == 1 and not _LOGITS.search(names[0])
        kind = _kind_of_unnamed(outputs[0], module) if is_lone_and_unnamed else "relative"
    chosen = {
        "top1": logits or rows[:1],
        "cosine": finished or embeddings[:1] or rows[:1],
        "relative": [*range(len(outputs))],
    }[kind]
    if not chosen:
        raise UsageError(f"--metric {kind} needs an output with rows of floats.", "Use relative.")
    pools = any(outputs[index].dim() == 3 for index in chosen)
    rest = " (its other outputs are left out)" if len(chosen) < len(outputs) else ""
    return Figure(kind, chosen, _described(kind, chosen, names, pools) + rest)
