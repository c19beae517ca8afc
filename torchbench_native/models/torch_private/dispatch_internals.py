"""The private API of torch's dispatcher and operators."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch


@contextlib.contextmanager
def grouped_products_in_any_dtype() -> Iterator[None]:
    """Context manager that runs grouped products in bfloat16, as the meta kernel requires."""
    own = torch._grouped_mm

    def product(left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return own(left.bfloat16(), right.bfloat16(), *args, **kwargs).to(left.dtype)

    torch._grouped_mm = product  # type: ignore[assignment]
    try:
        yield
    finally:
        torch._grouped_mm = own


@contextlib.contextmanager
def custom_operators_dispatched() -> Iterator[None]:
    """Context manager that sends calls of custom operators through the dispatcher.

    From torch 2.14 on, a Python call of a custom_op takes a shortcut that no observer sees.
    """
    defined = (each._opoverload for each in list(torch._library.custom_ops.OPDEFS.values()))
    short: list[Any] = [op for op in defined if getattr(op, "_pyobj_dispatcher", None)]
    try:
        for operator in short:
            operator._enable_pyobj_dispatch(False)
        yield
    finally:
        for operator in short:
            operator._enable_pyobj_dispatch(True)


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


def writes_or_views(operator: Any) -> bool:
    return bool(operator.is_view or operator._schema.is_mutable)


@contextlib.contextmanager
def operators_handled_by(handler: Callable[..., Any]) -> Iterator[None]:
    """Context manager that calls `handler(operator, args, kwargs)` in place of each operator.

    The handler runs below autograd and autocast.
    """
    from torch.utils._python_dispatch import TorchDispatchMode

    class Handling(TorchDispatchMode):
        """Passes every operator to the handler."""

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return handler(func, args, kwargs or {})

    with Handling():  # type: ignore[no-untyped-call]
        yield


def convolves_with_onednn(arguments: Any) -> bool:
    """Whether torch would use oneDNN for these arguments of aten.convolution."""
    return "Mkldnn" in str(torch._C._select_conv_backend(*arguments))
