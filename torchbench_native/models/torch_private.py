"""Every private torch name that the package uses. Each works from torch 2.9 to 2.16."""

import contextlib
import functools
import io
import logging
import os
import re
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

CONTAINER_TAGS = "torch.jit._pickle"  # its functions only tag a pickled container with its type
# What the .metadata of a distributed checkpoint names.
CHECKPOINT_RECORDS = ("Metadata", "Meta", "Index", "Properties", "_StorageInfo", "_ENCODING")
LAYOUT_BY_NAME = "torch.serialization", "_get_layout"


def wrap_script_module(module: torch.ScriptModule) -> torch.nn.Module:
    """What torch.jit.load did after its C++ part. That function is gone in torch 2.16."""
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


def rewrite_archive(path: str, change: Callable[[str, bytes], bytes | None]) -> None:
    """Passes each record of one of torch's archives through `change`. None leaves it out.

    zipfile would lose the alignment that lets weights be mapped.
    """
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
        os.rename(path, old := os.path.join(folder, "old"))
        reader: Any = torch._C.PyTorchFileReader(old)
        writer: Any = torch._C.PyTorchFileWriter(path)
        for name in reader.get_all_records():
            content = change(name, reader.get_record(name))
            if content is not None and name != ".data/serialization_id":  # which it writes anew
                writer.write_record(name, content, len(content))
        writer.write_end_of_file()


def compile_cache_folder() -> str:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return str(cache_dir())


def export_script(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    from torch._export.converter import TS2EPConverter

    return TS2EPConverter(module, args, kwargs or None).convert()


def compile_package(program: ExportedProgram, path: str, settings: dict[str, Any]) -> None:
    from torch._inductor import aoti_compile_and_package

    aoti_compile_and_package(program, package_path=path, inductor_configs=settings)


def script_with(module: Any, method: str = "forward") -> torch.ScriptModule | None:
    if not isinstance(module, torch.jit.ScriptModule):
        return None
    inner: Any = module._c
    return inner if inner._has_method(method) else None


def script_core(module: Any) -> torch.ScriptModule | None:
    """The C++ module, if calling its methods is all that calling `module`'s would do."""
    is_plain = isinstance(module, torch.jit.ScriptModule) and not has_hooks(module)
    return module._c if is_plain else None


def _graphs(module: Any) -> list[Any]:
    """Only forward's, where there is one: another method may hold bundled inputs."""
    names = script_methods(module) if script_with(module) is None else ["forward"]
    return [module._c._get_method(name).graph for name in names]


def execution_device(module: torch.nn.Module) -> torch.device | None:
    """Where accelerate's hook runs the module."""
    hook = vars(module).get("_hf_hook")
    devices = (getattr(each, "execution_device", None) for each in getattr(hook, "hooks", [hook]))
    return next((torch.device(each) for each in devices if each is not None), None)


def offloaded_original(module: torch.nn.Module, name: str) -> torch.Tensor | None:
    """The weight that accelerate keeps in memory for a stand-in. None if it is on a disk."""
    by_name = getattr(vars(module).get("_hf_hook"), "weights_map", None)
    store = getattr(by_name, "dataset", None)
    held = store if isinstance(store, dict) else getattr(store, "state_dict", None) or {}
    return held.get(f"{getattr(by_name, 'prefix', '')}{name}")


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """What a subclass, such as one of torchao's, really stores. Empty for any other tensor."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return []
    return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]


def storage_id(tensor: torch.Tensor) -> int:
    """For the meta device, where every address is 0."""
    return int(tensor.untyped_storage()._cdata)


def sparse_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def is_tracing_for_a_compiler() -> bool:
    """Operators then run on fake tensors, and do no work."""
    return bool(torch.compiler.is_compiling()) or torch._guards.TracingContext.try_get() is not None


def type_name(module: torch.nn.Module) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return str(module._c._type().name())
    return type(uncompiled(module)).__name__


def packed_attributes(module: Any) -> list[tuple[str, Any]]:
    """Of the module and all below it, by their owners' paths."""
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
        for output in (node.output() for node in graph.findAllNodes("prim::Constant")):
            kind = output.type()
            is_own_class = kind.kind() == "ClassType" and "torch.classes." not in str(kind)
            if kind.kind() not in ("FunctionType", "EnumType") and not is_own_class:
                found.append(output.toIValue())
        found += [node.t("value") for node in graph.findAllNodes("prim::ConstantMKLDNNTensor")]
    return found


def undispatched_operators(module: Any, method: str) -> list[str]:
    """Arithmetic that optimize_for_inference routes round the dispatcher, and so past our ears."""
    graph = module._c._get_method(method).graph
    return [node.kind() for node in graph.findAllNodes("prim::mkldnn_convolution")]


def may_fuse_on_cpu(module: Any, method: str) -> bool:
    """Whether TorchScript's optimiser might join the work of two modules into one kernel."""
    fusers = torch._C._jit_can_fuse_on_cpu() or torch._C._jit_llga_enabled()
    graph = module._c._get_method(method).inlined_graph
    return fusers or bool(graph.findAllNodes("aten::mm"))  # it batches those


def is_packed(value: Any) -> bool:
    """Whether it is the weights of a quantised or mobile layer, in a backend's own layout."""
    if not isinstance(value, torch.ScriptObject) or isinstance(value, torch.ScriptModule):
        return False
    name = value._type().qualified_name()
    return bool(re.match(r"__torch__\.torch\.classes\.(quantized|rnn|xnnpack|mkldnn)\.", name))


def is_quantised(packed: Any) -> bool:
    return bool(re.search(r"\.classes\.(quantized|rnn)\.", packed._type().qualified_name()))


@contextlib.contextmanager
def grouped_products_in_any_dtype() -> Iterator[None]:
    """For the meta device, whose kernel takes only what a GPU's does."""
    own = torch._grouped_mm

    def product(left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return own(left.bfloat16(), right.bfloat16(), *args, **kwargs).to(left.dtype)

    torch._grouped_mm = product  # type: ignore[assignment]
    try:
        yield
    finally:
        torch._grouped_mm = own


def unpacked(value: Any) -> list[torch.Tensor]:
    """The tensors in nested lists, those inside packed weights included."""
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in unpacked(each)]
    if is_packed(value):
        # A convolution's state also holds its settings as a tensor.
        return unpacked(value.unpack() if value._has_method("unpack") else value.__getstate__())
    return [value] if isinstance(value, torch.Tensor) else []


@contextlib.contextmanager
def custom_operators_dispatched() -> Iterator[None]:
    """From torch 2.14 on, a Python call of a custom_op takes a short cut that no observer sees."""
    defined = (each._opoverload for each in list(torch._library.custom_ops.OPDEFS.values()))
    short: list[Any] = [op for op in defined if getattr(op, "_pyobj_dispatcher", None)]
    try:
        for operator in short:
            operator._enable_pyobj_dispatch(False)
        yield
    finally:
        for operator in short:
            operator._enable_pyobj_dispatch(True)


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is a wrapper of vmap or torch.func.grad, which hides the batch's dimension."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def script_methods(module: Any) -> list[str]:
    return [name for name in module._c._method_names() if not name.startswith("__")]


def is_operator(target: object) -> bool:
    return isinstance(target, torch._ops.OperatorBase)


class OperatorFacts(NamedTuple):
    """What the dispatcher knows of an operator."""

    trivial: bool = False  # a view, elementwise or a reduction
    composite: bool = False
    writes: tuple[int, ...] = ()


def operator_facts(library: str, name: str, overload: str) -> OperatorFacts:
    try:
        operator = getattr(getattr(getattr(torch.ops, library), name), overload or "default")
        kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
        composite = kernel("CompositeImplicitAutograd") and not (kernel("CPU") or kernel("CUDA"))
    except (AttributeError, RuntimeError):
        return OperatorFacts()
    tags = {tag.name for tag in operator.tags}
    aliases = [argument.alias_info for argument in operator._schema.arguments]
    writes = tuple(index for index, alias in enumerate(aliases) if alias and alias.is_write)
    trivial = operator.is_view or bool(tags & {"pointwise", "reduction"})
    return OperatorFacts(trivial, composite, writes)


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def traced_in_training_mode(module: Any) -> bool:
    """Only a module that says it is training is searched: inlining a graph takes a while."""
    if script_with(module) is None or has_hooks(module) or not getattr(module, "training", False):
        return False
    graph = module.inlined_graph
    calls = (("aten::dropout", "train"), ("aten::batch_norm", "training"))
    return any(
        node.namedInput(flag).toIValue() is True
        for kind, flag in calls
        for node in graph.findAllNodes(kind, False)
    )


def runs_in_training_mode(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    names = [argument.name for argument in schema.arguments] if schema else []
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    drops_out = given.get("train") is True and bool(given.get("p") != 0)
    return drops_out or given.get("training") is True


@contextlib.contextmanager
def graph_optimizer(enabled: bool) -> Iterator[None]:
    before = torch._C._get_graph_executor_optimize()
    torch._C._set_graph_executor_optimize(enabled and before)
    try:
        yield
    finally:
        torch._C._set_graph_executor_optimize(before)


def version(tensor: torch.Tensor) -> int:
    """Rises with most writes in place. Inference tensors keep no count."""
    return 0 if tensor.is_inference() else tensor._version


def buffer_table(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    return module._buffers


def own_weights(module: torch.nn.Module) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Its parameters and its buffers. The public way takes as long as a small layer does."""
    return (
        [each for _, each in module._parameters.items() if each is not None],
        [each for _, each in module._buffers.items() if each is not None],
    )


def compiled_graphs() -> int:
    """How many graphs torch.compile has made in this process."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["stats"]["unique_graphs"]) if utilities else 0


def graph_breaks() -> list[Any]:
    """All so far, each with its `reason` and its `user_stack`."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return list(utilities.graph_break_reasons) if utilities else []


def failed_guards() -> dict[types.CodeType, list[str]]:
    """For each function that was compiled again, why."""
    utilities = sys.modules.get("torch._dynamo.utils")
    failures = utilities.guard_failures if utilities else {}
    return {code: [*map(str, reasons)] for code, reasons in failures.items()}


def compile_cache_hits() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["inductor"]["fxgraph_cache_hit"]) if utilities else 0


def uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


def holds_compiled_code(root: torch.nn.Module) -> bool:
    for module in root.modules():
        if "_orig_mod" in module._modules or vars(module).get("_compiled_call_impl") is not None:
            return True
        forward = vars(module).get("forward", type(module).__dict__.get("forward"))
        if hasattr(forward, "_torchdynamo_orig_callable"):
            return True
    return False


def running_eagerly() -> contextlib.AbstractContextManager[Any]:
    """Importing torch._dynamo takes seconds, and without it nothing is compiled."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]


def input_structure(call_spec: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An AOTInductor package's (args, kwargs), with Ellipsis for each value."""
    from torch.utils import _pytree

    structure = _pytree.treespec_loads(call_spec)
    args, kwargs = _pytree.tree_unflatten([...] * structure.num_leaves, structure)
    return args, kwargs


def tensor_rebuilder(module: str, name: str) -> Callable[..., Any] | None:
    """The functions that a pickle calls to make tensors."""
    if module == "torch._utils" and name.startswith(("_rebuild_tensor", "_rebuild_qtensor")):
        return getattr(torch._utils, name, None)
    if module == "torch._utils" and name.startswith("_rebuild_parameter"):
        return lambda data, *_: data
    if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
        return lambda rebuild, _subclass, args, _state: rebuild(*args)
    return None


def fake_tensor_mode() -> Any:
    """Its tensors have shapes and no memory. Real ones that meet them are taken as fake."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    return FakeTensorMode(allow_non_fake_inputs=True)


@contextlib.contextmanager
def fake_tensors_not_logging() -> Iterator[None]:
    """A fake kernel that fails logs its traceback, and raises it too."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)


def writes_or_views(operator: Any) -> bool:
    return bool(operator.is_view or operator._schema.is_mutable)


@contextlib.contextmanager
def operators_handled_by(handler: Callable[..., Any]) -> Iterator[None]:
    """`handler(operator, args, kwargs)` runs in place of each, below autograd and autocast."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Handling(TorchDispatchMode):
        """Passes every operator on."""

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return handler(func, args, kwargs or {})

    with Handling():  # type: ignore[no-untyped-call]
        yield


def convolves_with_onednn(arguments: Any) -> bool:
    """For the arguments of aten.convolution."""
    return "Mkldnn" in str(torch._C._select_conv_backend(*arguments))


def prefetching_of(thing: object) -> tuple[int, int | None] | None:
    """The workers of a DataLoader or of its iterator, and how many batches each prefetches."""
    if isinstance(thing, torch.utils.data.DataLoader):
        return thing.num_workers, thing.prefetch_factor
    if isinstance(thing, torch.utils.data.dataloader._BaseDataLoaderIter):
        return thing._num_workers, getattr(thing, "_prefetch_factor", None)
    return None


def spinner(backend: Any) -> Callable[[int], None] | None:
    """Queues a kernel that spins for so many cycles. `backend` is torch.cuda or its like."""
    return getattr(backend, "_sleep", None)


def elementwise_kernel(source: str) -> Callable[..., Any]:
    """Compiled by the NVRTC that torch brings, so it needs no CUDA toolkit."""
    from torch.cuda.jiterator import _create_jit_fn

    return _create_jit_fn(source)


def is_in_a_bad_fork() -> bool:
    """Even asking whether there is a GPU starts enough of CUDA that no child can use one."""
    return bool(torch.cuda._is_in_bad_fork()) and torch.cuda.device_count() > 0
