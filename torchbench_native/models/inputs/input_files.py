"""Inputs that are read from files: arrays, saved tensors and images."""

import math
import os
import zipfile
from typing import Any

import torch

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.models import diagnosis
from torchbench_native.syntax.inputs import IMAGE_SUFFIXES, File


def _from_numpy(array: Any) -> torch.Tensor:
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _arrays(path: str) -> Any:
    import numpy

    stored = numpy.load(path, allow_pickle=False)
    if isinstance(stored, numpy.ndarray):
        return _from_numpy(stored)
    with stored:
        named = {name: _from_numpy(stored[name]) for name in stored.files}
    unnamed = list(named) == [f"arr_{index}" for index in range(len(named))]
    return tuple(named.values()) if unnamed else named


def open_image(path: str) -> Any:
    """Opens an image, rotated according to its EXIF data, with 16-bit values reduced to 8 bits."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UsageError("Reading an image needs Pillow.", "Run `pip install pillow`.") from None
    import numpy

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        cause = f"The image {path} cannot be read ({diagnosis.gist(error, 160)})."
        raise UsageError(cause, "Save it again.") from error
    if image.mode.startswith("I;16"):  # converting would clip at 255
        return Image.fromarray((numpy.asarray(image) >> 8).astype("uint8"))
    return image


def pixels_of(image: Any, size: tuple[int, int]) -> torch.Tensor:
    """Returns an image's pixels as bytes, resized to (width, height), with the channels first."""
    import numpy
    from PIL.Image import Resampling

    pixels = numpy.atleast_3d(numpy.asarray(image.resize(size, Resampling.BILINEAR)))
    return _from_numpy(pixels).permute(2, 0, 1).contiguous()


def _image(file: File) -> torch.Tensor:
    wanted = file.options.shape(0)
    batch, channels = ((1, 3)[: 4 - len(wanted)] + wanted)[:2] if wanted else (1, 3)
    if len(wanted) > 4 or channels not in (1, 3):
        cause = f"The image {file.path} cannot take that shape."
        raise UsageError(cause, "Write HxW, CxHxW or NxCxHxW, with 1 or 3 channels.")
    image = open_image(file.path).convert("RGB" if channels == 3 else "L")
    pixels = pixels_of(image, (wanted[-1], wanted[-2]) if wanted else image.size)
    pixels = pixels if len(wanted) == 3 else pixels.repeat(batch, 1, 1, 1)
    return pixels if "float" not in (file.options.dtype or "float") else pixels / 255


def bytes_needed(file: File) -> int:
    """Estimates the memory that an input file needs, without reading its data."""
    if file.options.dims:
        return 12 * math.prod(file.options.shape(0))
    try:
        with zipfile.ZipFile(file.path) as archive:
            return sum(entry.file_size for entry in archive.infolist())
    except (zipfile.BadZipFile, OSError):
        return os.path.getsize(file.path)


def read(file: File) -> Any:
    name = file.path.lower()
    try:
        if name.endswith(IMAGE_SUFFIXES):
            return _image(file)
        if file.options.dims:
            raise UsageError(f"{file.path} has a shape of its own.", "Only images are resized.")
        if name.endswith((".npy", ".npz")):
            return _arrays(file.path)
        return torch.load(file.path, map_location="cpu", weights_only=True)
    except BenchmarkError:
        raise
    except Exception as error:
        cause = f"The input {file.path} cannot be read ({diagnosis.gist(error, 160)})."
        advice = "Save it again, as an image or as plain numeric arrays or tensors."
        raise UsageError(cause, advice) from error
