"""Real pictures, from what is installed already."""

import random
from pathlib import Path

import numpy
from PIL import Image
from sklearn.datasets import load_sample_images

_MEAN, _DEVIATION = numpy.float32([0.485, 0.456, 0.406]), numpy.float32([0.229, 0.224, 0.225])


def pictures(folder: Path) -> Path:
    """320 crops of scikit-learn's two photographs, prepared as ImageNet's models take them."""
    chance, crops = random.Random(0), []
    for photograph in load_sample_images().images * 160:
        height, width, _ = photograph.shape
        side = chance.randint(height // 2, height)
        top, left = chance.randint(0, height - side), chance.randint(0, width - side)
        crop = Image.fromarray(photograph[top : top + side, left : left + side]).resize((224, 224))
        crops.append(((numpy.float32(crop) / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1))
    numpy.savez(folder / "pictures.npz", input=numpy.stack(crops))
    return folder / "pictures.npz"
