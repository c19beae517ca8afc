"""A recipe as the user gets it: lines to copy, edits to a script, or a file of plain torch."""

import os
import re
import shutil
import textwrap
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchbench_native.errors import UsageError
from torchbench_native.models.changes import Traits
from torchbench_native.results.details.tuning import Edit
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable
from torchbench_native.tuning.inference import inference_mode
from torchbench_native.tuning.step import Recipe, Step, keywords

FILE, ORIGINAL = "tuned.py", "tuned-original.pt"
_HEADER = '"""The tuned model, as `torchbench-native tune` measured it."""'
_SIGNATURE = "\n\n\n# `tune` replaces this file only while it has this checksum: "
_ASSIGNED = re.compile(r"([\w.]+)\s*(:[^=]+)?=[^=]")


def all_code(recipe: Recipe) -> str:
    only_keywords = [each.code for each in recipe if not each.lines]
    return "\n".join([*recipe.imports, *recipe.lines, *only_keywords])


def edits(step: Step, traits: Traits) -> Iterator[Edit]:
    """Where a step goes in a script."""
    for what, added in (("optimizer", step.optimizer), ("loader", step.loader)):
        if added:
            change = f"# pass {keywords(added)}"
            yield from (Edit(*site, change) for site in traits.sites.get(what, []))
    sites = traits.sites.get("model", []) if step.lines else []
    for site in sites if re.search(r"\bmodel\b", step.lines) else sites[:1]:
        found, code = _ASSIGNED.match(site.source), step.code
        if found:
            code = re.sub(r"\bmodel\b", found[1], code)
        elif re.search(r"\bmodel\b", code):
            code += "  # `model` is the module that the line above creates"
        yield Edit(*site, code)


def _signed(text: str) -> str:
    return f"{text}{_SIGNATURE}{zlib.crc32(text.encode()):08x}\n"


def check_folder(folder: str) -> None:
    """Refuses, before the search, a folder in which the files cannot be written without loss."""
    path, saved = Path(folder, FILE), Path(folder, ORIGINAL)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        text = path.read_text("utf-8", "replace") if path.exists() else ""
    except OSError as error:
        cause = f"{storable(folder)} cannot be used for --keep: {error.strerror}."
        raise UsageError(cause, "Name a folder that you may write to.") from None
    held = [each for each in (path, saved) if each.exists()]
    if held and text != _signed(text.rpartition(_SIGNATURE)[0]):
        cause = f"{storable(held[0])} exists, and `tune` did not write it, or it was edited."
        raise UsageError(cause, "Name another folder, or move that file.")


def body(spec: ModelSpec, recipe: Recipe, traits: Traits, may_skip_autograd: bool) -> list[str]:
    """The lines that turn the original `model` into the one that was timed."""
    found = [f"torch.set_num_threads({traits.threads})"] if spec.process.threads else []
    if traits.is_module:
        found += [f'model.to("{device}")'] if (device := spec.runtime_options.device) else []
        found.append("model.train()" if spec.trains else "model.eval()")
    found += recipe.lines
    if traits.is_module and may_skip_autograd and not spec.trains:
        found.append(inference_mode.STEP.lines)
    return found


def write(folder: str, recipe: Recipe, lines: Sequence[str], saved: str) -> str:
    """Writes the file. If the lines read the temporary file `saved`, that is kept beside it."""
    check_folder(folder)
    code = "\n".join([*lines, "return model"])
    if os.path.exists(saved):
        kept = shutil.copy(saved, os.path.abspath(os.path.join(folder, ORIGINAL)))
        code = code.replace(repr(saved), repr(kept))
    parts, changes = [_HEADER, "\n".join(["import torch", *recipe.imports])], recipe.changes()
    for name, added in (("optimizer", changes.optimizer), ("loader", changes.loader)):
        if added:
            parts.append(f"# Pass these to your {name}.\n{name.upper()}_SETTINGS = {added!r}")
    parts.append("\ndef build():\n" + textwrap.indent(code, "    "))
    (path := Path(folder, FILE)).write_text(_signed("\n\n".join(parts)), "utf-8")
    return storable(path)
