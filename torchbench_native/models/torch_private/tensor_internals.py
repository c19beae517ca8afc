"""Private attributes of tensors, and fake tensors."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Returns the tensors inside a subclass, such as torchao's. A plain tensor has none."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return []
    return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]


def storage_id(tensor: torch.Tensor) -> int:
    """Identifies a tensor's storage even on the meta device, where every address is 0."""
    return int(tensor.untyped_storage()._cdata)


def sparse_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether vmap or torch.func.grad has wrapped a tensor, which hides the batch dimension."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def version(tensor: torch.Tensor) -> int:
    """A counter that rises with most in-place writes. It is always 0 for inference tensors."""
    return 0 if tensor.is_inference() else tensor._version


def next_autograd_node() -> int:
    """The sequence number that this thread's next autograd node will get."""
    return int(torch._C._autograd._get_sequence_nr())


def running_autograd_node() -> int | None:
    """The sequence number of the node that the backward pass is running, if it is running."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def fake_tensor_mode() -> Any:
    """Returns a mode whose tensors have shapes but no memory. It accepts real tensors too."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    return FakeTensorMode(allow_non_fake_inputs=True)


@contextlib.contextmanager
def fake_tensors_not_logging() -> Iterator[None]:
    """Context manager that stops fake kernels from logging errors that they also raise."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)
