"""Traces a config that mmsegmentation ships, on a tiny data set that is made up here.

With real data and weights: torchbench-native trace CONFIG CHECKPOINT --batch-size 2
"""

import sys
import tempfile
from pathlib import Path

import mmseg
import numpy as np
from PIL import Image

import torchbench_native as tb

CONFIG = Path(mmseg.__file__).parent / ".mim/configs/fcn/fcn_r18-d8_4xb2-80k_cityscapes-512x1024.py"
SMALL = [
    {"type": "LoadImageFromFile"},
    {"type": "LoadAnnotations"},
    {"type": "PackSegInputs"},
]


def make_data(root: Path, count: int = 10) -> None:
    random = np.random.default_rng(0)
    for kind, suffix, channels in (("leftImg8bit", "", (3,)), ("gtFine", "_labelTrainIds", ())):
        (folder := root / kind / "val").mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 19, (64, 128, *channels), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{index}_{kind}{suffix}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        make_data(Path(data))
        dataset = {
            "test_dataloader.dataset.data_root": data,
            "test_dataloader.dataset.pipeline": SMALL,
        }
        result = tb.trace(CONFIG, None, *sys.argv[1:2], batch_size=2, arguments=dataset)
    tb.show(result)
