"""TorchScript's private API."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram

from torchbench_native.models.torch_private.module_internals import has_hooks


def wrap_script_module(module: torch.ScriptModule) -> torch.nn.Module:
    """Wraps a C++ module for Python, as torch.jit.load does. torch 2.16 lacks that function."""
    from torch.jit._recursive import wrap_cpp_module

    wrapped: torch.nn.Module = wrap_cpp_module(module)
    return wrapped


def reloaded(module: torch.jit.ScriptModule) -> torch.nn.Module:
    from torch.jit._serialization import load

    twin: torch.nn.Module = load(io.BytesIO(module.save_to_buffer()))
    return twin


def traced(module: torch.nn.Module, example: tuple[Any, ...]) -> Any:
    from torch.jit._trace import trace

    return trace(module, example, check_trace=False, strict=False)


def frozen(module: Any) -> Any:
    from torch.jit._freeze import freeze

    return freeze(module.eval())


def save_lite(module: Any, path: str) -> None:
    module._save_for_lite_interpreter(path)


def save_flatbuffer(module: Any, path: str) -> None:
    from torch.jit._serialization import save_jit_module_to_flatbuffer

    save_jit_module_to_flatbuffer(module, path)


def export_script(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    from torch._export.converter import TS2EPConverter

    return TS2EPConverter(module, args, kwargs or None).convert()


def script_with(module: Any, method: str = "forward") -> torch.ScriptModule | None:
    if not isinstance(module, torch.jit.ScriptModule):
        return None
    inner: Any = module._c
    return inner if inner._has_method(method) else None


def script_core(module: Any) -> torch.ScriptModule | None:
    """Returns the C++ module, if calling it directly is equivalent to calling `module`."""
    is_plain = isinstance(module, torch.jit.ScriptModule) and not has_hooks(module)
    return module._c if is_plain else None


def _graphs(module: Any) -> list[Any]:
    """Returns forward's graph, or all graphs if there is no forward.

    Other methods are normally left out, because they may hold bundled inputs.
    """
    names = script_methods(module) if script_with(module) is None else ["forward"]
    return [module._c._get_method(name).graph for name in names]


def packed_attributes(module: Any) -> list[tuple[str, Any]]:
    """Returns the packed weights of a module and its descendants, each with its owner's path."""
    found = []
    for path, each in module.named_modules():
        shape: Any = torch._C.ConcreteModuleType.from_jit_type(each._c._type())
        for name, (kind, _) in shape.get_attributes().items():
            # Reading any other object would need its Python class.
            if "torch.classes." in str(kind):
                value = each._c.getattr(name)
                held = value if isinstance(value, list | tuple) else [value]
                found += [(path, item) for item in held if is_packed(item)]
    return found


def script_constants(module: Any) -> list[Any]:
    found = []
    for graph in _graphs(module):
        outputs = (node.output() for node in graph.findAllNodes("prim::Constant"))
        # After transposing a weight, optimize_for_inference leaves the original in, unused.
        for output in (each for each in outputs if each.uses()):
            kind = output.type()
            is_own_class = kind.kind() == "ClassType" and "torch.classes." not in str(kind)
            if kind.kind() not in ("FunctionType", "EnumType") and not is_own_class:
                found.append(output.toIValue())
        found += [node.t("value") for node in graph.findAllNodes("prim::ConstantMKLDNNTensor")]
    return found


def undispatched_operators(module: Any, method: str) -> list[str]:
    """Returns operators that optimize_for_inference routes round the dispatcher, unobserved."""
    graph = module._c._get_method(method).graph
    return [node.kind() for node in graph.findAllNodes("prim::mkldnn_convolution")]


def may_fuse_on_cpu(module: Any, method: str) -> bool:
    """Whether TorchScript's optimiser might join the work of two modules into one kernel."""
    fusers = torch._C._jit_can_fuse_on_cpu() or torch._C._jit_llga_enabled()
    graph = module._c._get_method(method).inlined_graph
    return fusers or bool(graph.findAllNodes("aten::mm"))  # the optimiser batches matrix products


def is_packed(value: Any) -> bool:
    """Whether a value holds a quantised or mobile layer's weights, in a backend's own layout."""
    if not isinstance(value, torch.ScriptObject) or isinstance(value, torch.ScriptModule):
        return False
    name = value._type().qualified_name()
    return bool(re.match(r"__torch__\.torch\.classes\.(quantized|rnn|xnnpack|mkldnn)\.", name))


def is_quantised(packed: Any) -> bool:
    return bool(re.search(r"\.classes\.(quantized|rnn)\.", packed._type().qualified_name()))


def unpacked(value: Any) -> list[torch.Tensor]:
    """The tensors in nested lists, those inside packed weights included."""
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in unpacked(each)]
    if is_packed(value):
        # A convolution's state also holds its settings as a tensor.
        return unpacked(value.unpack() if value._has_method("unpack") else value.__getstate__())
    return [value] if isinstance(value, torch.Tensor) else []


def script_methods(module: Any) -> list[str]:
    return [name for name in module._c._method_names() if not name.startswith("__")]


def traced_in_training_mode(module: Any) -> bool:
    """Whether a module was traced in training mode.

    Inlining a graph is slow, so only a module whose `training` flag is set is searched.
    """
    if script_with(module) is None or has_hooks(module) or not getattr(module, "training", False):
        return False
    graph = module.inlined_graph
    calls = (("aten::dropout", "train"), ("aten::batch_norm", "training"))
    return any(
        node.namedInput(flag).toIValue() is True
        for kind, flag in calls
        for node in graph.findAllNodes(kind, False)
    )


@contextlib.contextmanager
def graph_optimizer(enabled: bool) -> Iterator[None]:
    before = torch._C._get_graph_executor_optimize()
    torch._C._set_graph_executor_optimize(enabled and before)
    try:
        yield
    finally:
        torch._C._set_graph_executor_optimize(before)


def is_tracing() -> bool:
    return bool(torch._C._is_tracing())
