"""Records how the inputs of kept files are made, so that `--data` works with those files."""

import dataclasses
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchbench_native.models.inputs.exported_with import KEPT_FOLDER, KEPT_INDEX, kept_index
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.results.files import write_atomically
from torchbench_native.workflows.formats.candidate import Candidate
from torchbench_native.workflows.formats.original import Original


def _as_it_takes(declared: Declared, candidate: Candidate) -> Declared:
    """Returns an input's declaration, with free sizes where the form accepts other sizes."""
    dims, dtype = [*declared.dims], declared.dtype
    if candidate.facts.other_lengths:
        roles = map(declared.role, range(len(dims)))
        dims = [n if role == "channels" else None for n, role in zip(dims, roles, strict=True)]
    if "bfloat16" in candidate.family and "float" in dtype:
        dtype = "bfloat16"
    return Declared(declared.name, (None, *dims[1:]) if dims else (), dtype)


def _entry(candidate: Candidate, original: Original) -> dict[str, Any]:
    inputs = (_as_it_takes(each, candidate) for each in original.examined.signature)
    return {
        "inputs": [*map(dataclasses.asdict, inputs)],
        "channels_last": "channels-last" in candidate.family,
    }


def keep(folder: Path, sound: Sequence[Candidate], original: Original, model: str) -> None:
    """Writes the index of kept files.

    `model` identifies the original. Earlier entries for the same original are preserved.
    """
    earlier = kept_index(folder)
    files = earlier["files"] if earlier.get("model") == model else {}
    for each in sound:
        if each.facts.file and each.form.suffix and (each.facts.flat or original.examined.flat):
            files[each.facts.file] = _entry(each, original)
    if not files:
        return
    target = folder / KEPT_FOLDER
    for name in earlier.get("saved", ()):
        (target / os.path.basename(name)).unlink(missing_ok=True)
    shutil.copytree(original.preprocessing, target, dirs_exist_ok=True)
    index = {"model": model, "files": files, "saved": sorted(os.listdir(original.preprocessing))}
    index["image_recipe"] = original.image_recipe
    write_atomically(target / KEPT_INDEX, json.dumps(index, indent=1).encode())
