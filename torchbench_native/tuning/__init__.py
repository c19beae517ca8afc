"""The steps that `tune` tries, one file each. A step is data: its lines, and when it applies."""

from torchbench_native.tuning.general import (
    attention,
    channels_last,
    compiling,
    denormals,
    half_precision,
    malloc,
    threads,
)
from torchbench_native.tuning.generation import static_cache, weight_only
from torchbench_native.tuning.gpu import cuda_graphs, cudnn_benchmark, pinned_memory, tf32
from torchbench_native.tuning.inference import fold_batch_norm, freezing, inference_mode, int8
from torchbench_native.tuning.step import Offer
from torchbench_native.tuning.training import loader, optimizer

# In the order in which they are tried. malloc is first, since it also steadies the later times.
OFFERS: list[Offer] = [
    malloc.offer,
    threads.offer,
    loader.offer,
    pinned_memory.offer,
    inference_mode.offer,
    optimizer.offer,
    fold_batch_norm.offer,
    channels_last.offer,
    attention.offer,
    cudnn_benchmark.offer,
    denormals.offer,
    tf32.offer,
    half_precision.offer,
    int8.offer,
    weight_only.offer,
    static_cache.offer,
    freezing.offer,
    cuda_graphs.offer,
    compiling.offer,
]
