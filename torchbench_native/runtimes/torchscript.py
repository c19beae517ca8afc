"""TorchScript's full interpreter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.torch_private.torch_modules import IMPORT_SCRIPT_LOADER
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.forms import Deployment, Form, Job, torch_usage
from torchbench_native.runtimes.interface import Carried, Loader, Runtime, UnknownFile
from torchbench_native.runtimes.native import native_loader

if TYPE_CHECKING:
    from torchbench_native._native import core
    from torchbench_native.models.runnable import Runnable


_QUICKER = "This loader compiles source code; a frozen module or a lite file has less to compile."
FORMAT = FileFormat("torchscript", "TorchScript", ("jit",), form="traced", quicker=_QUICKER)


def drop_debug_records(path: str) -> None:
    """Removes a file's debug records, which hold the traced Python source and its paths."""
    from torchbench_native.models.torch_private import archive_internals

    archive_internals.rewrite_archive(
        path, lambda name, content: None if name.endswith(".debug_pkl") else content
    )


def _trace(job: Job) -> None:
    from torchbench_native.models.torch_private import jit_internals

    jit_internals.traced(job.module, job.example.args).save(job.path)
    drop_debug_records(job.path)


def _freeze(job: Job) -> None:
    from torchbench_native.models.torch_private import jit_internals

    jit_internals.frozen(job.module).save(job.path)
    drop_debug_records(job.path)


def _usage(how: Deployment) -> list[str]:
    is_public = [*map(int, how.torch.split(".")[:2])] < [2, 16]
    importing = "from torch.jit import load" if is_public else IMPORT_SCRIPT_LOADER
    return torch_usage(how, importing, f"model = load({how.path!r})")


class TorchScript(Runtime):
    """Runs TorchScript files in the full interpreter, which opens lite and flatbuffer files too."""

    name, call = "jit", "torch::jit::load"
    optimises_late = True
    aliases: tuple[str, ...] = ("full", "torchscript")
    forms = (
        Form("traced", None, ".pt", _trace, _usage, tensors_only=True),
        Form("frozen", "traced", ".pt", _freeze, _usage),
    )

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        return FORMAT if "constants.pkl" in file.members else None

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        return native_loader(self.call, self.name, file, options.device)

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        from torchbench_native.models import runnable
        from torchbench_native.models.torch_private import jit_internals

        module = jit_internals.wrap_script_module(loaded.script_module())
        model = runnable.from_module(module, options, shared=False)
        model.owner = loaded
        return model

    def carried_inputs(self, file: ModelFile, runner: core.Runner | None) -> Carried | None:
        from torchbench_native.models.inputs.script_inputs import bundled_inputs, traced_inputs

        runner = runner or self.loader(file, RuntimeOptions(device="cpu")).load()
        if bundled := bundled_inputs(runner, None, file.name):
            return bundled, "first bundled input"
        traced = traced_inputs(file)
        return (traced, "traced shapes, with random values") if traced else None
