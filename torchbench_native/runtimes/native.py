"""The loader for runtimes whose files csrc/runtime opens and calls without Python."""

import functools
import os

from torchbench_native.models.files import ModelFile
from torchbench_native.runtimes.interface import Loader


def native_loader(call: str, runtime: str, file: ModelFile, device: str | None) -> Loader:
    from torchbench_native._native import core

    arguments = os.fsencode(file.path), runtime, device
    load = functools.partial(core.open_runner, *arguments, file.format.name == "flatbuffer")
    split = functools.partial(core.split_load, *arguments) if file.is_zip else None
    return Loader(call, load, native=functools.partial(core.native_load, *arguments), split=split)
