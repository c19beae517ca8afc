"""`package.module:callable` or `file.py:callable`."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models import imports
from torchbench_native.models.files import ModelFile
from torchbench_native.options import RuntimeOptions, SourceOptions, WorkloadOptions
from torchbench_native.results.contents import Settings
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.interface import Loader, Runtime
from torchbench_native.runtimes.recognition import model_file
from torchbench_native.sources.interface import Source, text_of
from torchbench_native.text import storable

SECRET_NAME = "(?i:token|secret|password|passwd|credentials?|key|auth)"
_NAMED = re.compile(r"(?P<module>.+\.py|[^\W\d][\w.]*):(?P<attribute>[^\W\d][\w.]*)")


def _written(name: str, value: object) -> str:
    """Results get posted, and `--arg token=$HF_TOKEN` is how a gated model is opened."""
    secret = isinstance(value, str) and re.search(rf"{SECRET_NAME}$", name)
    return f"{name}=(hidden)" if secret else f"{name}={value!r:.80}"


def _is_model(value: object) -> bool:
    import torch

    return isinstance(value, torch.nn.Module | torch.export.ExportedProgram)


@dataclass(frozen=True)
class Factory(Source):
    """It builds the model. A module, or a function that takes the inputs, is the model itself."""

    name: str
    module: str
    attribute: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: ModelFile | None = None

    @classmethod
    def _with(cls, text: str, module: str, attribute: str, options: SourceOptions) -> Factory:
        checkpoint = None if options.checkpoint is None else model_file(options.checkpoint)
        return cls(storable(text), module, attribute, options.arguments, checkpoint)

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> Factory | None:
        text = text_of(model)
        if text is None or os.path.lexists(text) or not (found := _NAMED.fullmatch(text)):
            return None
        module = found["module"]
        if module.endswith(".py"):
            module = os.path.abspath(os.path.expanduser(module))
            if not os.path.isfile(module):
                raise UsageError(f"{found['module']} does not exist.", "Check the path.")
        return cls._with(text, module, found["attribute"], options)

    @property
    def weights(self) -> ModelFile | None:
        return self.checkpoint

    @property
    def code(self) -> str:
        return self.module

    def settings(self) -> Settings:
        arguments = ", ".join(_written(*each) for each in self.arguments.items())
        checkpoint = self.checkpoint.name if self.checkpoint else None
        return {"arguments": storable(arguments), "checkpoint": checkpoint}

    def import_dependencies(self) -> None:
        imports.import_module(self.module)

    def target(self) -> Any:
        target: Any = imports.import_module(self.module)
        for name in self.attribute.split("."):
            if not hasattr(target, name):
                raise UsageError(f"{self.module} has no {self.attribute}.", "Check the name.")
            target = getattr(target, name)
        return target

    def _is_built_by_import(self) -> bool:
        """If so, every user of it gets the same model."""
        return _is_model(self.target())

    def refuse_repeated_loads(self) -> None:
        if self._is_built_by_import():
            raise UsageError(
                f"{self.name} is built when its module is imported, so there is no load to repeat.",
                "Name a class or a function that builds it, or use --cold.",
            )

    def _build(self, has_inputs: bool) -> Any:
        target, arguments = self.target(), self.arguments
        if _is_model(target):
            if arguments:
                raise UsageError(f"{self.name} is a model already.", "Leave --arg out.")
            return target
        if not callable(target):
            raise UsageError(f"{self.name} is not callable.", "Name a class or a function.")
        try:
            inspect.signature(target).bind(**arguments)
        except ValueError:  # a builtin with no signature
            if has_inputs and not arguments:
                return target
        except TypeError as error:
            if has_inputs and not arguments and not isinstance(target, type):
                return target
            raise UsageError(
                f"{self.name} cannot be called: {error}.",
                "Give a factory its arguments with --arg NAME=VALUE, or a function its --input.",
            ) from None
        built = target(**arguments)
        if callable(built) or _is_model(built):
            return built
        if has_inputs or arguments or isinstance(target, type):
            cause = f"{self.name} returned a {type(built).__name__}, which cannot be called."
            raise UsageError(cause, "Have it return a module or a function.")
        return target

    def loader(self, runtime: Runtime, options: RuntimeOptions, work: WorkloadOptions) -> Loader:
        import torch

        from torchbench_native.models import checkpoints, state

        notices, device = list[Notice](), options.device

        def load() -> Any:
            torch.default_generator.manual_seed(work.seed)  # the same initial weights every time
            with torch.device("meta") if device == "meta" else contextlib.nullcontext():
                model = self._build(has_inputs=bool(work.inputs.args or work.inputs.kwargs))
            is_module = isinstance(model, torch.nn.Module)
            if is_module and (self.checkpoint or device) and self._is_built_by_import():
                model = state.independent_copy(model)
            if (file := self.checkpoint) is not None:
                saved = checkpoints.read_checkpoint(file, options)
                notices[:] = checkpoints.apply_checkpoint(model, saved, file.name)
            return model.to(device) if device and is_module else model

        return Loader(self.name, load, notices=lambda: notices)
