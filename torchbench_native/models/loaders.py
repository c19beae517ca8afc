"""One loader for each runtime: what `load` times, and how `run` opens a model."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import torch

from torchbench_native._native import core
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.models import (
    checkpoints,
    diagnosis,
    factories,
    mmengine_configs,
    torch_private,
)
from torchbench_native.models.copies import independent_copy
from torchbench_native.models.spec import MANY_MODULES, Config, Factory, Live, ModelFile, ModelSpec
from torchbench_native.results.notices import Notice

NATIVE_CALLS = {
    "jit": "torch::jit::load",
    "lite": "torch::jit::_load_for_mobile",
    "aoti": "AOTIModelPackageLoader",
}
# By runtime: the modules that it imports, and the extra that provides them.
_IMPORTS = {
    "export": (torch_private.EXPORT_IMPORTS, ""),
    "safetensors": (("safetensors.torch",), "safetensors"),
    "executorch": (("executorch.runtime",), "executorch"),
}


@dataclass
class Loader:
    call: str
    load: Callable[[], Any]
    # The same load through an open file, where the runtime can do that.
    load_stream: Callable[[IO[bytes]], Any] | None = None
    notices: Callable[[], list[Notice]] = field(default=list)


@dataclass
class Exported:
    program: torch.export.ExportedProgram
    module: torch.nn.Module


@dataclass
class ExecuTorchMethod:
    program: Any  # the method does not keep it alive
    method: Any


def import_dependencies(spec: ModelSpec) -> None:
    """All the imports that loading would otherwise do along the way."""
    sys.path += [folder for folder in spec.search_path if folder not in sys.path]
    needs = [spec.runtime, spec.checkpoint and spec.checkpoint.format]
    for modules, package in (_IMPORTS[need] for need in needs if need in _IMPORTS):
        try:
            for module in modules:
                importlib.import_module(module)
        except ImportError as error:
            raise UsageError(
                f"{spec.name} needs a package that cannot be imported ({error}).",
                f"Run `pip install {package or 'torch'}`, in a release that matches your torch.",
            ) from error
    for module in torch_private.COMPILE_IMPORTS if spec.compile else ():
        importlib.import_module(module)
    for module in spec.imports:
        factories.import_module(module)
    for library in spec.libraries:
        factories.load_library(library)
    if isinstance(spec.source, Config):
        mmengine_configs.import_framework(spec)
    elif isinstance(spec.source, Factory):
        factories.import_module(spec.source.module)


def import_notices(spec: ModelSpec, modules_before: int) -> list[Notice]:
    if (count := len(sys.modules) - modules_before) < MANY_MODULES:
        return []
    message = f"The first load of {spec.name} also imported {count:,} Python modules."
    return [Notice("load_imports", message, "That is in its time, and in no later load's.")]


def check_device(spec: ModelSpec) -> None:
    if (name := spec.device) is None or (name == "meta" and spec.job == "count"):
        return
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"{name!r} is no device.", "Use cpu, cuda or cuda:1, say.") from None
    if device.type == "cpu":
        return
    if spec.format in ("flatbuffer", "executorch"):  # their loaders take no notice of a device
        raise UsageError(
            f"{spec.name} cannot be moved to {name}: its format is {spec.format}.",
            "Leave --device out, or use a TorchScript, lite or exported file.",
        )
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    if accelerator is None or accelerator.type != device.type or (device.index or 0) >= count:
        found = f"{count} of type {accelerator.type}" if accelerator else "no accelerator"
        raise UsageError(
            f"The device {name} is not available: torch {torch.__version__} sees {found}.",
            "Use --device cpu, or a build of torch for that device.",
        )
    torch.empty(1, device=device)  # starts the device now, off the clock


def exported(program: torch.export.ExportedProgram, device: str | None) -> Exported:
    if device is not None:
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(program, device)
    return Exported(program, program.module())


def _native(file: ModelFile, spec: ModelSpec) -> Loader:
    runtime, flatbuffer = str(spec.runtime), file.format == "flatbuffer"
    return Loader(
        NATIVE_CALLS[runtime],
        lambda: core.open_runner(os.fsencode(file.path), runtime, spec.device, flatbuffer),
    )


def _export(file: ModelFile, spec: ModelSpec) -> Loader:
    def load_stream(stream: IO[bytes]) -> Exported:
        return exported(torch.export.load(stream), spec.device)

    def load() -> Exported:
        if file.path.endswith(".pt2") and file.path.isascii():
            return exported(torch.export.load(file.path), spec.device)
        with open(file.path, "rb") as stream:  # torch refuses a path with another suffix
            return load_stream(stream)

    return Loader("torch.export.load(...).module()", load, load_stream)


def _torch_load(file: ModelFile, spec: ModelSpec) -> Loader:
    load = checkpoints.SavedObjectLoader(spec.device, spec.mmap, spec.allow_pickle)
    skipped = Notice(
        "foreign_objects",
        f"{file.name} holds objects that torch.load(weights_only=True) refuses. "
        "Its tensors were loaded, and those objects were skipped.",
        "The first load includes the refused try. To time them too, add --allow-pickle.",
    )
    return Loader(
        f"torch.load(mmap={spec.mmap})",
        lambda: load.from_file(file),
        None if spec.mmap else load,
        lambda: [skipped] if load.used_placeholders else [],
    )


def _safetensors(file: ModelFile, spec: ModelSpec) -> Loader:
    return Loader(
        "safetensors.torch.load_file", lambda: checkpoints.load_safetensors(file, spec.device)
    )


def _executorch(file: ModelFile, spec: ModelSpec) -> Loader:
    runtime = importlib.import_module("executorch.runtime").Runtime.get()

    def load() -> ExecuTorchMethod:
        with file.plain_path() as path:
            program = runtime.load_program(path)
        return ExecuTorchMethod(program, program.load_method("forward"))

    return Loader("load_program(...).load_method('forward')", load)


def _factory(factory: Factory, spec: ModelSpec) -> Loader:
    notices: list[Notice] = []

    def load() -> Any:
        torch.default_generator.manual_seed(spec.seed)  # the same initial weights every time
        has_inputs = bool(spec.inputs.args or spec.inputs.kwargs)
        with torch.device("meta") if spec.device == "meta" else contextlib.nullcontext():
            if isinstance(factory, Config):
                model = mmengine_configs.build_model(spec)
            else:
                model = factories.build(factory, spec.arguments, has_inputs)
        changes = (spec.checkpoint or spec.device) and not isinstance(factory, Config)
        if changes and isinstance(model, torch.nn.Module) and factories.is_instance(factory):
            model = independent_copy(model)
        if (file := spec.checkpoint) is not None:
            with explained(file):
                saved = checkpoints.read_checkpoint(file, spec)
            notices[:] = checkpoints.apply_checkpoint(model, saved, file.name)
        return (
            model.to(spec.device) if spec.device and isinstance(model, torch.nn.Module) else model
        )

    return Loader(factory.name, load, notices=lambda: notices)


_LOADERS = {
    "jit": _native,
    "lite": _native,
    "aoti": _native,
    "export": _export,
    "torch_load": _torch_load,
    "safetensors": _safetensors,
    "executorch": _executorch,
}


def loader_for(spec: ModelSpec) -> Loader:
    source = spec.source
    if isinstance(source, Live):
        return Loader("", lambda: source.model)
    if isinstance(source, Factory):
        return _factory(source, spec)
    return _LOADERS[str(spec.runtime)](source, spec)


@contextlib.contextmanager
def explained(source: object) -> Iterator[None]:
    """Makes a file loader's failure an error about the file."""
    if not isinstance(source, ModelFile):
        yield
        return
    # torch.export.load logs the real cause, then raises something else.
    logged: list[BaseException] = []

    def divert(record: logging.LogRecord) -> bool:
        carried = (*(record.exc_info or ()), *(record.args or ()))
        causes = [each for each in carried if isinstance(each, BaseException)]
        logged.extend(causes)
        return not causes

    def is_news(record: logging.LogRecord) -> bool:
        return "frombuffer" not in str(record.msg)  # torch 2.9 says that of every empty tensor

    log, reader = map(logging.getLogger, ("torch.export", torch_private.EXPORT_IMPORTS[0]))
    log.addFilter(divert)
    reader.addFilter(is_news)
    try:
        yield
    except BenchmarkError:
        raise
    except Exception as error:
        cause = logged[0] if logged else error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        complaint = str(cause) or type(cause).__name__
        raise diagnosis.explain(source, complaint, torch.__version__) from error
    finally:
        log.removeFilter(divert)
        reader.removeFilter(is_news)
