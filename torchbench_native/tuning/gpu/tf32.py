"""Multiplies float32 matrices on tensor cores, with a shorter mantissa."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step


def offer(traits: Traits) -> Iterator[Step]:
    # The GPUs that have TF32 are those that have bfloat16.
    if traits.device == "cuda" and traits.dtype == "float32" and traits.has_fast_bfloat16:
        line = 'torch.backends.cuda.matmul.fp32_precision = "tf32"'
        yield Step("tf32", line, group="precision", lossy=True)
