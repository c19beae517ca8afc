"""A model named as `package.module:callable` or `file.py:callable`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from torchbench_native import redaction
from torchbench_native.errors import UsageError
from torchbench_native.models import imports
from torchbench_native.models.files import ModelFile
from torchbench_native.options import RuntimeOptions, SourceOptions, WorkloadOptions
from torchbench_native.results.contents import ModelFacts, Settings
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.interface import Loader, Runtime
from torchbench_native.runtimes.shards import weights_file
from torchbench_native.sources.interface import Source, text_of
from torchbench_native.text import storable

if TYPE_CHECKING:
    from typing_extensions import Self

_NAMED = re.compile(r"(?P<module>.+\.py|[^\W\d][\w.]*):(?P<attribute>[^\W\d][\w.]*)")


def _is_model(value: object) -> bool:
    import torch

    return isinstance(value, torch.nn.Module | torch.export.ExportedProgram)


@dataclass(frozen=True)
class Factory(Source):
    """A callable that builds the model.

    If the name refers to a module, or to a function that takes the inputs, that is the model
    itself.
    """

    name: str
    module: str
    attribute: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: ModelFile | None = None
    checkpoint_key: str | None = None
    reads_own_files = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Registers the secrets in the worker too, since it shortens the model's error messages."""
        vars(self).update(state)
        redaction.remember(self.arguments)

    @classmethod
    def _with(cls, text: str, module: str, attribute: str, options: SourceOptions) -> Self:
        checkpoint = None if options.checkpoint is None else weights_file(options.checkpoint)
        name, key = storable(text), options.checkpoint_key
        return cls(name, module, attribute, options.arguments, checkpoint, key)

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
        shown = {name: redaction.shown_value(name, value) for name, value in self.arguments.items()}
        arguments = ", ".join(f"{name}={value:.80}" for name, value in shown.items())
        checkpoint = self.checkpoint.name if self.checkpoint else None
        return {"arguments": storable(arguments), "checkpoint": checkpoint}

    def facts(self) -> ModelFacts:
        return {"checkpoint_key": self.checkpoint_key} if self.checkpoint_key else {}

    def moved(self, move: Callable[[str], str]) -> Self:
        def is_whole_path(value: object) -> bool:  # a relative path follows the working folder
            return isinstance(value, str) and os.path.isabs(value) and os.path.exists(value)

        module = move(self.module) if self.module.endswith(".py") else self.module
        arguments = {k: move(v) if is_whole_path(v) else v for k, v in self.arguments.items()}
        file = self.checkpoint
        checkpoint = file and replace(weights_file(move(file.path)), name=file.name)
        return replace(self, module=module, arguments=arguments, checkpoint=checkpoint)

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
        """Whether the name refers to an existing model, which all its users then share."""
        return _is_model(self.target())

    def refuse_repeated_loads(self) -> None:
        if self._is_built_by_import():
            raise UsageError(
                f"{self.name} is built when its module is imported, so there is no load to repeat.",
                "Name a class or a function that builds the model, or use --cold.",
            )

    def _build(self, has_inputs: bool) -> Any:
        target, arguments = self.target(), self.arguments
        if _is_model(target):
            if arguments:
                raise UsageError(
                    f"{self.name} is already a model, so it takes no arguments.", "Leave --arg out."
                )
            return target
        if not callable(target):
            raise UsageError(f"{self.name} is not callable.", "Name a class or a function.")
        if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):
            return functools.partial(target, **arguments) if arguments else target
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
        with imports.without_our_arguments(self.name):
            built = target(**arguments)
        if callable(built) or _is_model(built):
            return built
        if has_inputs or arguments or isinstance(target, type):
            cause = f"{self.name} returned a {type(built).__name__}, which cannot be called."
            raise UsageError(cause, "Have it return a module or a function.")
        return target

    def _built(self, work: WorkloadOptions, notices: list[Notice]) -> Any:
        given = work.inputs.args or work.inputs.kwargs or work.data or work.loader is not None
        return self._build(has_inputs=bool(given))

    @property
    def _checkpoint_to_apply(self) -> ModelFile | None:
        return self.checkpoint

    @property
    def _loader_name(self) -> str:
        return self.name

    def loader(self, runtime: Runtime, options: RuntimeOptions, work: WorkloadOptions) -> Loader:
        import torch

        from torchbench_native.models import state
        from torchbench_native.models.checkpoints import checkpoint_files

        notices, device = list[Notice](), options.device

        def load() -> Any:
            torch.default_generator.manual_seed(work.seed)  # the same initial weights every time
            notices.clear()
            with self._placing(device):
                model = self._built(work, notices)
            is_module = isinstance(model, torch.nn.Module)
            if is_module and (self.checkpoint or device) and self._is_built_by_import():
                model = state.independent_copy(model)
            if (file := self._checkpoint_to_apply) is not None:
                saved = checkpoint_files.read_checkpoint(file, options)
                notices.extend(checkpoint_files.apply(model, saved, file.name, self.checkpoint_key))
            return state.converted(model, device) if device and is_module else model

        return Loader(self._loader_name, load, notices=lambda: notices)

    def _keywords(self) -> list[str]:
        """The arguments as Python. A secret is read from the environment, and never written."""
        return [
            f"{name}={value!r}"
            if redaction.shown_value(name, value) == repr(value)
            else f'{name}=__import__("os").environ[{name.upper()!r}]'
            for name, value in self.arguments.items()
        ]

    def _construction(self, model: Any) -> list[str] | None:
        """The lines that build the model without its checkpoint, or None if they are not known."""
        folder, name = os.getcwd(), self.module
        if name.endswith(".py"):
            folder, name = os.path.split(name.removesuffix(".py"))
        target = f"importlib.import_module({name!r}).{self.attribute}"
        call = "" if model is self.target() else f"({', '.join(self._keywords())})"
        return [
            "import importlib, sys",
            f"sys.path.insert(0, {folder!r})",
            f"model = {target}{call}",
        ]

    def building_code(self, model: Any, file: str) -> list[str]:
        import torch

        if (lines := self._construction(model)) is None:
            return super().building_code(model, file)
        if self.checkpoint is None:
            return lines
        torch.save(model.state_dict(), file)  # the checkpoint's own keys may need our matching
        return [*lines, f"model.load_state_dict(torch.load({file!r}))"]

    def _placing(self, device: str | None) -> contextlib.AbstractContextManager[Any]:
        """Returns a context that builds on the meta device if requested, allocating nothing."""
        import torch

        return torch.device("meta") if device == "meta" else contextlib.nullcontext()
