"""Makes Inductor's generated code announce each kernel, and says which modules it came from."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

Stacks = list[list[int]]  # for each graph node, the ids of the modules around it, outermost first
Mark = Callable[[int | None], object]
_TRACING = "set_kernel_post_grad_provenance_tracing"
_ITS_USERS = ("debug", "codegen.cpp", "codegen.simd", "codegen.triton", "codegen.wrapper")
_MARK = "announce_kernel"  # an attribute of torch._inductor, which all generated code can reach


def _stacks(scheduled: Any) -> Stacks:
    if isinstance(scheduled, list | tuple):
        buffers = (getattr(each, "node", None) for each in scheduled)
        nodes = [node for each in buffers if each is not None for node in each.origins]
    else:  # a call of a library's kernel
        nodes = [scheduled.origin_node] if scheduled.origin_node else scheduled.origins
    stacks = (e.meta.get("nn_module_stack") or e.meta.get("fwd_nn_module_stack") for e in nodes)
    keys = ([key.partition("@")[0] for key in stack] for stack in stacks if stack)
    return [[int(key) for key in own if key.isdigit()] for own in keys]


@contextlib.contextmanager
def marking_kernels(number: Callable[[Stacks], int]) -> Iterator[None]:
    """Context manager in which each new kernel gets a number, which the code announces as it runs.

    Inductor's caches are off meanwhile, since they would mix marked code with plain code.
    """
    from torch._functorch import config as autograd_config
    from torch._inductor import config
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen as Wrapper

    vars(torch._inductor).setdefault(_MARK, id)  # a function that does nothing, quickly
    generate_return = Wrapper.generate_return

    def trace(scheduled: Any, *_: object, **__: object) -> int:
        return number(_stacks(scheduled))

    def write_mark(wrapper: Any, _name: str, kernel: int | None = None) -> None:
        if wrapper.comment == "#":  # it is not a C++ wrapper
            wrapper.writeline(f"torch._inductor.{_MARK}({kernel})")

    def write_return(wrapper: Any, outputs: list[str]) -> None:
        wrapper.wrapper_call.writeline(f"torch._inductor.{_MARK}(None)")
        generate_return(wrapper, outputs)

    with contextlib.ExitStack() as stack:
        for name in _ITS_USERS:
            if hasattr(module := importlib.import_module(f"torch._inductor.{name}"), _TRACING):
                stack.enter_context(mock.patch.object(module, _TRACING, trace))
        stack.enter_context(mock.patch.object(Wrapper, "write_provenance_debug_handle", write_mark))
        stack.enter_context(mock.patch.object(Wrapper, "generate_return", write_return))
        stack.enter_context(config.patch(fx_graph_cache=False))
        # Older releases call the tracing function only with this on.
        stack.enter_context(config.patch({"trace.provenance_tracking_level": 1}))
        stack.enter_context(autograd_config.patch(enable_autograd_cache=False))
        yield


def hearing(mark: Mark) -> contextlib.AbstractContextManager[object]:
    """Context manager in which `mark` gets each kernel's number, and None after a graph's last."""
    return mock.patch.object(torch._inductor, _MARK, mark)
