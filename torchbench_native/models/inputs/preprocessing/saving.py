"""Saves a model's preprocessing beside the files that `formats` keeps."""

import contextlib

from torchbench_native.errors import UsageError
from torchbench_native.models.inputs.preprocessing import text
from torchbench_native.models.inputs.preprocessing.interface import Target
from torchbench_native.models.inputs.preprocessing.sound import SOUND_INPUTS


def save(target: Target, folder: str) -> None:
    """Saves the model's tokeniser, image processor and feature extractor, where it has them."""
    if target.folder is None:
        return
    loaders = {
        "input_ids": lambda: text.tokeniser_of(target),
        "pixel_values": lambda: target.saved_with_it("AutoImageProcessor", "image processor"),
        **dict.fromkeys(
            SOUND_INPUTS, lambda: target.saved_with_it("AutoFeatureExtractor", "feature extractor")
        ),
    }
    for name in loaders.keys() & target.parameters:
        with contextlib.suppress(UsageError):
            loaders[name]().save_pretrained(folder)
