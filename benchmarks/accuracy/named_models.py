"""Published models, by name and with no other flag, beside calls that are written by hand."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.support.common import report, tool_json

TEXT = {"input_ids": (1, 128), "attention_mask": (1, 128)}
# For each name, its class and the shapes of a call, as its own documentation has them.
MODELS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "hf://google-t5/t5-small": ("AutoModelForSeq2SeqLM", TEXT | {"decoder_input_ids": (1, 128)}),
    "hf://facebook/detr-resnet-50": (
        "AutoModelForObjectDetection",
        {"pixel_values": (1, 3, 800, 800)},
    ),
    "hf://openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        {"input_features": (1, 80, 3000), "decoder_input_ids": (1, 128)},
    ),
    "timm://resnet18": ("", {"x": (1, 3, 224, 224)}),
}


def model_of(name: str) -> Any:
    import timm
    import transformers

    scheme, _, own = name.partition("://")
    if scheme == "timm":
        return timm.create_model(own, pretrained=True).eval()
    return getattr(transformers, MODELS[name][0]).from_pretrained(own).eval()


def _input(key: str, shape: tuple[int, ...]) -> torch.Tensor:
    if key == "attention_mask":
        return torch.ones(shape, dtype=torch.long)
    return torch.randint(1000, 20_000, shape) if key.endswith("_ids") else torch.randn(shape)


def by_hand(name: str) -> Callable[[], Any]:
    model, inputs = model_of(name), {key: _input(key, e) for key, e in MODELS[name][1].items()}
    return lambda: model(**inputs)


def main(_folder: Path) -> None:
    for name in MODELS:
        peer = f"{__name__}:by_hand@arg=name={name}"
        (paired,) = tool_json("compare", peer, name, "--margin", "3%")["comparisons"]
        ratio, bounds = paired["ratio"], "{:.3f} to {:.3f}".format(*paired["interval"] or (0, 99))
        report(f"{name}: time", bounds, "by hand", ratio, "within 3%", abs(ratio - 1) <= 0.03)
