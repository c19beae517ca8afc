"""Opens `timm://NAME`, where NAME may end in one of timm's tags, as in resnet18.a1_in1k."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from torchbench_native.runtimes.recognition import model_file
from torchbench_native.sources.hugging_face.hub import Repository
from torchbench_native.sources.published import Published


@dataclass(frozen=True)
class TimmModel(Published):
    """A timm model. timm is given the downloaded file, so that no load waits for the network."""

    scheme = library = "timm"

    def download(self, with_processor: bool) -> TimmModel:
        timm = self._import_library()
        tagged = timm.list_pretrained()
        if not timm.is_model(self.attribute):
            raise self._unknown(timm.list_models())
        if "." in self.attribute and self.attribute not in tagged:
            raise self._unknown(tagged)
        if not self.wants_pretrained:
            return replace(self, revision=None, is_local=True)
        config = timm.models.get_pretrained_cfg(self.attribute)
        if config is None or not config.hf_hub_id:
            raise self._without_weights()
        name, _, pinned = config.hf_hub_id.partition("@")
        repository = Repository(name, self.revision or pinned or None)
        usual, files = (config.hf_hub_filename, "model.safetensors"), repository.files()
        found = next((each for each in usual if each in files), "pytorch_model.bin")
        weights = replace(model_file(repository.download(found)), name=self.name)
        return replace(self, revision=repository.commit, pretrained=weights, is_local=True)

    def _build(self, has_inputs: bool) -> Any:
        options = dict(self.arguments)
        if self.pretrained:
            overlay = {"file": self.pretrained.path, "custom_load": False}
            options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
        return self._import_library().create_model(self.attribute, **options)

    def _call_of_the_library(self, model: Any) -> tuple[str, list[str]]:
        return "create_model", [repr(self.attribute), f"pretrained={self.wants_pretrained}"]

    @property
    def _loader_name(self) -> str:
        return "timm.create_model"
