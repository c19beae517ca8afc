"""The lite interpreter, and its two kinds of file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.interface import Form, UnknownFile
from torchbench_native.runtimes.torchscript import TorchScript

if TYPE_CHECKING:
    from torchbench_native.models.input_values import Arguments
    from torchbench_native.models.runnable import Runnable


_QUICKER = "A flatbuffer file has less to parse, though its first forward then reads the weights."
FORMAT = FileFormat("lite", "lite interpreter", ("lite", "jit"), quicker=_QUICKER)
FLATBUFFER = FileFormat(
    "flatbuffer", "flatbuffer", ("lite", "jit"), mapped=True, takes_device=False
)


def _save(module: Any, _example: Arguments, path: str, _any_threads: bool) -> None:
    from torchbench_native.models import torch_private

    save = torch_private.save_flatbuffer if path.endswith(".ff") else torch_private.save_lite
    save(module, path)


class Lite(TorchScript):
    """Its files also hold their source, which tells parameters from buffers and has paths."""

    name, call, aliases = "lite", "torch::jit::_load_for_mobile", ("mobile",)
    forms = (Form("lite", "traced", ".ptl", _save), Form("flatbuffer", "traced", ".ff", _save))
    optimises_late, with_source = False, TorchScript()

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        if "bytecode.pkl" in file.members:
            return FORMAT
        return FLATBUFFER if file.head[4:8] == b"PTMF" else None

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        from torchbench_native.models.runnable import from_schema

        return from_schema(loaded, None, options.method)
