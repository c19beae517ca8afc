"""SlowFast with its two pathways: parameters, memory, flops, activations and latency."""

from pytorchvideo.models.hub import slowfast_r50

import torchbench_native as tb

model, pathways = slowfast_r50(), "[1x3x8x256x256, 1x3x32x256x256]"
profiled = tb.profile(model, pathways, iterations=2, warmup=1)
counts = profiled.counts
print(f"parameters: {counts.parameters:,} ({counts.parameter_bytes / 1e6:.0f} MB)")
print(f"peak memory in a call: {profiled.layers()[0].peak_bytes / 1e6:.0f} MB")
print(f"MACs: {counts.macs:,} ({counts.flops / 1e9:.1f} GFLOPs)")
print(f"activations: {counts.activations:,}")
print(tb.benchmark(model, pathways, iterations=6, warmup=1))
