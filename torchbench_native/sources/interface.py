"""The interface of a source. Like runtimes, sources import torch only inside functions."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.inputs.exported_with import ImageRecipe
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.options import RuntimeOptions, SourceOptions, WorkloadOptions
from torchbench_native.runtimes import eager
from torchbench_native.runtimes.interface import Carried, Loader, Runtime

if TYPE_CHECKING:
    from torchbench_native._native import core
    from torchbench_native.results.contents import ModelFacts, Settings
    from torchbench_native.results.workloads import Workload

_OPENING = {
    "torchscript": "model = torch.jit.load({!r}).eval()",
    "export": "model = torch.export.load({!r}).module()",
}


class Source:
    """Where a model comes from. The defaults suit Python code."""

    name: str
    is_live = False  # it exists only in the caller's process
    reads_own_files = False  # if so, a cold start must discover which files it reads
    random_weights = False
    runs_itself = False  # it is a program with a loop of its own, and not a model that we call

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> Source | None:
        """Returns a source for what the user gave as MODEL, or None if it is another kind."""
        raise NotImplementedError

    @property
    def file(self) -> ModelFile | None:
        """The file that is the whole model."""
        return None

    @property
    def weights(self) -> ModelFile | None:
        """Where the weights are read from."""
        return self.file

    @property
    def format(self) -> FileFormat:
        return self.file.format if self.file else eager.FORMAT

    @property
    def mapped(self) -> bool:
        """Whether its weights are read only when they are first used."""
        return self.format.mapped

    @property
    def code(self) -> str | None:
        """The module, or the path of the Python file, that builds it."""
        return None

    def settings(self) -> Settings:
        return {}

    def facts(self) -> ModelFacts:
        """What identifies the model, besides its name and its files."""
        return {}

    @property
    def identity(self) -> object:
        """What else must be equal for a measurement to be resumed. It is not stored."""
        return None

    def workload_for(self, asked: Workload, observer: str | None) -> Workload:
        """Returns the workload to measure when a command asks for this one."""
        return asked

    @property
    def revision_names_its_weights(self) -> bool:
        """Whether the revision identifies the weights, so that they need no hash."""
        return False

    @property
    def needs_download(self) -> bool:
        return False

    def download(self, with_processor: bool) -> Source:
        """Downloads the model in a worker, untimed, and returns a source that works offline."""
        return self

    def moved(self, move: Callable[[str], str]) -> Source:
        """The same model in another checkout. `move` gives the path that a file has there."""
        return self

    def import_dependencies(self) -> None:
        """Imports in advance everything that loading the model would import."""

    def refuse_repeated_loads(self) -> None:
        """Raises an error if the loader would return the same object every time."""

    def loader(self, runtime: Runtime, options: RuntimeOptions, work: WorkloadOptions) -> Loader:
        raise NotImplementedError

    def building_code(self, model: Any, file: str) -> list[str]:
        """Returns lines of plain torch that set `model`. By default it is saved in `file`."""
        import cloudpickle
        import torch

        if self.file and (line := _OPENING.get(self.file.format.name)):
            return [line.format(os.path.abspath(self.file.path))]
        try:
            torch.save(model, file, pickle_module=cloudpickle)
        except Exception as error:
            cause = f"{self.name} cannot be saved for --keep ({gist(error)})."
            raise UsageError(cause, "Name what builds it, as file.py:NAME.") from error
        return [f"model = torch.load({file!r}, weights_only=False)"]

    def carried_inputs(self, runner: core.Runner | None) -> Carried | None:
        return None

    def declared_inputs(self) -> Sequence[Declared] | None:
        return None

    def image_recipe(self) -> ImageRecipe | None:
        """Returns how an image becomes a tensor, where the model itself does not specify that."""
        return None


def text_of(model: object) -> str | None:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else None
