"""Makes CPU kernels save and return the same tensors as GPU kernels, to predict GPU memory."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

from torchbench_native.models import trees

# CUDA's autocast runs these in float32. The CPU's leaves them in the lower precision.
_IN_FLOAT32 = frozenset(
    """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow __pow__
    __rpow__ __rdiv__ __rtruediv__ softplus layer_norm native_layer_norm rms_norm group_norm norm
    normalize linalg_vector_norm linalg_matrix_norm cosine_similarity dist pdist cdist renorm
    logsumexp interpolate prod softmax softmin log_softmax cumprod cumsum sum""".split()  # noqa: SIM905
)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


class _CudaAutocastRules(torch.overrides.TorchFunctionMode):
    """Applies CUDA's autocast rules wherever CPU autocast is on."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        applies = getattr(func, "__name__", "") in _IN_FLOAT32 and kwargs.get("dtype") is None
        if applies and torch.is_autocast_enabled("cpu"):
            args, kwargs = trees.map_tensors(_widened, (args, kwargs))
        return func(*args, **kwargs)


@contextlib.contextmanager
def as_on_a_gpu(autocasts: bool) -> Iterator[None]:
    """Context manager that makes attention and dropout use memory as they do on a GPU.

    On a GPU, attention stays fused despite dropout, and dropout saves one byte per value.
    """
    attention: Any = functional.scaled_dot_product_attention
    dropout = functional.dropout

    def fused_attention(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 4:
            return attention(*args[:4], 0.0, *args[5:], **kwargs)
        return attention(*args, **kwargs | {"dropout_p": 0.0})

    def fused_dropout(
        input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        if training and 0 < p < 1 and not inplace:
            return torch.native_dropout(input, p, True)[0]
        return dropout(input, p, training, inplace)

    vars(functional).update(scaled_dot_product_attention=fused_attention, dropout=fused_dropout)
    try:
        # Any TorchFunctionMode turns nn.Transformer's fast path off, as CUDA's autocast does.
        with _CudaAutocastRules() if autocasts else contextlib.nullcontext():
            yield
    finally:
        vars(functional).update(scaled_dot_product_attention=attention, dropout=dropout)
