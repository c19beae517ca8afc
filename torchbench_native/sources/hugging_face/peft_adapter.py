"""A folder with a peft adapter, such as LoRA, but without the base model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.sources.hugging_face.transformers_class import stored_tensors
from torchbench_native.text import storable

CONFIG = "adapter_config.json"
WEIGHT_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
_AUTO_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_HEADS = ("classifier", "score", "out_proj")


@dataclass(frozen=True)
class Adapter:
    """A peft adapter, and what its config says about the base model."""

    folder: str
    base: str  # a folder, or a name on the Hub
    revision: str | None
    task: str | None
    base_class: str | None  # recorded by peft when there is no task

    @classmethod
    def read(cls, folder: Path, name: str) -> "Adapter":
        try:
            config = dict(json.loads((folder / CONFIG).read_bytes()))
        except (ValueError, TypeError) as error:
            cause = f"The {CONFIG} of {name} cannot be read ({gist(error)})."
            raise UsageError(cause, "Fix the file, or save the adapter again.") from None
        base = str(config.get("base_model_name_or_path") or "")
        kind = (config.get("auto_mapping") or {}).get("base_model_class")
        return cls(str(folder), base, config.get("revision"), config.get("task_type"), kind)

    def base_folder(self, name: str) -> Path | None:
        """Returns the base model's folder, or None if the base model is on the Hub."""
        own = Path(self.folder)
        places = [Path(self.base).expanduser(), own.parent / self.base] if self.base else []
        if found := next((each for each in places if (each / "config.json").is_file()), None):
            return found.absolute()
        if not self.base or self.base.startswith((".", "/", "~")) or self.base.count("/") > 1:
            where = f"is not at {storable(self.base)}" if self.base else "is not named"
            advice = f"Set base_model_name_or_path in its {CONFIG}."
            raise UsageError(f"{name} is an adapter, and its base model {where}.", advice)
        return None

    @property
    def weights(self) -> Path | None:
        paths = (Path(self.folder, each) for each in WEIGHT_NAMES)
        return next((each for each in paths if each.exists()), None)

    def model_class(self, transformers: Any, saved_as: Any) -> Any:
        """Returns the class for the adapter's task, whose head may differ from the saved base's."""
        if self.task in ("CAUSAL_LM", "SEQ_2_SEQ_LM") and getattr(saved_as, "generate", None):
            return saved_as
        named = _AUTO_CLASSES.get(self.task or "") or self.base_class or ""
        return getattr(transformers, named, None) or saved_as

    def head_settings(self) -> dict[str, int]:
        """Returns the number of classes, which only the adapter's saved head reveals."""
        if self.task not in ("SEQ_CLS", "TOKEN_CLS") or self.weights is None:
            return {}
        endings = tuple(f".{head}.weight" for head in _HEADS)
        heads = [v for k, v in stored_tensors([str(self.weights)]).items() if k.endswith(endings)]
        return {"num_labels": len(heads[0])} if heads else {}

    def applied_to(self, model: Any, with_weights: bool) -> Any:
        """Applies the adapter without merging it, leaving only its weights trainable."""
        import peft

        config = peft.PeftConfig.from_pretrained(self.folder)
        config.inference_mode = False
        if not with_weights:
            return peft.get_peft_model(model, config)
        trainable = not config.is_prompt_learning  # peft rejects is_trainable for prompt learning
        place = str(model.device)  # otherwise peft would load the weights onto a GPU
        model = peft.PeftModel.from_pretrained(
            model, self.folder, is_trainable=trainable, torch_device=place
        )
        if config.is_prompt_learning:
            model.prompt_encoder.requires_grad_()
        return model.eval()
