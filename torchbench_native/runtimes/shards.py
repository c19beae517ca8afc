"""Weights that are spread over a folder: shards with an index, and distributed checkpoints."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from torchbench_native.errors import UsageError
from torchbench_native.models.files import COPY_AGAIN, FileFormat, ModelFile
from torchbench_native.runtimes.recognition import model_file
from torchbench_native.text import storable

INDEXED = FileFormat("shards", "shards with an index", ("python",), weights_only=True)
DISTRIBUTED = FileFormat("distributed", "distributed checkpoint", ("python",), weights_only=True)
# The names that save_pretrained writes, in the order that from_pretrained looks for them.
USUAL_NAMES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


def _joined(path: Path, name: str, kind: FileFormat, shards: Sequence[ModelFile]) -> ModelFile:
    size = sum(each.size for each in shards)
    return ModelFile(os.path.abspath(path), name, kind, size, False, tuple(shards))


def shard_names(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        return [os.fspath(each) for each in names]
    except (ValueError, LookupError, TypeError, AttributeError):
        cause = f"{storable(index)} is not an index of shards: it has no weight_map."
        raise UsageError(cause, "Name the weights, or their .index.json file.") from None


def _indexed(index: Path, name: str) -> ModelFile:
    paths = [index.parent / each for each in shard_names(index)]
    for path in paths:
        if not path.exists():
            raise UsageError(
                f"{name} lists the shard {storable(path)}, which is missing.", COPY_AGAIN
            )
    return _joined(index, name, INDEXED, [*map(model_file, paths)])


def _distributed(folder: Path, name: str) -> ModelFile:
    paths = sorted(folder.absolute().glob("*.distcp"))
    shards = [ModelFile(str(p), storable(p), DISTRIBUTED, p.stat().st_size, False) for p in paths]
    if not shards or not (folder / ".metadata").is_file():
        raise UsageError(f"{name} lacks its .metadata or its .distcp files.", COPY_AGAIN)
    return _joined(folder / ".metadata", name, DISTRIBUTED, shards)


def weights_file(written: str | os.PathLike[str]) -> ModelFile:
    """Opens a weights file, an index of shards, or a folder with either or a distributed save."""
    path, name = Path(os.path.expanduser(written)), storable(written)
    if path.suffix == ".distcp" or path.name == ".metadata":
        path = path.parent
    if not os.path.isdir(path):
        is_index = path.suffix == ".json" and os.path.isfile(path)
        return _indexed(path, name) if is_index else model_file(written)
    if (path / ".metadata").exists() or any(path.glob("*.distcp")):
        return _distributed(path, name)
    for each in (*(path / each for each in USUAL_NAMES), *path.glob("*.index.json")):
        if each.exists():
            return weights_file(each)
    advice = f"Name the file, or a folder with one of {', '.join(USUAL_NAMES[::2])} or an index."
    raise UsageError(f"No weights were found in the folder {name}.", advice)
