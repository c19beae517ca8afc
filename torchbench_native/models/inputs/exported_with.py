"""Finds the companions of a model file: its config, tokeniser and notes from `formats`."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.inputs.free_sizes import Declared

# `formats --keep` writes this folder, with the original's tokeniser or processor, and the index.
KEPT_FOLDER, KEPT_INDEX = "torchbench-inputs", "inputs.json"
_PREPROCESSORS = ("tokenizer.json", "tokenizer_config.json", "preprocessor_config.json")
# Names the library whose transform turns an image into a tensor, with the settings or weights that
# it needs.
ImageRecipe = Mapping[str, Any]


@dataclass(frozen=True)
class Companions:
    """What was found beside a model file.

    `folder` holds a tokeniser or a processor. Only a file kept by `formats` has a `signature`.
    """

    folder: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    signature: list[Declared] | None = None
    channels_last: bool = False
    image_recipe: ImageRecipe | None = None


def _config_in(folder: Path) -> dict[str, Any]:
    """Returns the folder's config.json if it is from transformers, and not another program."""
    with contextlib.suppress(OSError, ValueError):
        config = json.loads((folder / "config.json").read_bytes())
        if isinstance(config, dict) and "model_type" in config:
            return config
    return {}


def _has_preprocessor(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _PREPROCESSORS)


def kept_index(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / KEPT_FOLDER / KEPT_INDEX).read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        cause = f"{KEPT_FOLDER}/{KEPT_INDEX}, beside the kept files, cannot be read ({error})."
        raise UsageError(cause, "Delete it, and run `formats --keep` again.") from None


def companions_of(path: str) -> Companions:
    """Looks beside the file, as exporters save, and one folder up, as Hub repositories do."""
    file = Path(path).absolute()
    index = kept_index(file.parent)
    kept = index.get("files", {}).get(file.name)
    folders = [file.parent / KEPT_FOLDER] if kept else file.parents[:2]
    folder = next((str(each) for each in folders if _has_preprocessor(each)), None)
    config = next(filter(None, map(_config_in, folders)), {})
    if not kept:
        return Companions(folder, config)
    signature = [
        Declared(each["name"], tuple(each["dims"]), each["dtype"]) for each in kept["inputs"]
    ]
    return Companions(folder, config, signature, kept["channels_last"], index.get("image_recipe"))
