"""Multimodal, adapted and speech models do all their work, and no more than greedy decoding takes.

tests/model_families.py tries many more families.
"""

import numpy
import peft
import pytest
import tiny_models
import torch
import transformers as hf
from tiny_models import LAYERS, TEXT
from torch import nn

import torchbench_native as tb
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.workloads import explaining
from torchbench_native.host.workloads.generate.weight_reads import WeightReads
from torchbench_native.models.inputs import config_inputs

ONCE = {"iterations": 1, "warmup": 0}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
PLACEHOLDER, OWN = 30, "the model's own"


@pytest.fixture(autouse=True)
def without_measuring_the_machine(monkeypatch):
    monkeypatch.setattr(Limits, "measure", lambda *_: Limits(1e15, 1e15, "float32"))


@pytest.fixture
def only_timed_requests(monkeypatch):
    monkeypatch.setattr(explaining, "memory_and_work", lambda *_: {})


def llama(**more):
    torch.manual_seed(0)
    return hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, **LAYERS, **more)).eval()


def llava():
    parts = {"text_config": llama().config, "vision_config": hf.CLIPVisionConfig(**VISION)}
    config = hf.LlavaConfig(**parts, image_token_index=PLACEHOLDER, vision_feature_layer=-1)
    return hf.LlavaForConditionalGeneration(config).eval()


def blip():
    text = TEXT | LAYERS | {"encoder_hidden_size": 16, "bos_token_id": 1, "sep_token_id": 2}
    return hf.BlipForConditionalGeneration(hf.BlipConfig(text_config=text, vision_config=VISION))


def with_lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj"]))


def calls_of(module):
    calls = []
    module.register_forward_hook(lambda _, *call: calls.append(call[1:]), with_kwargs=True)
    return calls


def test_a_prompt_has_a_placeholder_for_each_patch_of_its_image():
    model = llava()
    tower, calls = calls_of(model.model.vision_tower), calls_of(model)
    tb.benchmark_training(model, seq_len=6, batch_size=2, **ONCE)
    given = calls[0][0]
    assert (given["input_ids"] == PLACEHOLDER).tolist() == [[True] * 4 + [False] * 6] * 2
    assert (given["labels"] == -100).tolist() == [[True] * 4 + [False] * 6] * 2
    assert len(tower) == len(calls) and not torch.equal(*given["pixel_values"])


def test_real_data_is_completed_with_a_prompt_but_not_with_an_image():
    model, image = llava(), {"pixel_values": torch.ones(2, 3, 16, 16)}
    parameters = ["input_ids", "pixel_values", "attention_mask"]
    made = config_inputs.inputs_beside(model, parameters, image, "it")
    assert (made.kwargs["input_ids"] == PLACEHOLDER).sum() == 4
    assert config_inputs.inputs_beside(model, parameters, {"input_ids": None}, "it") is None


def test_arrays_of_real_data_reach_a_vision_language_model_as_they_are(tmp_path):
    numpy.savez(tmp_path / "texts.npz", input_ids=numpy.ones((4, 5), "int64"))
    numpy.savez(tmp_path / "images.npz", pixel_values=numpy.ones((4, 3, 16, 16), "float32"))
    of_texts, of_images = (
        tb.benchmark(llava(), data=tmp_path / name, **ONCE).benchmarks[0].settings["inputs"]
        for name in ("texts.npz", "images.npz")
    )
    assert "pixel_values" not in of_texts
    assert "pixel_values=1x3x16x16" in of_images and "input_ids" in of_images


def test_a_tower_that_takes_none_of_our_images_is_refused(monkeypatch):
    monkeypatch.setattr(hf.LlavaForConditionalGeneration, "get_image_features", lambda *_: None)
    with pytest.raises(tb.UsageError, match="takes an image with its prompt"):
        tb.benchmark(llava(), **ONCE)


@pytest.mark.parametrize(
    "make", [llava, blip, lambda: with_lora(llama()), lambda: with_lora(llava())]
)
def test_the_cache_is_that_of_the_language_model_inside(make):
    metrics = tb.benchmark_generation(make(), new_tokens=3, **ONCE).benchmarks[0].metrics
    per_token = 2 * LAYERS["hidden_size"] * 4  # keys and values, in its one layer
    assert metrics["kv_bytes_per_token"] == per_token
    assert metrics["memory_parts_at_most"]["cache"] >= 3 * per_token


@pytest.mark.parametrize(
    "make",
    [blip, *map(tiny_models.FAMILIES.get, ("whisper", "clip")), lambda: with_lora(llava())],
)
def test_a_model_trains_on_its_own_loss(make):
    assert tb.benchmark_training(make(), **ONCE).benchmarks[0].settings["loss"] == OWN


def test_a_cache_that_holds_more_than_keys_and_values_counts_whole():
    def keep_more(_, _inputs, output):
        cache = next(each for each in output.values() if hasattr(each, "layers"))
        cache.layers[0].index = torch.ones(2, cache.get_seq_length(), 5)

    (model := llama()).register_forward_hook(keep_more)
    (found,) = tb.benchmark_generation(model, batch_size=2, new_tokens=3, **ONCE).benchmarks
    assert found.metrics["kv_bytes_per_token"] == (2 * 16 + 5) * 4


def test_a_subclass_for_speech_trains_on_ctc():
    class ForCTCOfMyOwn(hf.Wav2Vec2ForCTC):
        pass

    calls = calls_of(model := ForCTCOfMyOwn(tiny_models.wav2vec2().config))
    tb.benchmark_training(model, **ONCE)
    given, output = calls[0]
    assert 0 < output.loss < torch.inf and model.config.pad_token_id not in given["labels"]


def test_our_own_batch_is_large_enough_for_batch_norm():
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 4), nn.BatchNorm1d(4))
    model.pretrained_cfg = {"input_size": (3, 2, 2)}
    assert tb.benchmark_training(model, **ONCE).benchmarks[0].settings["batch_size"] == 2
    with pytest.raises(tb.UsageError, match="batch_size=2"):
        tb.benchmark_training(model, "1x12", **ONCE)


@pytest.mark.usefixtures("only_timed_requests")
@pytest.mark.parametrize(
    "options",
    [
        {"guidance_scale": 2.0},
        {"penalty_alpha": 0.6, "top_k": 4},
        {"prompt_lookup_num_tokens": 3},
        {"prefill_chunk_size": 2},
        {"repetition_penalty": 9.0, "no_repeat_ngram_size": 1, "suppress_tokens": [*range(20)]},
        {"num_beams": 2, "output_hidden_states": True, "use_cache": False},
    ],
)
def test_each_token_is_the_likeliest_and_takes_one_pass(options):
    calls = calls_of(model := llama())
    vars(model.generation_config).update(options)
    before = model.generation_config.to_dict()
    tb.benchmark_generation(model, torch.tensor([[5, 6, 5, 6, 5]]), new_tokens=6, **ONCE)
    likeliest = [output.logits[:, -1:].argmax(-1).tolist() for _, output in calls]
    assert [given["input_ids"].tolist() for given, _ in calls[1:]] == likeliest[:-1]
    assert len(calls) == 6 and calls[0][1].hidden_states is None
    assert model.generation_config.to_dict() == before


@pytest.mark.usefixtures("only_timed_requests")
def test_whisper_neither_detects_its_language_nor_follows_its_timestamps():
    model = tiny_models.whisper().eval()
    languages = {"lang_to_id": {"<|de|>": 8, "<|en|>": 9}, "task_to_id": {"transcribe": 10}}
    vars(model.generation_config).update(languages, no_timestamps_token_id=11, is_multilingual=True)
    model.generation_config.return_timestamps = True
    model.proj_out.register_forward_hook(lambda *a: a[2].index_fill(-1, torch.tensor([13]), 99))
    encoder, decoder = calls_of(model.model.encoder), calls_of(model.model.decoder)
    tb.benchmark_generation(model, new_tokens=4, **ONCE)
    assert (len(encoder), len(decoder)) == (1, 4)


@pytest.mark.parametrize(
    ("scaling", "context"),
    [
        ({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}, 64),
        ({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4}, 16),
        ({"rope_type": "dynamic", "factor": 2.0}, 32),
        ({"rope_type": "default"}, 16),
    ],
)
def test_scaled_positions_extend_the_context(scaling, context):
    model = llama(max_position_embeddings=16, rope_parameters=scaling | {"rope_theta": 1e4})
    assert config_inputs.most_tokens(model) == context


def test_only_the_parts_of_weights_that_are_used_count_as_read():
    model = nn.ParameterDict({name: torch.ones(10, 4, 4) for name in ("sliced", "indexed", "idle")})
    reads, x = WeightReads(model), torch.ones(1, 4)
    with torch.inference_mode(), reads.watching():
        for expert in (3, 7, 3):
            nn.functional.linear(x, model["sliced"][expert])
        x[:0] @ model["sliced"][0]  # an expert that was given no token
        x @ model["indexed"][torch.tensor([1, 2, 5])]
        torch.zeros_like(model["idle"].transpose(1, 2)).type_as(model["idle"])
    assert (reads.take(), reads.take()) == ((2 + 3) * 16 * 4, 0)


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm"])
def test_a_token_reads_its_own_experts_however_they_are_computed(implementation):
    sizes = TEXT | LAYERS | {"num_key_value_heads": 2, "num_local_experts": 8}
    model = hf.MixtralForCausalLM(hf.MixtralConfig(**sizes, experts_implementation=implementation))
    found = tb.benchmark_generation(model, prompt_len=2, new_tokens=2, **ONCE).benchmarks[0].metrics
    attention, router, experts, norms = 4 * 16 * 16, 8 * 16, 2 * 3 * 16 * 32, 3 * 16
    words, frequencies, cache = 16 + 31 * 16, 4, 2.5 * 2 * 16
    expected = attention + router + experts + norms + words + frequencies + cache
    assert found["token_bytes"] == pytest.approx(4 * expected, abs=16)
