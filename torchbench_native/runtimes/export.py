"""torch.export's programs, which run as eager code, and torch.compile."""

from __future__ import annotations

import io
from typing import IO, TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.torch_private.torch_modules import EXPORT_IMPORTS
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.forms import Deployment, Form, Job, own_model, torch_usage
from torchbench_native.runtimes.interface import Carried, Loader, Runtime, UnknownFile
from torchbench_native.syntax.inputs import Inputs

if TYPE_CHECKING:
    from torchbench_native._native import core
    from torchbench_native.models.runnable import Runnable


_QUICKER = "This loader rebuilds the graph in Python; an AOTInductor package does not."
FORMAT = FileFormat("export", "torch.export", ("export",), form="export", quicker=_QUICKER)
IN_PROCESS_EXTRAS = ("channels-last", "bfloat16", "autocast", "int8")


def _exported(job: Job) -> Any:
    import torch

    from torchbench_native.models import trees
    from torchbench_native.models.torch_private import jit_internals

    module, args, kwargs = job.module, job.example.args, job.example.kwargs
    if isinstance(module, torch.jit.ScriptModule):
        for weight in module.parameters():  # they become constants, which ExecuTorch must copy
            weight.requires_grad_(False)
        return jit_internals.export_script(module, args, kwargs)
    shapes = torch.export.ShapesCollection()
    for tensor, dims in zip(trees.distinct_tensors(job.example), job.free_dims, strict=False):
        shapes[tensor] = dict.fromkeys(dims, torch.export.Dim.AUTO)
    free = shapes.dynamic_shapes(module, args, kwargs) if any(job.free_dims) else None
    return torch.export.export(module, args, kwargs, dynamic_shapes=free, strict=False)


def program_of(job: Job) -> Any:
    """Exports the job's module, without the stack traces that hold local paths and source code."""
    program = _exported(job)
    for module in program.graph_module.modules():
        if hasattr(module, "graph"):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)
    return program


def _save(job: Job) -> None:
    import torch

    torch.export.save(program_of(job), job.path)


def _loading(how: Deployment) -> str:
    return f"model = torch.export.load({how.path!r}).module()"


def _usage(how: Deployment) -> list[str]:
    return torch_usage(how, _loading(how))


def _compiled_usage(how: Deployment) -> list[str]:
    return torch_usage(how, *([_loading(how)] if how.path else own_model(how)), compiles=True)


def with_its_module(program: Any, device: str | None) -> tuple[Any, Any]:
    if device is not None:
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(program, device)
    return program, program.module()


class Export(Runtime):
    """Runs torch.export programs. The loader returns a program and that program's module."""

    name, imports = "export", EXPORT_IMPORTS
    # The compile form uses the eager model instead of the export, where there is one.
    forms = (
        Form("export", None, ".pt2", _save, _usage, tensors_only=True, frees="data"),
        Form(
            "compile",
            "export",
            usage=_compiled_usage,
            extras=IN_PROCESS_EXTRAS,
            int8_needs=("torchao",),
        ),
    )

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        has_models = any(path.startswith("models/") for path in file.members)
        older = file.archive and "serialized_exported_program.json" in file.archive.namelist()
        return FORMAT if ("archive_format" in file.members and has_models) or older else None

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        import torch

        def load_from(source: str | IO[bytes]) -> Any:
            return with_its_module(torch.export.load(source), options.device)

        def load() -> Any:
            if file.path.endswith(".pt2") and file.path.isascii():
                return load_from(file.path)
            with open(file.path, "rb") as stream:  # torch refuses a path with another suffix
                return load_from(stream)

        return Loader("torch.export.load(...).module()", load, load_from)

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        from torchbench_native.models.runnable import from_module

        program, module = loaded
        model = from_module(module, options, shared=file is None)
        model.program = program
        model.rejection = "Expected input at|Guard failed|flatten user inputs|keyword mismatch"
        return model

    def carried_inputs(self, file: ModelFile, runner: core.Runner | None) -> Carried | None:
        from torchbench_native.models.checkpoints.checkpoint_files import SavedObjectLoader

        if not (stored := file.member("data/sample_inputs/model.pt")):
            return None
        load = SavedObjectLoader("cpu")
        args, kwargs = load(io.BytesIO(stored))
        inputs = Inputs(tuple(args), dict(kwargs), given=True)
        return None if load.used_placeholders else (inputs, "example inputs")
