"""Opens a diffusers pipeline, from a saved folder or from the Hub."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.options import RuntimeOptions, SourceOptions, WorkloadOptions
from torchbench_native.runtimes.interface import Loader, Runtime
from torchbench_native.sources.interface import text_of
from torchbench_native.sources.published import Published

INDEX = "model_index.json"


@dataclass(frozen=True)
class DiffusersPipeline(Published):
    """A pipeline. One that is named as hf:// gets here once its repository has been looked at."""

    scheme, library = "hf", "diffusers"
    folder: str = ""

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> DiffusersPipeline | None:
        if not (text := text_of(model)) or not os.path.isfile(Path(text, INDEX).expanduser()):
            return None
        folder = str(Path(text).expanduser().absolute())
        return replace(cls._named(text, text, options), folder=folder, is_local=True)

    @classmethod
    def downloaded(cls, named: Published, revision: str) -> DiffusersPipeline:
        found = cls(named.name, cls.library, named.attribute, named.arguments, named.checkpoint)
        found = replace(found, revision=revision, random_weights=named.random_weights)
        found._refuse_other_weights()
        pipelines = found._import_library().DiffusionPipeline
        try:
            folder = pipelines.download(found.attribute, revision=revision)
        except Exception as error:  # the HTTP library's errors share no base class
            cause = f"{found.name} could not be downloaded ({gist(error, 160)})."
            raise UsageError(cause, "Check the network and the disk, and try again.") from error
        return replace(found, folder=str(folder), is_local=True)

    def _refuse_other_weights(self) -> None:
        if not self.wants_pretrained:
            cause = f"{self.name} is a pipeline of several models, with weights of their own."
            raise UsageError(cause, "Leave --random-weights and --checkpoint out.")

    def import_dependencies(self) -> None:
        self._import_library().DiffusionPipeline  # noqa: B018  # the library imports it lazily

    def _build(self, has_inputs: bool) -> Any:
        diffusers = self._import_library()
        diffusers.utils.logging.disable_progress_bar()
        try:
            pipeline = diffusers.DiffusionPipeline.from_pretrained(self.folder, **self.arguments)
        except (OSError, ValueError, TypeError, ImportError) as error:
            cause = f"diffusers cannot build {self.name}: {gist(error)}."
            raise UsageError(cause, "Check its files, and any --arg values.") from error
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def loader(self, runtime: Runtime, options: RuntimeOptions, work: WorkloadOptions) -> Loader:
        import torch

        self._refuse_other_weights()
        if options.compile:
            cause = f"{self.name} is a pipeline, which cannot be compiled as a whole."
            raise UsageError(cause, "Write a factory that compiles its denoiser.")
        plain, dtype = super().loader(runtime, options, work), options.dtype
        place = {"device": options.device, "dtype": dtype and getattr(torch, dtype)}
        return Loader("from_pretrained", lambda: plain.load().to(**place))

    def _call_of_the_library(self, model: Any) -> tuple[str, list[str]]:
        return "DiffusionPipeline.from_pretrained", [repr(self.folder)]
