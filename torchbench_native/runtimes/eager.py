"""Modules and functions, called from Python."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.export import IN_PROCESS_EXTRAS, Export, with_its_module
from torchbench_native.runtimes.forms import Deployment, Form, own_model, torch_usage
from torchbench_native.runtimes.interface import Runtime

if TYPE_CHECKING:
    from torchbench_native.models.runnable import Runnable


FORMAT = FileFormat("python", "Python", ("python",), form="eager")


def _usage(how: Deployment) -> list[str]:
    return torch_usage(how, *own_model(how))


class Eager(Runtime):
    """Runs a model that a factory built or the caller passed. It has no file format."""

    name, takes_mmap = "python", True  # --mmap applies to a checkpoint
    forms: tuple[Form, ...] = (
        Form("eager", usage=_usage, extras=IN_PROCESS_EXTRAS, int8_needs=("torchao",)),
    )

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        import torch

        from torchbench_native.models.runnable import from_callable, from_module

        if isinstance(loaded, torch.export.ExportedProgram):
            program = copy.deepcopy(loaded) if options.device or options.dtype else loaded
            return Export().runnable(with_its_module(program, options.device), file, options)
        if isinstance(loaded, torch.nn.Module):
            return from_module(loaded, options, shared=file is None)
        return from_callable(loaded, options)
