"""LoFTR on an image pair: its layers, a workbook, a page with a pie, and its matches as a PDF."""

import argparse
from pathlib import Path

import numpy as np
import torch
from kornia.feature import LoFTR
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

import torchbench_native as tb

WIDTH, HEIGHT = 640, 480
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", nargs=2)
parser.add_argument("--checkpoint")
parser.add_argument("--out", type=Path, default=Path())
flags = parser.parse_args()

model = LoFTR(pretrained=None).eval()
if flags.checkpoint:
    print(*(notice.message for notice in tb.load_weights(model, flags.checkpoint)), sep="\n")
else:
    print("Without a checkpoint the matches mean nothing, and their number changes the fine stage.")
    model.coarse_matching.thr = 0
pictures = [
    np.array(Image.open(each).convert("L").resize((WIDTH, HEIGHT))) for each in flags.images
]
pair = {f"image{i}": torch.from_numpy(each)[None, None] / 255 for i, each in enumerate(pictures)}

with torch.inference_mode(), tb.Profiler(model) as profiler:
    for _ in range(2):
        matches = model(pair)
tb.show(profiler.result)
print("The layers over 1 ms:")
tb.show(profiler.result, threshold_ns=1e6)
tb.write(profiler.result, flags.out / "loftr.xlsx", threshold_ns=1e6)
tb.write(profiler.result, flags.out / "loftr.html", threshold_ns=0.5e6)

figure = Figure(figsize=(12, 4.5), layout="constrained")
axes = figure.subplots()
axes.imshow(np.hstack(pictures), cmap="gray")
ends = torch.stack([matches["keypoints0"], matches["keypoints1"] + torch.tensor([WIDTH, 0])], 1)
lines = LineCollection(ends.numpy(), array=matches["confidence"], cmap=colormaps["viridis"], lw=0.6)
figure.colorbar(axes.add_collection(lines), label="confidence")
axes.set(title=f"{len(ends)} matches", xticks=[], yticks=[])
figure.savefig(flags.out / "loftr.pdf")
print(f"{len(ends)} matches")
