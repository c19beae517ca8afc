"""Opens `torchvision://NAME`, where NAME may end in its weights: resnet50.IMAGENET1K_V1."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.models.inputs.exported_with import ImageRecipe
from torchbench_native.runtimes.interface import Carried
from torchbench_native.runtimes.recognition import model_file
from torchbench_native.sources.published import Published
from torchbench_native.syntax.inputs import parse_inputs

# Inputs for each package of models whose weights' transform does not give a size.
_INPUTS = {
    "detection": ["[3x800x800:0..1]"],
    "segmentation": ["1x3x520x520"],
    "optical_flow": ["1x3x368x496", "1x3x368x496"],
}
_FRAMES, _USUAL_SIDE = 16, 224


@contextlib.contextmanager
def _loading_nothing() -> Iterator[None]:
    """Context manager in which builders set up the variant for some weights, but load none."""
    from unittest import mock

    import torch
    from torchvision.models import WeightsEnum

    with (
        mock.patch.object(WeightsEnum, "get_state_dict", return_value={}),
        mock.patch.object(torch.nn.Module, "load_state_dict"),
    ):
        yield


@dataclass(frozen=True)
class TorchvisionModel(Published):
    """A torchvision model. Its weights are in torch.hub's cache, and their name is its revision."""

    scheme = library = "torchvision"

    def _builder(self) -> Any:
        models, name = self._import_library().models, self.attribute.partition(".")[0]
        if name.lower() not in models.list_models():
            raise self._unknown(models.list_models())
        return models.get_model_builder(name)

    def _chosen_weights(self) -> Any:
        """Returns the named or default weights, or None if the model has none."""
        known = self._import_library().models.get_model_weights(self._builder()).__members__
        name, _, tag = self.attribute.partition(".")
        if tag and tag.upper() not in known:
            raise self._unknown(f"{name}.{each}" for each in known)
        return known.get(tag.upper() or "DEFAULT")

    def download(self, with_processor: bool) -> TorchvisionModel:
        if self.revision:
            advice = "Name the weights instead, as in torchvision://resnet50.IMAGENET1K_V1."
            raise UsageError(
                "torchvision's models are not on the Hub, so --hub-revision does not apply.", advice
            )
        weights = self._chosen_weights()
        if not self.wants_pretrained:
            return replace(self, is_local=True)
        if weights is None:
            raise self._without_weights()
        import torch.hub

        path = os.path.join(torch.hub.get_dir(), "checkpoints", os.path.basename(weights.url))
        try:
            if not os.path.exists(path):
                weights.get_state_dict(progress=True, check_hash=True)
        except (OSError, RuntimeError) as error:
            cause = f"The weights of {self.name} could not be downloaded ({gist(error, 160)})."
            raise UsageError(cause, "Go online once, or add --random-weights.") from error
        file = replace(model_file(path), name=self.name)
        return replace(self, revision=weights.name, pretrained=file, is_local=True)

    def _build(self, has_inputs: bool) -> Any:
        builder = self._builder()
        # The weights also select a variant: its classes, its auxiliary heads and frozen batch norm.
        has_variant = self.pretrained or (self.random_weights and not self.arguments)
        options = {"weights": self._chosen_weights() if has_variant else None}
        if "weights_backbone" in inspect.signature(builder).parameters:
            options["weights_backbone"] = None  # otherwise the builder would download them
        with contextlib.nullcontext() if self.pretrained else _loading_nothing():
            return builder(**options | dict(self.arguments))

    def _call_of_the_library(self, model: Any) -> tuple[str, list[str]]:
        weights = self.revision if self.pretrained else None
        return "models.get_model", [repr(self.attribute.partition(".")[0]), f"weights={weights!r}"]

    def image_recipe(self) -> ImageRecipe | None:
        weights = self._chosen_weights()
        return {"torchvision": str(weights)} if weights else None

    def carried_inputs(self, runner: object) -> Carried | None:
        package = self._builder().__module__.split(".")[2]
        weights = self._chosen_weights()
        crop = getattr(weights and weights.transforms(), "crop_size", [_USUAL_SIDE])
        frames = f"{_FRAMES}x" if package == "video" else ""
        texts = _INPUTS.get(package, [f"1x3x{frames}{crop[0]}x{crop[-1]}"])
        return parse_inputs(texts), f"usual size for {self.name}, with random values"

    @property
    def _loader_name(self) -> str:
        return "torchvision.models.get_model"
