"""AOTInductor's compiled packages."""

from __future__ import annotations

import functools
import os
import re
import sys
import tempfile
import zipfile
from typing import TYPE_CHECKING, Any

from torchbench_native.errors import UsageError
from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.torch_private.torch_modules import IMPORT_PACKAGE_LOADER
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.export import program_of
from torchbench_native.runtimes.forms import Deployment, Form, Job, torch_usage
from torchbench_native.runtimes.interface import Loader, Runtime, UnknownFile
from torchbench_native.runtimes.native import native_loader

if TYPE_CHECKING:
    from torchbench_native.models.inputs.input_values import Arguments
    from torchbench_native.models.runnable import Runnable


FORMAT = FileFormat("aotinductor", "AOTInductor", ("aoti",))


def _hide_local_folders(path: str) -> None:
    """Removes local paths, which the compiler writes into the package's sources and library."""
    from torchbench_native.models.torch_private import archive_internals, compile_internals

    folders = {compile_internals.compile_cache_folder(), tempfile.gettempdir(), os.getcwd()}
    folders |= {sys.prefix, sys.base_prefix, os.path.expanduser("~"), *sys.path}
    whole = (os.fsencode(each) for each in folders if os.path.isabs(each))
    # Short paths are skipped, because they might occur by chance in the weights. Replacements keep
    # the same length, so that no offset in the library moves.
    hidden = sorted((each for each in whole if len(each) >= 8), key=len, reverse=True)

    def change(name: str, content: bytes) -> bytes:
        if name.endswith(".cpp"):
            content = content.partition(b"\n// Compile cmd")[0]
        if name.endswith((".cpp", ".so")):
            for folder in hidden:
                content = content.replace(folder, b"/".ljust(len(folder), b"_"))
        return content

    archive_internals.rewrite_archive(path, change)


def _compile(job: Job, freezing: bool = False) -> None:
    """Compiles a package. Its thread count is fixed in the code, unless `any_threads` is set."""
    from torchbench_native.models.torch_private import compile_internals

    # The model is exported again, because its weights may have been cast since, and its stored
    # inputs may be different or missing.
    settings = {"freezing": freezing, "cpp.dynamic_threads": job.any_threads}
    compile_internals.compile_package(program_of(job), job.path, settings)
    _hide_local_folders(job.path)


def _usage(how: Deployment) -> list[str]:
    return torch_usage(how, IMPORT_PACKAGE_LOADER, f"model = aoti_load_package({how.path!r})")


_compile_frozen = functools.partial(_compile, freezing=True)


def _compiled_tensor_count(file: ModelFile) -> int | None:
    """The number of tensor inputs, which is recorded only in the package's source."""
    with zipfile.ZipFile(file.path) as archive:
        for name in (name for name in archive.namelist() if name.endswith("wrapper.cpp")):
            if found := re.search(rb"raii_handles\(input_handles, (\d+)\)", archive.read(name)):
                return int(found[1])
    return None


def _device_type(file: ModelFile) -> str:
    with zipfile.ZipFile(file.path) as archive:
        for name in (name for name in archive.namelist() if name.endswith("metadata.json")):
            if found := re.search(rb'"AOTI_DEVICE_KEY": *"(\w+)"', archive.read(name)):
                return found[1].decode()
    return "cpu"


def _check_device(file: ModelFile, asked: str | None) -> None:
    """Rejects another device, whose memory the compiled code would misread as its own."""
    import torch

    own, advice = _device_type(file), "Compile it again, for the device that it is to run on."
    if asked and asked.partition(":")[0] != own:
        raise UsageError(f"{file.name} was compiled for {own}, and cannot run on {asked}.", advice)
    if own != "cpu" and not torch.get_device_module(own).is_available():
        raise UsageError(
            f"{file.name} was compiled for {own}, and torch sees no such device here.", advice
        )


class AOTInductor(Runtime):
    """Runs AOTInductor packages. Their kernels are compiled, so operators cannot be observed."""

    name, reports_operators = "aoti", False
    forms = (
        Form("aoti", "export", ".pt2", _compile, _usage, frees="data", for_this_machine=True),
        Form(
            "aoti-frozen",
            "export",
            ".pt2",
            _compile_frozen,
            _usage,
            frees="data",
            for_this_machine=True,
        ),
    )

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        compiled = (re.fullmatch(r"data/aotinductor/[^/]+/.*\.so", path) for path in file.members)
        return FORMAT if any(compiled) else None

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        _check_device(file, options.device)
        loader = native_loader("AOTIModelPackageLoader", self.name, file, options.device)
        loader.split = None  # this loader cannot read through our timed reader
        return loader

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        """Wraps the package with an input check, since the compiled code does not count inputs."""
        import torch

        from torchbench_native.models import trees
        from torchbench_native.models.inputs.input_values import Arguments
        from torchbench_native.models.runnable import Runnable
        from torchbench_native.models.torch_private import compile_internals

        assert file is not None
        args, kwargs = template = compile_internals.input_structure(loaded.call_spec()[0])
        names = [f"input{index}" for index in range(len(args))] + list(kwargs)
        signature = f"forward({str(Arguments(args, kwargs)).replace('ellipsis', 'value')})"
        count = _compiled_tensor_count(file)

        def flatten(arguments: Arguments) -> Arguments:
            given = (arguments.args, arguments.kwargs)
            if trees.structure(given) == trees.structure(template):
                values = trees.in_order_of(template, given)
                flat = trees.tensors(values)
                if len(flat) == (len(values) if count is None else count):
                    return Arguments(tuple(flat), {})
            cause = f"{file.name} was compiled as {signature}, and was given {arguments}."
            advice = "Give the inputs that it was exported with, in the same structure."
            raise UsageError(cause, advice)

        model = Runnable(None, signature, names, names, loaded)
        model.adapt, model.keyword_only = flatten, [*kwargs]
        model.compiled_for = torch.device(_device_type(file))
        model.rejection = r"input_handles\[|run_func_.*API call failed"
        # Without this check, a wrong shape segfaults or gives wrong output. The variable is read at
        # the first call.
        model.variables = {"AOTI_RUNTIME_CHECK_INPUTS": "1"}
        return model
