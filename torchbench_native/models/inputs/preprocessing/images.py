"""Preprocesses images with the model's own processor or transform, or fits them to its input."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis
from torchbench_native.models.inputs import input_files
from torchbench_native.models.inputs.exported_with import ImageRecipe
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.inputs.preprocessing.interface import Preprocessor, Target

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def recipe_of(module: Any) -> ImageRecipe | None:
    """Returns the image transform settings of a timm model, or None for any other module."""
    if not hasattr(module, "pretrained_cfg"):
        return None
    from timm.data import resolve_model_data_config

    return {"timm": resolve_model_data_config(module)}


def transform_from(recipe: ImageRecipe) -> Callable[[Any], Any]:
    transform: Callable[[Any], Any]
    try:
        if "timm" in recipe:
            from timm.data import create_transform

            transform = create_transform(**recipe["timm"])
        else:
            from torchvision.models import get_weight

            transform = get_weight(recipe["torchvision"]).transforms()
    except ImportError as error:
        cause = f"The model's own transform needs a package ({diagnosis.gist(error)})."
        raise UsageError(cause, f"Run `pip install {next(iter(recipe))}`.") from error
    return transform


def has_processor(target: Target) -> bool:
    if target.is_from_transformers:
        return True
    is_saved = target.folder and os.path.isfile(f"{target.folder}/preprocessor_config.json")
    return bool(is_saved) and "pixel_values" in target.parameters


class Images(Preprocessor):
    """Gives images the model's number of channels, and a model file's size, layout and dtype."""

    def load(self) -> None:
        target = self.target
        self._processor = self._transform = None
        self._declared = next((each for each in target.signature or () if each.image_roles), None)
        self._roles = (self._declared and self._declared.image_roles) or ()
        self._channels = self._fixed("channels") or self._channels_of_weights()
        if target.signature and (not self._roles or "frames" in self._roles):
            self.require_input("pixel_values")
        if self._channels not in _MODES:
            cause = f"{target.name} takes {self._channels} channels, and an image has 1, 3 or 4."
            raise UsageError(cause, "Save its inputs as an .npz file.")
        if has_processor(target):
            self.require_input("pixel_values")
            self._processor = target.saved_with_it("AutoImageProcessor", "image processor")
            self.method = "through its image processor"
        elif target.image_recipe:
            self._transform = transform_from(target.image_recipe)
            self.method = "through its transform"
        else:
            values = "0 to 255" if self._takes_bytes else "0 to 1"
            self.method = (
                f"from {values}, at {'its size' if self._fixed('width') else 'their own sizes'}"
            )

    def _fixed(self, role: str) -> int | None:
        declared, roles = self._declared, [*map(str, self._roles)]
        return declared.fixed(roles.index(role)) if declared and role in roles else None

    @property
    def _takes_bytes(self) -> bool:
        return self._declared is not None and self._declared.dtype == "uint8"

    def _channels_of_weights(self) -> int:
        """Infers the number of image channels from the weights' shapes, preferring three."""
        shapes = self.target.weight_shapes
        taken: set[float] = {each[1] for each in shapes if len(each) == 4}
        if not taken:
            pixels = math.prod(input_files.open_image(self.examples.items[0]).size)
            taken = {each[1] / pixels for each in shapes if len(each) == 2}
        return next((each for each in (3, 1, 4) if each in taken), 3)

    def _opened(self, path: str) -> Any:
        return input_files.open_image(path).convert(_MODES[self._channels])

    def _tensor(self, path: str) -> torch.Tensor:
        if self._transform is not None:  # transforms expect three channels
            tensor: torch.Tensor = self._transform(input_files.open_image(path).convert("RGB"))
            return tensor.mean(0, keepdim=True) if self._channels == 1 else tensor
        image = self._opened(path)
        size = self._fixed("width") or image.width, self._fixed("height") or image.height
        pixels = input_files.pixels_of(image, size)
        return pixels if self._takes_bytes else pixels / 255

    def __call__(self, places: Sequence[int]) -> Arguments:
        if self._processor is not None:
            how = {"do_convert_rgb": False} if self._channels == 1 else {}
            opened = [*map(self._opened, self.items(places))]
            return self.target.named(self._processor(opened, return_tensors="pt", **how))
        images = [*map(self._tensor, self.items(places))]
        # torchvision's detectors take a list.
        if ".detection." in type(self.target.module).__module__:
            return Arguments((images,), {})
        if len({each.shape for each in images}) > 1:
            cause = f"The images of {self.examples.name} differ in size, so they cannot be batched."
            raise UsageError(cause, "Resize them, or leave --batch-size out.")
        batch = torch.stack(images)
        if self._declared is None:
            return Arguments((batch,), {})
        if self._roles[-1:] == ("channels",):
            batch = batch.permute(0, 2, 3, 1).contiguous()
        return Arguments((), {self._declared.name: batch if "batch" in self._roles else batch[0]})
