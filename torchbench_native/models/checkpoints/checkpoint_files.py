"""Reads the tensors of a checkpoint without running the code of any other object in it."""

from __future__ import annotations

import collections
import os
import pickle
import types
from collections.abc import Mapping
from typing import IO, Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis
from torchbench_native.models.checkpoints import state_dicts
from torchbench_native.models.files import ModelFile
from torchbench_native.models.torch_private import archive_internals, compile_internals
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.notices import Notice
from torchbench_native.text import listed


class Placeholder(dict[Any, Any]):
    """Stands in for any foreign class or function, and keeps what the pickle puts into it."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *_args: Any, **_kwargs: Any) -> Placeholder:
        return Placeholder()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)

    def append(self, _item: Any) -> None:
        pass

    extend = add = append


class _TensorsOnly(pickle.Unpickler):
    """An unpickler that resolves only the names needed to rebuild tensors."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch":
            found = vars(torch).get(name)
            if isinstance(found, torch.dtype | torch.qscheme) or found is torch.Size:
                return found
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return torch.UntypedStorage
        return archive_internals.tensor_rebuilder(module, name) or Placeholder


_tensors_only = types.ModuleType("tensors_only")
vars(_tensors_only).update(
    Unpickler=_TensorsOnly, load=lambda file, **options: _TensorsOnly(file, **options).load()
)


class SavedObjectLoader:
    """Calls torch.load. If `weights_only` rejects a file, it uses placeholders from then on."""

    def __init__(self, device: str | None, mmap: bool = False, trusted: bool = False) -> None:
        self._options: dict[str, Any] = {"map_location": device, "mmap": mmap}
        self._trusted = trusted
        self.used_placeholders = False

    def from_file(self, file: ModelFile) -> Any:
        with file.plain_path() as path:
            return self(path)

    def __call__(self, source: str | IO[bytes]) -> Any:
        if not self.used_placeholders:
            try:
                return torch.load(source, weights_only=not self._trusted, **self._options)
            except pickle.UnpicklingError:
                if self._trusted:
                    raise
                self.used_placeholders = True
        if not isinstance(source, str):
            source.seek(0)
        return torch.load(source, pickle_module=_tensors_only, weights_only=False, **self._options)


def load_safetensors(file: ModelFile, device: str | None) -> dict[str, torch.Tensor]:
    from safetensors.torch import load_file

    with file.plain_path() as path:
        return load_file(path, device=device or "cpu")


def read_checkpoint(file: ModelFile, options: RuntimeOptions) -> Any:
    kind = file.format.name
    if kind == "shards":
        return {k: v for each in file.shards for k, v in read_checkpoint(each, options).items()}
    with diagnosis.explained(file):
        if kind == "distributed":
            from torchbench_native.models.checkpoints.distributed_checkpoints import read_tensors

            return read_tensors(os.path.dirname(file.path))
        if kind == "safetensors":
            return load_safetensors(file, "cpu")
        if kind == "state_dict" or (kind == "pickled_module" and options.allow_pickle):
            return SavedObjectLoader("cpu", options.mmap, options.allow_pickle).from_file(file)
    cause = f"{file.name} is not a state dict; its format is {kind}."
    if kind == "pickled_module":
        raise UsageError(cause, "If you trust it, add --allow-pickle.")
    raise UsageError(cause, "Name it as the model, without --checkpoint.")


def _holds_a_whole_module(value: Any, depth: int = 3) -> bool:
    if isinstance(value, Placeholder) and "_modules" in value:
        return True
    inside = value.values() if depth and isinstance(value, Mapping) else ()
    return any(_holds_a_whole_module(each, depth - 1) for each in inside)


def _truly_missing(model: torch.nn.Module, missing: list[str]) -> list[str]:
    """Filters out missing keys of tied weights that were loaded under another name."""
    own = model.state_dict(keep_vars=True)
    loaded = {id(tensor) for key, tensor in own.items() if key not in missing}
    return [key for key in missing if key not in own or id(own[key]) not in loaded]


def apply(
    model: Any, saved: Any, name: str, key: str | None = None, names_usual_key: bool = True
) -> list[Notice]:
    """Loads a checkpoint's weights into a model.

    Returns notices that say which state dict was used, and which of its keys did not match.
    """
    model = compile_internals.uncompiled(model)
    if not isinstance(model, torch.nn.Module):
        raise UsageError("--checkpoint needs a torch.nn.Module.", "Have the callable return one.")
    try:
        chosen, *rivals = state_dicts.best_fits(saved, model.state_dict(), name, key)
    except UsageError:
        if not _holds_a_whole_module(saved):
            raise
        cause = (
            f"{name} holds a whole pickled module, and loading that runs whatever code it names."
        )
        raise UsageError(cause, "If you trust it, add --allow-pickle.") from None
    try:
        outcome = model.load_state_dict(chosen.tensors, strict=False)
    except RuntimeError as error:
        cause = f"{name} does not fit the model: {' '.join(str(error).split())[:400]}"
        raise UsageError(cause, "Check the model and its --arg values.") from error
    notices = []
    is_notable = rivals or (chosen.key and (names_usual_key or not chosen.is_usual))
    if is_notable and key is None:
        message = f"The weights are those {chosen.place} of {name}."
        advice = f"--checkpoint-key can choose {listed([e.key for e in rivals])}." if rivals else ""
        notices.append(Notice("checkpoint_key", message, advice))
    if missing := _truly_missing(model, outcome.missing_keys):
        message = f"{name} lacks keys: {listed(missing)}."
        notices.append(
            Notice(
                "missing_keys", message, "The weights with those keys keep their initial values."
            )
        )
    if outcome.unexpected_keys:
        message = f"{name} has unexpected keys: {listed(outcome.unexpected_keys)}."
        notices.append(Notice("unexpected_keys", message, "Those keys were ignored."))
    return notices
