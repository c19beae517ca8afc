"""A model's own file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from torchbench_native.models.diagnosis import explained
from torchbench_native.models.files import ModelFile
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.options import RuntimeOptions, SourceOptions, WorkloadOptions
from torchbench_native.runtimes import recognition, registry
from torchbench_native.runtimes.interface import Carried, Loader, Runtime
from torchbench_native.sources.interface import Source, text_of

if TYPE_CHECKING:
    from torchbench_native._native import core

DEMO = Path(__file__).resolve().parent.parent / "samples" / "demo.pt"


@dataclass(frozen=True)
class FileSource(Source):
    """A model in a file, which its runtime loads."""

    name: str
    model: ModelFile
    usual_runtime: Runtime

    @classmethod
    def of(cls, file: ModelFile) -> FileSource:
        runtime = registry.runtime_named(file.format.runtimes[0])
        assert runtime is not None
        return cls(file.name, file, runtime)

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> FileSource | None:
        if (path := text_of(model)) is None:
            return None
        file = recognition.model_file(path)
        return cls.of(replace(file, name="demo") if path == str(DEMO) else file)

    @property
    def file(self) -> ModelFile:
        return self.model

    def moved(self, move: Callable[[str], str]) -> FileSource:
        return self.of(replace(recognition.model_file(move(self.model.path)), name=self.name))

    def loader(self, runtime: Runtime, options: RuntimeOptions, work: WorkloadOptions) -> Loader:
        return runtime.loader(self.model, options)

    def carried_inputs(self, runner: core.Runner | None) -> Carried | None:
        with explained(self.model):
            found = self.usual_runtime.carried_inputs(self.model, runner)
        return found and (found[0], f"{found[1]}, from {self.name}")

    def declared_inputs(self) -> Sequence[Declared] | None:
        with explained(self.model):
            return self.usual_runtime.declared_inputs(self.model)
