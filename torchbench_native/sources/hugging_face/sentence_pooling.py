"""The pooling of a sentence-transformers model, which turns its tokens into one embedding.

It is read from the model's own files, so that opening one needs nothing besides transformers.
"""

import contextlib
import inspect
import json
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.results.notices import Notice
from torchbench_native.sources.hugging_face.hub import Repository
from torchbench_native.sources.hugging_face.pooling_hook import add_pooling

MODULES = "modules.json"
_WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
_OLDER_NAMES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


def _stages(folder: Path) -> list[tuple[str, str]]:
    """The kind and the subfolder of each stage after the encoder."""
    if not (folder / MODULES).is_file():
        return []
    stages = json.loads((folder / MODULES).read_bytes())[1:]
    return [(each["type"].rpartition(".")[2], each["path"]) for each in stages]


def is_described_in(folder: Path) -> bool:
    return any(kind == "Pooling" for kind, _ in _stages(folder))


def fetch(repository: Repository, with_weights: bool) -> None:
    """Downloads the stages' files. `add_to` reports any that could not be had."""

    def download(name: str) -> bool:
        with contextlib.suppress(UsageError):
            return bool(repository.download(name, announce=False))
        return False

    download(MODULES)
    for kind, path in _stages(repository.folder):
        if kind in ("Pooling", "Dense"):
            download(f"{path}/config.json")
        if kind == "Dense" and with_weights:
            any(download(f"{path}/{name}") for name in _WEIGHT_NAMES)


def _modes(folder: Path) -> list[str]:
    config = json.loads((folder / "config.json").read_bytes())
    named = config.get("pooling_mode") or [v for k, v in _OLDER_NAMES.items() if config.get(k)]
    return [named] if isinstance(named, str) else named


def _dense(folder: Path, with_weights: bool) -> list[Any]:
    import torch
    from transformers.modeling_utils import load_state_dict

    config = json.loads((folder / "config.json").read_bytes())
    linear = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
    if with_weights:
        paths = [folder / name for name in _WEIGHT_NAMES]
        saved = load_state_dict(str(next(filter(Path.exists, paths), paths[0])))
        linear.load_state_dict({k.removeprefix("linear."): v for k, v in saved.items()})
    return [linear, getattr(torch.nn, config["activation_function"].rpartition(".")[2])()]


def _left_out(name: str, reason: str) -> list[Notice]:
    message = f"Only the encoder of {name} is measured, without its pooling, since {reason}."
    advice = "To include it, write a factory that builds the model with sentence-transformers."
    return [Notice("without_pooling", message, advice)]


def add_to(model: Any, folder: Path, name: str, with_weights: bool) -> list[Notice]:
    """Makes the encoder's `pooler_output` the sentence embedding, if the folder describes one."""
    import torch

    if not is_described_in(folder):
        return []
    stages = [each for each in _stages(folder) if each[0] != "Dropout"]
    kinds = [kind for kind, _ in stages]
    if kinds[0] != "Pooling" or {*kinds[1:]} - {"Dense", "Normalize"}:
        return _left_out(name, f"it has the stages {', '.join(kinds)}")
    if "For" in type(model).__name__:
        return _left_out(name, f"it was built as {type(model).__name__}")
    try:
        modes = _modes(folder / stages[0][1])
        dense = (folder / path for kind, path in stages if kind == "Dense")
        layers = [each for path in dense for each in _dense(path, with_weights)]
    except FileNotFoundError:
        return _left_out(name, "some of its files are missing")
    if layers:
        model.sentence_head = torch.nn.Sequential(*layers).to(model.device, model.dtype)
    add_pooling(model, modes, "Normalize" in kinds)
    return []


def lines_for(model: Any) -> list[str] | None:
    """The code that gives an encoder this model's pooling, which is empty if it has none.

    It is None if the pooling has weights, since the whole model must then be saved.
    """
    if hasattr(model, "sentence_head"):
        return None
    if (how := getattr(model, "sentence_pooling", None)) is None:
        return []
    source = inspect.getsource(add_pooling)
    return ["from typing import Any", "", source, "add_pooling(model, {!r}, {!r})".format(*how)]
