"""The lite interpreter, and its two kinds of file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.torch_private.torch_modules import IMPORT_LITE_LOADER
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.forms import Deployment, Form, Job, torch_usage
from torchbench_native.runtimes.interface import UnknownFile
from torchbench_native.runtimes.torchscript import TorchScript, drop_debug_records

if TYPE_CHECKING:
    from torchbench_native.models.runnable import Runnable


_QUICKER = (
    "A flatbuffer file has less to parse, though its first forward pass then reads the weights."
)
FORMAT = FileFormat("lite", "lite interpreter", ("lite", "jit"), quicker=_QUICKER)
FLATBUFFER = FileFormat(
    "flatbuffer", "flatbuffer", ("lite", "jit"), mapped=True, takes_device=False
)


def _save(job: Job) -> None:
    from torchbench_native.models.torch_private import jit_internals

    if job.path.endswith(".ff"):
        jit_internals.save_flatbuffer(job.module, job.path)
    else:
        jit_internals.save_lite(job.module, job.path)
        drop_debug_records(job.path)


def _usage(how: Deployment) -> list[str]:
    return torch_usage(how, IMPORT_LITE_LOADER, f"model = load({how.path!r})")


class Lite(TorchScript):
    """Runs lite and flatbuffer files.

    The files also hold their source, which gives module paths and tells parameters from buffers.
    """

    name, call, aliases = "lite", "torch::jit::_load_for_mobile", ("mobile",)
    forms = (
        Form("lite", "traced", ".ptl", _save, _usage),
        Form("flatbuffer", "traced", ".ff", _save, _usage),
    )
    optimises_late, with_source = False, TorchScript()

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        if "bytecode.pkl" in file.members:
            return FORMAT
        return FLATBUFFER if file.head[4:8] == b"PTMF" else None

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        from torchbench_native.models.runnable import from_schema

        return from_schema(loaded, None, options.method)
