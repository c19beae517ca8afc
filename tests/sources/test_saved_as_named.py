"""A saved folder is measured with the head, precision and adapter that it was saved with."""

import json

import peft
import pytest
import tiny_models
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from simulation import codes

import torchbench_native as tb
from torchbench_native.options import SourceOptions, WorkloadOptions
from torchbench_native.sources.hugging_face import hub
from torchbench_native.sources.hugging_face.transformers_model import TransformersModel

SIZES = tiny_models.TEXT | tiny_models.LAYERS | {"pad_token_id": 0}
IDS = torch.tensor([[5, 6, 7]])


def loaded(name):
    """The model, and the codes of the notices about it."""
    source, notices = TransformersModel.recognise(str(name), SourceOptions()), []
    source = source.download(with_processor=False) if source.needs_download else source
    return source._built(WorkloadOptions(), notices), [each.code for each in notices]


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("named", [["Mine"], None])
@pytest.mark.parametrize(
    ("kind", "more"),
    [
        (hf.LlamaForCausalLM, {}),
        (hf.LlamaForCausalLM, {"tie_word_embeddings": True}),
        (hf.LlamaModel, {"tie_word_embeddings": True}),
        (hf.LlamaForSequenceClassification, {}),
        (hf.BertForQuestionAnswering, {}),
        (hf.MixtralForCausalLM, {"num_key_value_heads": 1, "num_local_experts": 2}),
    ],
)
def test_the_weights_choose_the_class_where_the_config_names_none(tmp_path, kind, more, named):
    kind(kind.config_class(**SIZES, **more)).save_pretrained(tmp_path)
    change_config(tmp_path, architectures=named)
    model, said = loaded(tmp_path)
    assert type(model) is kind and said == ["inferred_class"]


def test_a_head_that_no_class_has_is_never_dropped_in_silence(tmp_path):
    class WithValue(hf.LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.value_head = torch.nn.Linear(16, 1)

    WithValue(hf.LlamaConfig(**SIZES)).save_pretrained(tmp_path)
    with pytest.raises(tb.UsageError, match="no place for value_head"):
        loaded(tmp_path)
    change_config(tmp_path, architectures=["LlamaForCausalLM"])
    assert loaded(tmp_path)[1] == ["unexpected_keys"]


@pytest.mark.parametrize("stored", [torch.float8_e4m3fn, torch.float16, torch.float32])
def test_weights_that_are_widened_are_recorded(tmp_path, stored):
    hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES)).save_pretrained(tmp_path)
    weights = load_file(path := tmp_path / "model.safetensors")
    weights |= {key: each.to(stored) for key, each in weights.items() if "mlp" in key}
    save_file(weights, path, {"format": "pt"})
    assert loaded(tmp_path)[1] == ([] if stored == torch.float32 else ["widened_weights"])


def test_random_weights_for_a_quantised_config_are_said_not_to_be_quantised(tmp_path):
    hf.LlamaConfig(**SIZES, architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    change_config(tmp_path, quantization_config={"quant_method": "fp8"})
    assert "widened_weights" in codes(tb.count(tmp_path, random_weights=True, seq_len=4))


def save_adapter(folder, config, kind=hf.LlamaForCausalLM, **options):
    hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES)).save_pretrained(folder / "base")
    model = peft.get_peft_model(kind.from_pretrained(folder / "base", **options), config)
    model.save_pretrained(folder / "adapter")
    return model.eval()


LORA = {"r": 2, "init_lora_weights": False, "target_modules": ["q_proj"]}


@pytest.mark.parametrize(
    ("config", "how"),
    [
        (peft.LoraConfig(**LORA, task_type="CAUSAL_LM"), {}),
        (peft.LoraConfig(**LORA), {}),
        (peft.PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"), {}),
        (
            peft.LoraConfig(**LORA, task_type="SEQ_CLS"),
            {"kind": hf.LlamaForSequenceClassification, "num_labels": 3},
        ),
    ],
)
def test_an_adapters_folder_gives_the_model_that_was_saved(tmp_path, config, how):
    saved = save_adapter(tmp_path, config, **how)
    model, said = loaded(tmp_path / "adapter")
    torch.testing.assert_close(model(input_ids=IDS).logits, saved(input_ids=IDS).logits)
    assert model.get_nb_trainable_parameters() == saved.get_nb_trainable_parameters() and not said


def test_an_adapter_and_its_base_are_both_fetched_from_the_hub(tmp_path, monkeypatch):
    saved = save_adapter(tmp_path, peft.LoraConfig(**LORA))
    saved.peft_config["default"].base_model_name_or_path = "org/base"
    saved.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)

    def download(repository, file, announce=True):
        if not (path := tmp_path / repository._name.removeprefix("org/") / file).exists():
            raise tb.UsageError(f"It has no {file}.")
        return path

    monkeypatch.setattr(hub.Repository, "download", download)
    monkeypatch.setattr(hub.Repository, "files", lambda r: [e.name for e in r.folder.iterdir()])
    for name in ("hf://org/adapter", tmp_path / "adapter"):
        torch.testing.assert_close(loaded(name)[0](IDS).logits, saved(IDS).logits)


def test_an_adapter_whose_base_is_gone_is_refused(tmp_path):
    save_adapter(tmp_path, peft.LoraConfig(**LORA))
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(tb.UsageError, match="is an adapter, and its base model is not at"):
        loaded(tmp_path / "adapter")
