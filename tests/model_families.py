"""Many model families, with tiny configs, through `run`, `generate`, `train` and `memory`.

Each figure is checked against one that does not come from this package: the library's own count of
parameters, hooks on the model, or a formula. It needs timm, so `make test-models` runs it.
"""

import collections
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import timm
import torch
import transformers as hf
from simulation import codes

import torchbench_native as tb
from torchbench_native.host.devices.limits import Limits

ONCE = {"iterations": 1, "warmup": 0}
NEW_TOKENS = 32  # the default
OWN = "the model's own"

LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
LAYERS["num_attention_heads"] = 4
TOKENS = {"vocab_size": 200, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = LAYERS | TOKENS | {"num_key_value_heads": 2, "max_position_embeddings": 1024}
HEADS = TEXT | {"head_dim": 8}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
BOTH_SIDES = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2}
for side in ("encoder", "decoder"):
    BOTH_SIDES |= {f"{side}_attention_heads": 4, f"{side}_ffn_dim": 64}
SEQ2SEQ = BOTH_SIDES | TOKENS | {"decoder_start_token_id": 1}
WAVES = {"conv_dim": [8, 8], "conv_stride": [20, 16], "conv_kernel": [20, 16]}
WAVES |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "layerdrop": 0.0}
HEARING = {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 4, "encoder_ffn_dim": 64}
HEARING |= {"num_mel_bins": 8, "max_source_positions": 40}
IMAGE = {"image_token_id": 199}
QWEN_TOKENS = IMAGE | {"video_token_id": 198, "vision_start_token_id": 197}
QWEN_TOKENS["vision_end_token_id"] = 196
MROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e4}}
# Bytes a token in float32: layers x (keys and values) x heads x head size x 4.
GROUPED, FULL = 2 * 2 * 2 * 8 * 4, 2 * 2 * 4 * 8 * 4


@dataclass
class Family:
    """A tiny model, and what is true of it."""

    build: Callable[[], torch.nn.Module]
    cache: int | None = None  # bytes a token; None for a model that does not generate
    loss: str = OWN
    tower: str | None = None  # the name of its encoder or tower, which runs once in a request
    extra_passes: int = 0  # of a tower that needs real values to tell how many tokens it makes


def model(name, **config):
    def build():
        kind = getattr(hf, name)
        values = {key: each() if callable(each) else each for key, each in config.items()}
        return kind(kind.config_class(**values))

    return build


def config(name, **values):
    return lambda: getattr(hf, f"{name}Config")(**values)


def from_timm(name, **options):
    return Family(lambda: timm.create_model(name, num_classes=5, **options), loss="cross_entropy")


def with_lora(build, **options):
    def adapted():
        import peft

        return peft.get_peft_model(build(), peft.LoraConfig(r=2, **options))

    return adapted


def captioner():
    words = hf.GPT2Config(**TOKENS, n_embd=32, n_layer=2, n_head=4)
    both = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        hf.ViTConfig(**VISION), words, decoder_start_token_id=1, pad_token_id=0
    )
    return hf.VisionEncoderDecoderModel(both)


def whisper():
    sizes = {"num_mel_bins": 8, "max_source_positions": 50, "max_target_positions": 64}
    made = model("WhisperForConditionalGeneration", **SEQ2SEQ, **sizes)()
    made.generation_config.update(begin_suppress_tokens=None)
    languages = {"lang_to_id": {"<|de|>": 150, "<|en|>": 151}, "task_to_id": {"transcribe": 152}}
    vars(made.generation_config).update(languages, is_multilingual=True, no_timestamps_token_id=153)
    return made


def resnet(*stages):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 32], "depths": [1] * 4}
    return config("ResNet", **sizes, out_indices=[*stages])


LLAMA, CLIP, SIGLIP = config("Llama", **TEXT), config("CLIPVision", **VISION), VISION.copy()
SIGLIP["vision_use_head"] = False
LLAVA = {"text_config": LLAMA, "vision_config": CLIP, "vision_feature_layer": -1} | IMAGE
PROJECTIONS = {"target_modules": ["q_proj", "v_proj"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}

FAMILIES = {
    # Decoders
    "phi3": Family(model("Phi3ForCausalLM", **TEXT), GROUPED),
    "qwen3": Family(model("Qwen3ForCausalLM", **HEADS), GROUPED),
    "gpt_neox": Family(model("GPTNeoXForCausalLM", **LAYERS, **TOKENS), FULL),
    "opt": Family(model("OPTForCausalLM", **LAYERS, **TOKENS, ffn_dim=64), FULL),
    "bloom": Family(model("BloomForCausalLM", **TOKENS, hidden_size=32, n_layer=2, n_head=4), FULL),
    "falcon": Family(model("FalconForCausalLM", **LAYERS, **TOKENS), FULL // 4),
    # Sliding windows
    "mistral": Family(model("MistralForCausalLM", **HEADS, sliding_window=16), GROUPED),
    "gemma2": Family(model("Gemma2ForCausalLM", **HEADS, sliding_window=16), GROUPED),
    # Mixtures of experts
    "qwen3_moe": Family(model("Qwen3MoeForCausalLM", **HEADS, **EXPERTS, num_experts=4), GROUPED),
    "gpt_oss": Family(
        model("GptOssForCausalLM", **HEADS, num_local_experts=4, num_experts_per_tok=2), GROUPED
    ),
    "deepseek_v3": Family(
        model(
            "DeepseekV3ForCausalLM",
            **TEXT | EXPERTS | {"num_key_value_heads": 4, "first_k_dense_replace": 1},
            n_routed_experts=4,
            n_group=1,
            topk_group=1,
            kv_lora_rank=16,
            q_lora_rank=16,
            qk_rope_head_dim=4,
            qk_nope_head_dim=8,
            v_head_dim=8,
        ),
        2 * (16 + 4) * 4,  # the latent vector and the rotary key
    ),
    "deepseek_v32": Family(
        model(
            "DeepseekV32ForCausalLM",
            **TEXT | EXPERTS | {"num_key_value_heads": 4, "first_k_dense_replace": 1},
            n_routed_experts=4,
            n_group=1,
            topk_group=1,
            kv_lora_rank=16,
            q_lora_rank=16,
            qk_rope_head_dim=4,
            qk_nope_head_dim=8,
            v_head_dim=8,
            index_n_heads=1,
            index_head_dim=8,
        ),
        2 * (16 + 4 + 8) * 4,  # and the key of its indexer
    ),
    # State-space, recurrent and hybrid
    "mamba": Family(model("MambaForCausalLM", **TOKENS, hidden_size=32, num_hidden_layers=2), 0),
    "rwkv": Family(model("RwkvForCausalLM", **TOKENS, hidden_size=32, num_hidden_layers=2), 0),
    "recurrent_gemma": Family(
        model("RecurrentGemmaForCausalLM", **TEXT, block_types=["recurrent", "attention"]),
        GROUPED // 2,
    ),
    "jamba": Family(
        model(
            "JambaForCausalLM",
            **TEXT,
            attn_layer_period=2,
            attn_layer_offset=1,
            num_experts=4,
            use_mamba_kernels=False,
        ),
        GROUPED // 2,
    ),
    "lfm2": Family(
        model("Lfm2ForCausalLM", **TEXT, layer_types=["conv", "full_attention"]), GROUPED // 2
    ),
    # Encoders, and encoders with decoders
    "bart": Family(model("BartForConditionalGeneration", **SEQ2SEQ), FULL, tower="encoder"),
    "marian": Family(model("MarianMTModel", **SEQ2SEQ), FULL, tower="encoder"),
    "modernbert": Family(
        model("ModernBertForMaskedLM", **LAYERS, **TOKENS, cls_token_id=1, sep_token_id=2)
    ),
    "deberta_v2": Family(model("DebertaV2ForQuestionAnswering", **LAYERS, **TOKENS)),
    "electra": Family(model("ElectraForPreTraining", **LAYERS, **TOKENS)),
    "albert": Family(model("AlbertForPreTraining", **LAYERS, **TOKENS)),
    # Speech and other sound
    "whisper": Family(whisper, FULL, tower="encoder"),
    "speech_to_text": Family(
        model("Speech2TextForConditionalGeneration", **SEQ2SEQ, conv_channels=16),
        FULL,
        tower="encoder",
    ),
    "moonshine": Family(
        model(
            "MoonshineForConditionalGeneration",
            **TOKENS | {"hidden_size": 32, "intermediate_size": 64},
            **{f"{each}_num_hidden_layers": 2 for each in ("encoder", "decoder")},
            **{f"{each}_num_attention_heads": 4 for each in ("encoder", "decoder")},
        ),
        FULL,
        tower="encoder",
    ),
    "hubert": Family(model("HubertForCTC", **LAYERS, **TOKENS, **WAVES)),
    "wavlm": Family(model("WavLMForSequenceClassification", **LAYERS, **WAVES)),
    "wav2vec2_bert": Family(model("Wav2Vec2BertForCTC", **LAYERS, **TOKENS, layerdrop=0.0)),
    "ast": Family(model("ASTForAudioClassification", **LAYERS, max_length=64, num_mel_bins=32)),
    "qwen2_audio": Family(
        model(
            "Qwen2AudioForConditionalGeneration",
            audio_config=HEARING,
            text_config=config("Qwen2", **TEXT),
            audio_token_index=199,
        ),
        GROUPED,
        tower="audio_tower",
    ),
    "voxtral": Family(
        model(
            "VoxtralForConditionalGeneration",
            audio_config=LAYERS | {"num_mel_bins": 8, "max_source_positions": 40},
            text_config=LLAMA,
            audio_token_id=199,
        ),
        GROUPED,
        tower="audio_tower",
    ),
    # Images with text
    "llava": Family(model("LlavaForConditionalGeneration", **LLAVA), GROUPED, tower="vision_tower"),
    "llava_next": Family(
        model("LlavaNextForConditionalGeneration", **LLAVA, image_grid_pinpoints=[[32, 64]]),
        GROUPED,
        tower="vision_tower",
    ),
    "qwen2_vl": Family(
        model(
            "Qwen2VLForConditionalGeneration",
            text_config=TEXT | MROPE,
            vision_config={"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 4},
            **QWEN_TOKENS,
        ),
        GROUPED,
        tower="visual",
    ),
    "qwen3_vl": Family(
        model(
            "Qwen3VLForConditionalGeneration",
            text_config=HEADS | MROPE,
            vision_config={"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 4}
            | {"out_hidden_size": 32, "deepstack_visual_indexes": [0]},
            **QWEN_TOKENS,
        ),
        GROUPED,
        tower="visual",
    ),
    "gemma3": Family(
        model(
            "Gemma3ForConditionalGeneration",
            text_config=HEADS,
            vision_config=SIGLIP,
            mm_tokens_per_image=4,
            image_token_index=199,
            boi_token_index=198,
            eoi_token_index=197,
        ),
        GROUPED,
        tower="vision_tower",
    ),
    "paligemma": Family(
        model(
            "PaliGemmaForConditionalGeneration",
            text_config=HEADS,
            vision_config=SIGLIP,
            image_token_index=199,
            projection_dim=32,
            hidden_size=32,
        ),
        GROUPED,
        tower="vision_tower",
    ),
    "smolvlm": Family(
        model("SmolVLMForConditionalGeneration", text_config=TEXT, vision_config=VISION, **IMAGE),
        GROUPED,
        tower="vision_model",
    ),
    "mistral3": Family(
        model(
            "Mistral3ForConditionalGeneration",
            text_config=config("Mistral", **HEADS),
            vision_config=config("PixtralVision", **VISION),
            image_token_index=199,
        ),
        GROUPED,
        tower="vision_tower",
    ),
    "mllama": Family(
        model(
            "MllamaForConditionalGeneration",
            text_config=TEXT | {"cross_attention_layers": [1]},
            vision_config=VISION
            | {"num_global_layers": 1, "intermediate_layers_indices": [0], "vision_output_dim": 64},
            image_token_index=199,
        ),
        GROUPED // 2,  # the other layer attends to the image, whose keys do not grow
        tower="vision_model",
    ),
    "blip": Family(
        model(
            "BlipForConditionalGeneration",
            text_config=LAYERS | TOKENS | {"encoder_hidden_size": 32, "sep_token_id": 2},
            vision_config=VISION,
        ),
        FULL,
        tower="vision_model",
    ),
    "blip2": Family(
        model(
            "Blip2ForConditionalGeneration",
            text_config=LAYERS | TOKENS | {"model_type": "opt", "ffn_dim": 64},
            vision_config=VISION,
            qformer_config=LAYERS,
            num_query_tokens=4,
            image_token_index=199,
        ),
        FULL,
        tower="vision_model",
    ),
    "git": Family(
        model("GitForCausalLM", **LAYERS, **TOKENS, vision_config=VISION),
        FULL,
        tower="image_encoder",
    ),
    "vit_gpt2": Family(captioner, FULL, tower="encoder"),
    "siglip": Family(model("SiglipModel", text_config=LAYERS | TOKENS, vision_config=VISION)),
    "gemma4": Family(
        model(
            "Gemma4ForConditionalGeneration",
            text_config=HEADS
            | {"global_head_dim": 8, "vocab_size_per_layer_input": 200}
            | {"hidden_size_per_layer_input": 8},
            vision_config=LAYERS | {"num_key_value_heads": 4, "head_dim": 8},
            **IMAGE,
        ),
        GROUPED,
        tower="vision_tower",
    ),
    "lfm2_vl": Family(
        model(
            "Lfm2VlForConditionalGeneration",
            text_config=TEXT,
            vision_config=LAYERS | {"vision_use_head": False},
            **IMAGE | {"projector_hidden_size": 32},
        ),
        GROUPED,
        tower="vision_tower",
    ),
    "instructblip": Family(
        model(
            "InstructBlipForConditionalGeneration",
            text_config=TEXT | {"model_type": "llama"},
            vision_config=VISION,
            qformer_config=LAYERS | {"vocab_size": 50},
            num_query_tokens=4,
            image_token_index=199,
        ),
        GROUPED,
        tower="vision_model",
    ),
    "blip2_t5": Family(
        model(
            "Blip2ForConditionalGeneration",
            text_config=TOKENS
            | {"model_type": "t5", "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2}
            | {"num_heads": 4, "decoder_start_token_id": 0},
            vision_config=VISION,
            qformer_config=LAYERS,
            num_query_tokens=4,
            image_token_index=199,
        ),
        FULL,
        tower="vision_model",
    ),
    "vilt": Family(model("ViltForMaskedLM", **VISION, **TOKENS)),
    "clap": Family(
        model(
            "ClapModel",
            text_config=LAYERS | TOKENS,
            audio_config={"depths": [1, 1], "num_attention_heads": [2, 2], "hidden_size": 32}
            | {"patch_embeds_hidden_size": 16, "spec_size": 64, "num_mel_bins": 16},
        )
    ),
    # Adapters
    "llama_lora": Family(
        with_lora(model("LlamaForCausalLM", **TEXT), **PROJECTIONS, task_type="CAUSAL_LM"), GROUPED
    ),
    "whisper_lora": Family(with_lora(whisper, **PROJECTIONS), FULL, tower="encoder"),
    "llava_lora": Family(
        with_lora(model("LlavaForConditionalGeneration", **LLAVA), **PROJECTIONS),
        GROUPED,
        tower="vision_tower",
    ),
    # Classification, detection and segmentation
    "convnext": Family(
        model("ConvNextForImageClassification", hidden_sizes=[8] * 4, depths=[1] * 4)
    ),
    "videomae": Family(model("VideoMAEForVideoClassification", **VISION, num_frames=4)),
    "vit_mae": Family(
        model("ViTMAEForPreTraining", **VISION, decoder_hidden_size=32, decoder_num_hidden_layers=1)
    ),
    "swin_masked": Family(
        model(
            "SwinForMaskedImageModeling",
            image_size=32,
            embed_dim=8,
            depths=[1, 1],
            num_heads=[1, 1],
            window_size=4,
            encoder_stride=8,
        )
    ),
    "yolos": Family(model("YolosForObjectDetection", **VISION | {"image_size": [32, 48]})),
    "conditional_detr": Family(
        model("ConditionalDetrForObjectDetection", **BOTH_SIDES, backbone_config=resnet(4))
    ),
    "segformer": Family(
        model(
            "SegformerForSemanticSegmentation",
            hidden_sizes=[8] * 4,
            depths=[1] * 4,
            num_attention_heads=[1] * 4,
            num_labels=3,
        )
    ),
    "mask2former": Family(
        model(
            "Mask2FormerForUniversalSegmentation",
            backbone_config=resnet(1, 2, 3, 4),
            **dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim"), 32),
            encoder_layers=1,
            decoder_layers=2,
            train_num_points=64,
        )
    ),
    "dpt": Family(
        model(
            "DPTForDepthEstimation",
            **VISION | {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3]},
            neck_hidden_sizes=[8] * 4,
            fusion_hidden_size=8,
        ),
        loss="mse_loss",  # transformers has none for it
    ),
    "timm_efficientnet": from_timm("test_efficientnet"),
    "timm_convnext": from_timm("test_convnext"),
    "timm_vit": from_timm("test_vit"),
    "timm_nfnet": from_timm("test_nfnet"),
    "timm_swin": from_timm("swin_tiny_patch4_window7_224", embed_dim=24, depths=(1, 1, 1, 1)),
    "timm_levit": from_timm("levit_128s"),
}
for each in ("qwen2_vl", "qwen3_vl", "smolvlm", "mistral3", "gemma4", "lfm2_vl"):
    FAMILIES[each].extra_passes = 1
GENERATING = [name for name, family in FAMILIES.items() if family.cache is not None]


@pytest.fixture(autouse=True)
def without_measuring_the_machine(monkeypatch):
    monkeypatch.setattr(Limits, "measure", lambda *_: Limits(1e15, 1e15, "float32"))


def built(name):
    torch.manual_seed(0)
    return FAMILIES[name].build().eval()


@contextlib.contextmanager
def calls_of(root):
    """Counts each module's calls."""
    counts = collections.Counter()
    with contextlib.ExitStack() as hooks:
        for each in root.modules():
            hooks.enter_context(each.register_forward_hook(lambda own, *_: counts.update([own])))
        yield counts


def tower_of(name, root):
    named = root.named_modules()
    return next(each for path, each in named if path.split(".")[-1] == FAMILIES[name].tower)


@pytest.mark.parametrize("name", FAMILIES)
def test_run(name):
    """Every part of the model runs."""
    root = built(name)
    with calls_of(root) as counts:
        result = tb.benchmark(root, **ONCE)
    assert "nan_output" not in codes(result)
    parts = [e for e in root.modules() if isinstance(e, hf.PreTrainedModel) or e is root]
    idle = [type(e).__name__ for e in parts if not any(counts[own] for own in e.modules())]
    assert not idle
    if FAMILIES[name].tower:
        assert counts[tower_of(name, root)] == 1 + FAMILIES[name].extra_passes


@pytest.mark.parametrize("name", [each for each in FAMILIES if not each.startswith("timm")])
def test_a_saved_folder_has_every_parameter(name, tmp_path):
    root = built(name)
    expected = sum(each.numel() for each in root.parameters())
    if name.endswith("lora"):
        built(name).unload().save_pretrained(tmp_path / "base")
        root.peft_config["default"].base_model_name_or_path = str(tmp_path / "base")
    root.save_pretrained(tmp_path / "saved")
    result = tb.count(tmp_path / "saved")
    assert result.counts.parameters == expected
    assert not {"missing_keys", "unexpected_keys", "widened_weights"} & {*codes(result)}


@pytest.mark.parametrize("name", GENERATING)
def test_generate(name, monkeypatch):
    root, family = built(name), FAMILIES[name]
    (found,) = tb.benchmark_generation(root, **ONCE).benchmarks
    metrics = found.metrics
    assert metrics.get("kv_bytes_per_token", 0) == family.cache
    tokens = 15 if name in ("mistral", "gemma2") else NEW_TOKENS - 1  # at least
    assert metrics["memory_parts_at_most"]["cache"] >= max(1, tokens * family.cache)
    # It reads at least its head, and none of its tower.
    head, weights = (
        getattr(root, "text_decoder", root).get_output_embeddings(),
        metrics["memory_parts"]["weights"],
    )
    unread = sum(e.nbytes for e in tower_of(name, root).parameters()) if family.tower else 0
    unread -= head.weight.nbytes if name in ("bart", "marian") else 0  # which both sides share
    most = weights - unread + metrics["memory_parts_at_most"]["cache"]
    assert head.weight.nbytes < metrics["token_bytes"] <= most

    monkeypatch.setattr(
        "torchbench_native.host.workloads.explaining.memory_and_work", lambda *_: {}
    )
    with calls_of(root) as counts:
        tb.benchmark_generation(root, **ONCE)
    assert counts[head] == NEW_TOKENS
    if family.tower:
        assert counts[tower_of(name, root)] == 1 + family.extra_passes


@pytest.mark.parametrize("name", FAMILIES)
def test_train(name):
    root, outputs = built(name), []
    with root.register_forward_hook(lambda *call: outputs.append(getattr(call[2], "loss", None))):
        result = tb.benchmark_training(root, **ONCE)
    assert result.benchmarks[0].settings["loss"] == FAMILIES[name].loss
    assert not {"nan_loss", "untrained_weights"} & {*codes(result)}
    if FAMILIES[name].loss == OWN:
        assert outputs[0].isfinite() and outputs[0].requires_grad


@pytest.mark.parametrize("train", [False, True], ids=["forward", "train"])
@pytest.mark.parametrize("name", FAMILIES)
def test_memory(name, train, tmp_path):
    """The predicted peak is held to the allocator's, in a real step of the same model."""
    root = built(name)
    named = root
    if train and name in ("hubert", "wavlm"):  # they need a real run, and torch cannot pickle them
        root.save_pretrained(named := tmp_path)
    # The workspaces of its backward pass are not predicted, so it needs the default, a real run.
    verify = train and name == "timm_convnext"
    (found,) = tb.predict_memory(named, train=train, verify=verify).benchmarks
    weights = sum(each.nbytes for each in {*root.parameters(), *root.buffers()})
    assert found.metrics["memory_parts"]["weights"] == pytest.approx(weights, rel=0.01)
    if train:
        (real,) = tb.benchmark_training(root, **ONCE).benchmarks
        assert found.metrics["peak_bytes"] == pytest.approx(real.metrics["peak_bytes"], rel=0.15)


@pytest.mark.parametrize("name", [each for each in GENERATING if FAMILIES[each].tower])
def test_a_batch_gives_each_row_its_own_image_or_sound(name):
    (found,) = tb.benchmark_generation(built(name), batch_size=2, new_tokens=2, **ONCE).benchmarks
    assert found.settings["batch_size"] == 2
