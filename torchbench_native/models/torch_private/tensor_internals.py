"""Private attributes of tensors, and fake tensors."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch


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


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is a wrapper of vmap or torch.func.grad, which hides the batch's dimension."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def version(tensor: torch.Tensor) -> int:
    """Rises with most writes in place. Inference tensors keep no count."""
    return 0 if tensor.is_inference() else tensor._version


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
