"""A recipe as the user gets it: lines to copy, edits to a script, or a file of plain torch."""

import re
import textwrap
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
_ASSIGNED = re.compile(r"([\w.]+)\s*(:[^=]+)?=[^=]")


def all_code(recipe: Recipe) -> str:
    only_keywords = [each.code for each in recipe if not each.lines]
    return "\n".join([*recipe.imports, *recipe.lines, *only_keywords])


def edits(step: Step, traits: Traits) -> Iterator[Edit]:
    """Where a step goes in a script."""
    for what, added in (("optimizer", step.optimizer), ("loader", step.loader)):
        for site in traits.sites.get(what, []) if added else ():
            yield Edit(*site, f"# pass {keywords(added)}")
    sites = traits.sites.get("model", []) if step.lines else []
    for site in sites if re.search(r"\bmodel\b", step.lines) else sites[:1]:
        name = found[1] if (found := _ASSIGNED.match(site.source)) else "model"
        yield Edit(*site, re.sub(r"\bmodel\b", name, step.code))


def check_folder(folder: str) -> None:
    """Refuses, before the search, a folder in which the file cannot be written without loss."""
    path = Path(folder, FILE)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_ours = not path.exists() or path.read_bytes().startswith(_HEADER.encode())
    except OSError as error:
        cause = f"{storable(folder)} cannot be used for --keep: {error.strerror}."
        raise UsageError(cause, "Name a folder that you may write to.") from None
    if not is_ours:
        cause = f"{storable(path)} exists, and `tune` did not write it."
        raise UsageError(cause, "Name another folder, or move that file.")


def write(
    folder: str,
    spec: ModelSpec,
    recipe: Recipe,
    building: Sequence[str],
    traits: Traits,
    may_skip_autograd: bool,
) -> str:
    """Writes the file. `building` are the lines that make the original `model`."""
    body = [*building]
    body += [f"torch.set_num_threads({traits.threads})"] if spec.process.threads else []
    if traits.is_module:
        body += [f'model.to("{device}")'] if (device := spec.runtime_options.device) else []
        body.append("model.train()" if spec.trains else "model.eval()")
    body += recipe.lines
    if traits.is_module and may_skip_autograd and not spec.trains:  # as it was timed
        body.append(inference_mode.STEP.lines)
    parts = [_HEADER, "\n".join(["import torch", *recipe.imports])]
    changes = recipe.changes()
    for name, added in (("optimizer", changes.optimizer), ("loader", changes.loader)):
        if added:
            parts.append(f"# Pass these to your {name}.\n{name.upper()}_SETTINGS = {added!r}")
    parts.append("\ndef build():\n" + textwrap.indent("\n".join([*body, "return model"]), "    "))
    (path := Path(folder, FILE)).write_text("\n\n".join(parts) + "\n")
    return storable(path)
