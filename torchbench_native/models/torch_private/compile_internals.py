"""The private API of torch.compile, torch.export and AOTInductor."""

import contextlib
import sys
import types
from typing import Any

import torch
from torch.export import ExportedProgram


def compile_cache_folder() -> str:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return str(cache_dir())


def compile_package(program: ExportedProgram, path: str, settings: dict[str, Any]) -> None:
    from torch._inductor import aoti_compile_and_package

    aoti_compile_and_package(program, package_path=path, inductor_configs=settings)


def is_tracing_for_a_compiler() -> bool:
    """Whether a compiler is tracing, in which case operators run on fake tensors."""
    return bool(torch.compiler.is_compiling()) or torch._guards.TracingContext.try_get() is not None


def runs_in_training_mode(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    names = [argument.name for argument in schema.arguments] if schema else []
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    drops_out = given.get("train") is True and bool(given.get("p") != 0)
    return drops_out or given.get("training") is True


def compiled_graphs() -> int:
    """How many graphs torch.compile has made in this process."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["stats"]["unique_graphs"]) if utilities else 0


def compiling_seconds() -> float:
    utilities = sys.modules.get("torch._dynamo.utils")
    return float(utilities.calculate_time_spent()["total_wall_time"]) if utilities else 0


def graph_breaks() -> list[Any]:
    """Returns all graph breaks so far, each with its `reason` and its `user_stack`."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return list(utilities.graph_break_reasons) if utilities else []


def abandoned_functions() -> set[tuple[str, int, str]]:
    """The file, line and reason of each graph break that left its whole function uncompiled.

    That happens for a break inside a loop, which `graph_breaks` does not list.
    """
    utilities = sys.modules.get("torch._dynamo.utils")
    attempts = utilities.get_compilation_metrics() if utilities else ()
    return {
        (each.fail_user_frame_filename, each.fail_user_frame_lineno, each.fail_reason)
        for each in attempts
        if each.fail_type == "Unsupported" and each.fail_user_frame_filename and each.fail_reason
    }


def has_tried_to_compile() -> bool:
    return bool(compiled_graphs() or abandoned_functions())


def failed_guards() -> dict[types.CodeType, list[str]]:
    """Returns the reasons for each recompile, by the function's code object."""
    utilities = sys.modules.get("torch._dynamo.utils")
    failures = utilities.guard_failures if utilities else {}
    return {code: [*map(str, reasons)] for code, reasons in failures.items()}


def compile_cache_hits() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["inductor"]["fxgraph_cache_hit"]) if utilities else 0


def uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


def is_compiled_function(function: object) -> bool:
    return hasattr(function, "_orig_mod") or hasattr(function, "_torchdynamo_orig_callable")


def holds_compiled_code(root: torch.nn.Module) -> bool:
    for module in root.modules():
        if "_orig_mod" in module._modules or vars(module).get("_compiled_call_impl") is not None:
            return True
        forward = vars(module).get("forward", type(module).__dict__.get("forward"))
        if is_compiled_function(forward):
            return True
    return False


def running_eagerly() -> contextlib.AbstractContextManager[Any]:
    """Context manager that turns torch.compile off.

    It does nothing if torch._dynamo is not imported: nothing is compiled then, and importing it
    takes seconds.
    """
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]


def input_structure(call_spec: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An AOTInductor package's (args, kwargs), with Ellipsis for each value."""
    from torch.utils import _pytree

    structure = _pytree.treespec_loads(call_spec)
    args, kwargs = _pytree.tree_unflatten([...] * structure.num_leaves, structure)
    return args, kwargs
