"""ExecuTorch's programs."""

from __future__ import annotations

import importlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.export import program_of
from torchbench_native.runtimes.forms import Deployment, Form, Job, torch_usage
from torchbench_native.runtimes.interface import Loader, Runtime, UnknownFile

if TYPE_CHECKING:
    from torchbench_native.models.inputs.input_values import Arguments
    from torchbench_native.models.runnable import Runnable


FORMAT = FileFormat("executorch", "ExecuTorch", ("executorch",), mapped=True, takes_device=False)


def _lower(job: Job) -> None:
    """Lowers a model with XNNPACK, as in deployment. The portable kernels are far slower."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(program_of(job), partitioner=[XnnpackPartitioner()])
    Path(job.path).write_bytes(lowered.to_executorch().buffer)


def _usage(how: Deployment) -> list[str]:
    return torch_usage(
        how,
        "from executorch.runtime import Runtime",
        f"program = Runtime.get().load_program({how.path!r})",
        "method = program.load_method('forward')",
        "def model(*tensors):",
        "    return method.execute(tensors)",
    )


class ExecuTorch(Runtime):
    """Runs ExecuTorch programs.

    The loader returns the program as well as the method, because the method does not keep it alive.
    """

    name, imports, package = "executorch", ("executorch.runtime",), "executorch"
    forms = (Form("executorch", "export", ".pte", _lower, _usage, needs=("executorch",)),)
    reports_operators = False

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        return FORMAT if re.fullmatch(rb"ET\d\d", file.head[4:8]) else None

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        runtime = importlib.import_module("executorch.runtime").Runtime.get()

        def load() -> Any:
            with file.plain_path() as path:
                program = runtime.load_program(path)
            return program, program.load_method("forward")  # a tuple frees its last item first

        return Loader("load_program(...).load_method('forward')", load)

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        from torchbench_native.models import trees
        from torchbench_native.models.inputs.input_values import Arguments
        from torchbench_native.models.runnable import Runnable

        def flatten(arguments: Arguments) -> Arguments:
            return Arguments((tuple(trees.leaves((arguments.args, arguments.kwargs))),), {})

        _, method = loaded
        names = [f"input{index}" for index in range(method.metadata.num_inputs())]
        model = Runnable(method.execute, f"forward({', '.join(names)})", names, names)
        model.adapt, model.owner, model.rejection = flatten, loaded, "set_inputs"
        return model
