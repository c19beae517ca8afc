"""Whatever a loader returned, behind one interface that the native loop can call."""

from __future__ import annotations

import copy
import functools
import inspect
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.models import torch_private, trees
from torchbench_native.models.copies import independent_copy
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.loaders import ExecuTorchMethod, Exported, exported
from torchbench_native.models.spec import ModelFile, ModelSpec
from torchbench_native.results.notices import Notice


@dataclass
class Runnable:
    function: Callable[..., Any] | None  # None where only `runner` can call it
    signature: str
    parameters: list[str]
    required: list[str]
    runner: core.Runner | None = None
    module: torch.nn.Module | None = None
    program: torch.export.ExportedProgram | None = None
    # Puts arguments into the form that the runtime takes, or says why they do not fit.
    adapt: Callable[[Arguments], Arguments] = field(default=lambda arguments: arguments)
    checked_signature: inspect.Signature | None = None
    # Kept alive because it owns the memory of a mapped file.
    owner: object = None
    # Matches the error of a runtime that checks its inputs itself, when it is called.
    rejection: str | None = None
    keyword_only: Sequence[str] = ()

    @functools.cached_property
    def tensors(self) -> list[torch.Tensor]:
        """Parameters, buffers and plain tensor attributes."""
        found = self.runner.tensors() if self.runner else []
        if self.module is not None:
            for each in self.module.modules():
                parameters, buffers = torch_private.own_weights(each)
                found += [*parameters, *buffers, *trees.tensor_attributes(each).values()]
        return list({id(tensor): tensor for tensor in found}.values())


def _python(function: Callable[..., Any], module: torch.nn.Module | None) -> Runnable:
    target = torch_private.uncompiled(function)
    is_module = isinstance(target, torch.nn.Module)
    try:
        signature = inspect.signature(target.forward if is_module else target)
    except (TypeError, ValueError, AttributeError):
        return Runnable(function, "(...)", [], [], module=module)
    named = [
        p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    required = [parameter.name for parameter in named if parameter.default is parameter.empty]
    shown = ", ".join(p.name if p.name in required else f"{p.name}=..." for p in named)
    text = f"{'forward' if is_module else getattr(target, '__name__', '')}({shown})"
    # A decorator or a pre-hook may take other arguments than the signature shows.
    called = target.forward if is_module else target
    exact = not hasattr(called, "__wrapped__") and not (
        is_module and torch_private.has_hooks(target)
    )
    names = [parameter.name for parameter in named]
    return Runnable(
        function,
        text,
        names,
        required,
        module=module,
        checked_signature=signature if exact else None,
    )


def _with_schema(runner: core.Runner, module: torch.nn.Module | None) -> Runnable:
    schema = runner.schema()
    arguments = schema.arguments[1:] if schema else []
    shown = ", ".join(f"{argument.name}: {argument.type}" for argument in arguments)
    required = [argument.name for argument in arguments if not argument.has_default_value()]
    names = [argument.name for argument in arguments]
    return Runnable(module, f"forward({shown})", names, required, runner, module)


def _outline(value: Any) -> Any:
    inside = trees.children(value)
    return None if inside is None else {key: _outline(child) for key, child in inside.items()}


def _in_order_of(template: Any, value: Any) -> list[Any]:
    if (inside := trees.children(template)) is None:
        return [value]
    given = trees.children(value) or {}
    return [leaf for key, child in inside.items() for leaf in _in_order_of(child, given[key])]


def _compiled_tensor_count(file: ModelFile) -> int | None:
    """Only the package's source says how many of the inputs are tensors."""
    with zipfile.ZipFile(file.path) as archive:
        for name in archive.namelist():
            if name.endswith("wrapper.cpp") and (
                found := re.search(rb"raii_handles\(input_handles, (\d+)\)", archive.read(name))
            ):
                return int(found[1])
    return None


def _aoti(runner: core.Runner, file: ModelFile) -> Runnable:
    """The compiled code reads as many tensors as it expects, however many it was given."""
    args, kwargs = template = torch_private.input_structure(runner.call_spec()[0])
    names = [f"input{index}" for index in range(len(args))] + list(kwargs)
    signature = f"forward({str(Arguments(args, kwargs)).replace('ellipsis', 'value')})"
    count = _compiled_tensor_count(file)

    def flatten(arguments: Arguments) -> Arguments:
        given = (arguments.args, arguments.kwargs)
        if _outline(given) == _outline(template):
            values = _in_order_of(template, given)
            flat = trees.tensors(values)
            if len(flat) == (len(values) if count is None else count):
                return Arguments(tuple(flat), {})
        raise UsageError(
            f"{file.name} was compiled as {signature}, and was given {arguments}.",
            "Give the inputs that it was exported with, in the same structure.",
        )

    rejection = r"input_handles\[|run_func_.*API call failed"
    return Runnable(
        None,
        signature,
        names,
        names,
        runner,
        adapt=flatten,
        rejection=rejection,
        keyword_only=list(kwargs),
    )


def _executorch(loaded: ExecuTorchMethod) -> Runnable:
    names = [f"input{index}" for index in range(loaded.method.metadata.num_inputs())]

    def flatten(arguments: Arguments) -> Arguments:
        return Arguments((tuple(trees.leaves((arguments.args, arguments.kwargs))),), {})

    signature = f"forward({', '.join(names)})"
    return Runnable(
        loaded.method.execute,
        signature,
        names,
        names,
        adapt=flatten,
        owner=loaded,
        rejection="set_inputs",
    )


def _converted(module: torch.nn.Module, spec: ModelSpec) -> torch.nn.Module:
    """On a copy, where the module would change and others may hold it."""
    tables = (table for each in module.modules() for table in torch_private.own_weights(each))
    state = [tensor for table in tables for tensor in table]
    dtype = getattr(torch, spec.dtype) if spec.dtype else None
    device = torch.empty(0, device=spec.device).device if spec.device else None
    moves = any(device and tensor.device != device for tensor in state)
    casts = any(dtype and tensor.is_floating_point() and tensor.dtype != dtype for tensor in state)
    lazy = any(map(torch.nn.parameter.is_lazy, state))
    replanned = isinstance(module, torch.jit.ScriptModule) and not spec.optimize
    if not isinstance(spec.source, ModelFile) and (moves or casts or lazy or replanned):
        module = independent_copy(module)
    for weight in module.parameters() if spec.channels_last else ():
        if weight.dim() == 4:  # only `formats` asks for this, and never of the caller's own model
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    return module.to(device=device, dtype=dtype) if moves or casts else module


def _module(module: torch.nn.Module, spec: ModelSpec) -> Runnable:
    module = _converted(module, spec)
    if (script := torch_private.script_core(module)) is not None:
        return _with_schema(core.script_runner(script), module)
    return _python(module, module)


def _callable(function: Callable[..., Any], spec: ModelSpec) -> Runnable:
    if isinstance(function, functools.partial):
        inner = function.func
        whole = _converted(inner, spec) if isinstance(inner, torch.nn.Module) else None
        part = _callable(inner, spec) if whole is None else _python(whole, whole)
        assert part.function is not None
        return _python(
            functools.partial(part.function, *function.args, **function.keywords), part.module
        )
    owner = getattr(function, "__self__", None)
    if isinstance(owner, torch.nn.Module) and hasattr(owner, function.__name__):
        module = _converted(owner, spec)  # a method, such as model.generate
        return _python(function if module is owner else getattr(module, function.__name__), module)
    return _python(function, None)


def _refuse(spec: ModelSpec, runnable: Runnable) -> None:
    frozen_in = runnable.module is None and isinstance(spec.source, ModelFile)
    for flag, asked, impossible in (
        ("--dtype", spec.dtype, frozen_in),
        ("--train", spec.train, frozen_in),
        ("--compile", spec.compile, frozen_in or runnable.runner is not None),
    ):
        if asked and impossible:
            raise UsageError(
                f"{flag} cannot be applied to {spec.name}, which is compiled already.",
                "Use it with the eager model.",
            )


def make_runnable(loaded: Any, spec: ModelSpec) -> Runnable:
    if isinstance(loaded, torch.export.ExportedProgram):
        changes = spec.device or spec.dtype
        loaded = exported(copy.deepcopy(loaded) if changes else loaded, spec.device)
    if isinstance(loaded, Exported):
        runnable = _module(loaded.module, spec)
        runnable.program = loaded.program
        runnable.rejection = "Expected input at|Guard failed|flatten user inputs|keyword mismatch"
    elif isinstance(loaded, ExecuTorchMethod):
        runnable = _executorch(loaded)
    elif isinstance(loaded, core.Runner) and spec.runtime == "jit":
        runnable = _module(torch_private.wrap_script_module(loaded.script_module()), spec)
        runnable.owner = loaded
    elif isinstance(loaded, core.Runner):
        assert spec.file is not None
        runnable = (
            _aoti(loaded, spec.file) if spec.runtime == "aoti" else _with_schema(loaded, None)
        )
    elif isinstance(loaded, torch.nn.Module):
        runnable = _module(loaded, spec)
    else:
        runnable = _callable(loaded, spec)
    _refuse(spec, runnable)
    if spec.compile:
        runnable.function = torch.compile(runnable.function)
    return runnable


def _graph_trains(runnable: Runnable) -> bool:
    if runnable.program is not None:
        nodes = runnable.program.graph.nodes
        return any(torch_private.runs_in_training_mode(node) for node in nodes)
    return runnable.module is not None and torch_private.traced_in_training_mode(runnable.module)


def fixed_mode_notices(runnable: Runnable, spec: ModelSpec) -> list[Notice]:
    """Tracing and exporting write the mode into the graph, where eval() cannot reach it."""
    if spec.train or not _graph_trains(runnable):
        return []
    message = (
        f"{spec.name} was captured in training mode, so its dropout or batch norm still trains."
    )
    return [Notice("training_graph", message, "Call eval() before tracing or exporting it.")]
