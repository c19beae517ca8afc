"""Wraps whatever a loader returned in one interface that the native loop can call."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.models import trees
from torchbench_native.models.inputs import signatures
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.models.inputs.input_values import Arguments, torch_dtype
from torchbench_native.models.state import converted, independent_copy
from torchbench_native.models.torch_private import (
    compile_internals,
    jit_internals,
    module_internals,
)
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.contents import Settings
from torchbench_native.results.notices import Notice
from torchbench_native.text import listed


@dataclass
class Runnable:
    """A model that is ready to be called, and what it takes."""

    function: Callable[..., Any] | None  # None where only `runner` can call it
    signature: str
    parameters: list[str]
    required: list[str]
    runner: core.Runner | None = None
    module: torch.nn.Module | None = None
    program: torch.export.ExportedProgram | None = None
    # Converts arguments to what the runtime takes, or raises an error if they do not fit.
    adapt: Callable[[Arguments], Arguments] = field(default=lambda arguments: arguments)
    checked_signature: inspect.Signature | None = None
    # Kept alive because it owns the memory of a mapped file.
    owner: object = None
    # Matches the error of a runtime that checks its inputs itself, when it is called.
    rejection: str | None = None
    keyword_only: Sequence[str] = ()
    # Environment variables for its calls.
    variables: Mapping[str, str] = field(default_factory=dict)
    method: str = "forward"  # the method of `module` or `runner` to call
    compiled_for: torch.device | None = None
    # The remaining fields are for a file that another library runs.
    declared: Sequence[Declared] | None = None
    output_names: Sequence[str] = ()
    reset: Callable[[], object] | None = None  # clears state that accumulates over calls
    settings: Settings = field(default_factory=Settings)
    notices: Sequence[Notice] = ()

    def in_its_order(self, given: Arguments) -> Arguments:
        """Sorts keywords into the file's declared order, because its other forms go by position."""
        if self.declared is None:
            return given
        known = {name: given.kwargs[name] for name in self.parameters if name in given.kwargs}
        return Arguments(given.args, known | given.kwargs)

    @property
    def execution_device(self) -> torch.device | None:
        """The device that runs a model whose weights accelerate has offloaded, or else None."""
        modules = self.module.modules() if self.module is not None else ()
        found = next(filter(None, map(module_internals.execution_device, modules)), None)
        return found if any(each.is_meta for each in self.tensors) else None

    @functools.cached_property
    def made_for(self) -> torch.device | None:
        """The non-CPU device that a compiled or frozen model is tied to, if any."""
        places = [self.compiled_for] if self.compiled_for else []
        if isinstance(self.module, torch.jit.ScriptModule) and not self.tensors:  # a frozen module
            constants = jit_internals.unpacked(jit_internals.script_constants(self.module))
            places += [each.device for each in constants]
        return next((each for each in places if each.type != "cpu"), None)

    @functools.cached_property
    def tensors(self) -> list[torch.Tensor]:
        """Parameters, buffers and plain tensor attributes."""
        found = self.runner.tensors() if self.runner else []
        if self.module is not None:
            for each in self.module.modules():
                parameters, buffers = module_internals.own_weights(each)
                found += [*parameters, *buffers, *trees.tensor_attributes(each).values()]
        return list({id(tensor): tensor for tensor in found}.values())


def _python(function: Callable[..., Any], module: torch.nn.Module | None) -> Runnable:
    target = compile_internals.uncompiled(function)
    is_module = isinstance(target, torch.nn.Module)
    try:
        signature = inspect.signature(called := target.forward if is_module else target)
    except (TypeError, ValueError, AttributeError):
        return Runnable(function, "(...)", [], [], module=module)
    every = signature.parameters.values()
    named = {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    required = [name for name, parameter in named.items() if parameter.default is parameter.empty]
    shown = ", ".join(name if name in required else f"{name}=..." for name in named)
    text = f"{'forward' if is_module else getattr(target, '__name__', '')}({shown})"
    # A decorator or a pre-hook may take different arguments from those in the signature.
    misleads = hasattr(called, "__wrapped__") or (is_module and module_internals.has_hooks(target))
    checked = None if misleads else signature
    return Runnable(function, text, list(named), required, module=module, checked_signature=checked)


def _no_method(asked: str | None, known: Sequence[str]) -> UsageError:
    cause = f"The model has no method {asked or 'forward'}."
    others = [name for name in known if name != asked and not name.startswith("_")]
    advice = f"Choose one with --method: {listed(others, 8)}." if others else "Name another model."
    return UsageError(cause, advice)


def from_schema(runner: core.Runner, module: torch.nn.Module | None, asked: str | None) -> Runnable:
    method = asked or "forward"
    if (calling := runner.calling(method)) is None:
        raise _no_method(asked, runner.methods())
    schema = calling.schema()
    arguments = schema.arguments[1:] if schema else []
    shown = ", ".join(f"{argument.name}: {argument.type}" for argument in arguments)
    required = [argument.name for argument in arguments if not argument.has_default_value()]
    names = [argument.name for argument in arguments]

    def call_method(*args: Any, **kwargs: Any) -> Any:
        # Looked up on each call, because profiling replaces the method.
        return getattr(module, method)(*args, **kwargs)

    function = module if module is None or method == "forward" else call_method
    model = Runnable(function, f"{method}({shown})", names, required, calling, module)
    model.method, model.owner = method, runner
    return model


def from_declared(
    function: Callable[[dict[str, Any]], Any], declared: Sequence[Declared], name: str
) -> Runnable:
    """Makes a Runnable of a function that takes NumPy arrays by name. Conversion is untimed."""
    names = [each.name for each in declared]
    model = Runnable(function, ", ".join(map(str, declared)), names, names, declared=declared)
    model.adapt = lambda given: Arguments((signatures.arrays_for(declared, given, name),), {})
    return model


def _own_methods(module: torch.nn.Module) -> list[str]:
    names = (name for name in dir(type(module)) if not hasattr(torch.nn.Module, name))
    return [name for name in names if inspect.isfunction(getattr(type(module), name, None))]


def _python_method(owner: Any, name: str, module: torch.nn.Module | None) -> Runnable:
    if not callable(function := getattr(owner, name, None)):
        raise _no_method(name, _own_methods(owner))
    model = _python(function, module)
    model.method = name
    return model


def _quantize(module: torch.nn.Module) -> None:
    """Applies dynamic int8 quantisation, which needs no calibration."""
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    linear = (each for each in module.modules() if isinstance(each, torch.nn.Linear))
    convolutions = (each for each in module.modules() if hasattr(each, "kernel_size"))
    reached, missed = (
        sum(weight.numel() for each in layers for weight in each.parameters())
        for layers in (linear, convolutions)
    )
    if reached <= missed:
        raise UsageError(
            "torchao quantises only linear layers, which do not hold most of this model's weights."
        )
    quantize_(module, Int8DynamicActivationInt8WeightConfig())


def _converted(module: torch.nn.Module, options: RuntimeOptions, shared: bool) -> torch.nn.Module:
    """Moves, casts or quantises a module. A shared module is copied before it is changed."""
    tables = (table for each in module.modules() for table in module_internals.own_weights(each))
    state = [tensor for table in tables for tensor in table]
    dtype = torch_dtype(options.dtype)
    device = torch.empty(0, device=options.device).device if options.device else None
    moves = any(device and tensor.device != device for tensor in state)
    if moves and any(map(module_internals.execution_device, module.modules())):
        moves = False  # accelerate places its weights for each call
    casts = any(dtype and tensor.is_floating_point() and tensor.dtype != dtype for tensor in state)
    lazy = any(map(torch.nn.parameter.is_lazy, state))
    replanned = isinstance(module, torch.jit.ScriptModule) and not options.optimize
    if shared and (moves or casts or lazy or replanned):
        module = independent_copy(module)
    if options.channels_last:  # only `formats` asks for this, and never of the caller's own model
        for weight in (weight for weight in module.parameters() if weight.dim() == 4):
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    module = converted(module, device, dtype) if moves or casts else module
    if options.int8:  # also only for `formats`
        _quantize(module)
    return module


def from_module(module: torch.nn.Module, options: RuntimeOptions, shared: bool) -> Runnable:
    module = _converted(module, options, shared)
    method = None if options.method == "forward" else options.method
    if (script := jit_internals.script_core(module)) is not None:
        return from_schema(core.script_runner(script), module, method)
    if method:
        return _python_method(module, method, module)
    called = (
        getattr(getattr(module, name, None), "__func__", None) for name in ("forward", "__call__")
    )
    if [*called] == [torch.nn.Module.forward, torch.nn.Module.__call__]:
        raise _no_method(None, _own_methods(module))
    return _python(module, module)


def from_callable(function: Callable[..., Any], options: RuntimeOptions) -> Runnable:
    if options.method:
        return _python_method(function, options.method, None)
    if isinstance(function, functools.partial):
        if isinstance(function.func, torch.nn.Module):
            module = _converted(function.func, options, shared=True)
            return _python(functools.partial(module, *function.args, **function.keywords), module)
        part = from_callable(function.func, options)
        assert part.function is not None
        bound = functools.partial(part.function, *function.args, **function.keywords)
        return _python(bound, part.module)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, torch.nn.Module) and hasattr(owner, function.__name__):
        module = _converted(owner, options, shared=True)  # a method, such as model.generate
        return _python(function if module is owner else getattr(module, function.__name__), module)
    return _python(function, None)


def trains_whatever_its_mode(runnable: Runnable) -> bool:
    """Whether the graph was traced or exported in training mode, which eval() cannot undo."""
    if runnable.program is not None:
        return any(map(compile_internals.runs_in_training_mode, runnable.program.graph.nodes))
    return runnable.module is not None and jit_internals.traced_in_training_mode(runnable.module)
