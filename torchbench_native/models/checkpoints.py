"""Takes the tensors out of a checkpoint without running the code of anything else in it."""

from __future__ import annotations

import collections
import pickle
import types
from collections.abc import Mapping
from typing import IO, Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis, torch_private
from torchbench_native.models.files import ModelFile
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.notices import Notice
from torchbench_native.text import listed

_NESTS = ("state_dict", "model", "model_state_dict", "model_state", "module", "net")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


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
    """Finds only what it takes to rebuild tensors."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch":
            found = vars(torch).get(name)
            if isinstance(found, torch.dtype | torch.qscheme) or found is torch.Size:
                return found
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return torch.UntypedStorage
        return torch_private.tensor_rebuilder(module, name) or Placeholder


_tensors_only = types.ModuleType("tensors_only")
vars(_tensors_only).update(
    Unpickler=_TensorsOnly, load=lambda file, **options: _TensorsOnly(file, **options).load()
)


class SavedObjectLoader:
    """torch.load, which falls back on placeholders, and stays there, if `weights_only` refuses."""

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
    with diagnosis.explained(file):
        if kind == "safetensors":
            return load_safetensors(file, "cpu")
        if kind == "state_dict" or (kind == "pickled_module" and options.allow_pickle):
            return SavedObjectLoader("cpu", options.mmap, options.allow_pickle).from_file(file)
    cause = f"{file.name} is no state dict; its format is {kind}."
    if kind == "pickled_module":
        raise UsageError(cause, "If you trust it, add --allow-pickle.")
    raise UsageError(cause, "Name it as the model, without --checkpoint.")


def _holds_weights(value: Any, depth: int = 3) -> bool:
    """`model` may just as well hold the model's configuration."""
    if isinstance(value, Mapping):
        inside = value.values() if depth else ()
        return "_modules" in value or any(
            isinstance(each, torch.Tensor) or _holds_weights(each, depth - 1) for each in inside
        )
    return isinstance(value, torch.nn.Module)


def _state_dict(saved: Any, name: str) -> dict[str, Any]:
    if isinstance(saved, torch.nn.Module):
        return saved.state_dict()
    if isinstance(saved, Placeholder) and "_modules" in saved:
        raise UsageError(
            f"{name} holds a whole pickled module, and loading that runs whatever code it names.",
            "If you trust it, add --allow-pickle.",
        )
    if isinstance(saved, Mapping):
        for nest in _NESTS:
            if _holds_weights(saved.get(nest)):
                return _state_dict(saved[nest], name)
        if any(isinstance(value, torch.Tensor) for value in saved.values()):
            return {str(key): value for key, value in saved.items()}
    held = f"the keys {listed(list(map(str, saved)))}" if isinstance(saved, Mapping) else "no dict"
    cause = f"No state dict was found in {name}, which holds {held}."
    raise UsageError(cause, "Save the weights at the top, or under `state_dict` or `model`.")


def _unwrapped(state: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    """Strips the prefixes that wrappers add, as far as that makes more keys match."""
    forms = [state]
    while prefix := _wrapper_of(forms[-1]):
        forms.append({key.removeprefix(prefix): value for key, value in forms[-1].items()})
    return max(forms, key=lambda form: len(wanted & form.keys()))


def _wrapper_of(state: dict[str, Any]) -> str | None:
    """A usual prefix, or one that every key has, as under a Lightning module's attribute."""
    firsts = {"".join(key.partition(".")[:2]) for key in state}
    shared = [first for first in firsts if len(firsts) == 1 and first.endswith(".")]
    return next((prefix for prefix in (*_WRAPPER_PREFIXES, *shared) if prefix in firsts), None)


def apply_checkpoint(model: Any, saved: Any, name: str) -> list[Notice]:
    model = torch_private.uncompiled(model)
    if not isinstance(model, torch.nn.Module):
        raise UsageError("--checkpoint needs a torch.nn.Module.", "Have the callable return one.")
    wanted = list(model.state_dict())
    state = _unwrapped(_state_dict(saved, name), set(wanted))
    if not state.keys() & set(wanted):
        held, needed = listed(list(state)), listed(wanted)
        cause = f"No key of {name} ({held}) is one of the model's ({needed})."
        raise UsageError(cause, "Check that the checkpoint belongs to this model.")
    try:
        outcome = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        cause = f"{name} does not fit the model: {' '.join(str(error).split())[:400]}"
        raise UsageError(cause, "Check the model and its --arg values.") from error
    reports = (
        ("missing_keys", outcome.missing_keys, "lacks", "Those keep their initial values."),
        ("unexpected_keys", outcome.unexpected_keys, "has unexpected", "Those were ignored."),
    )
    return [
        Notice(code, f"{name} {verb} keys: {listed(keys)}.", advice)
        for code, keys, verb, advice in reports
        if keys
    ]
