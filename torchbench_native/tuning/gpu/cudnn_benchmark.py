"""Lets cuDNN time its convolution algorithms for each shape, and keep the fastest."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.device == "cuda" and traits.has_image_weights:
        yield Step("cudnn_benchmark", "torch.backends.cudnn.benchmark = True")
