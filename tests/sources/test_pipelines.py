"""diffusers pipelines, sentence embeddings and the real-time factor of speech models."""

import json
import subprocess
import sys

import pytest
import tiny_models
import torch

from torchbench_native import benchmark
from torchbench_native.spec import make_spec

transformers = pytest.importorskip("transformers")


def test_a_pipeline_has_the_time_of_each_step_and_component(cli, tmp_path):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[32], layers_per_block=1, **blocks)
    diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler()).save_pretrained(tmp_path / "p")
    flags = "--input=num_inference_steps=3", "--iter=4", "-o", tmp_path / "r.json"
    assert "3 denoising steps: " in cli("run", tmp_path / "p", *flags).out
    (found,) = json.loads((tmp_path / "r.json").read_text())["benchmarks"]
    totals = {each["phase"]: each["summary"]["mean"] for each in found["series"]}
    assert 0 < totals["component_unet"] < 3 * totals["denoising_step"] < totals["forward"]
    assert [*found["metrics"]["component_ns"]] == ["unet"]


def embedding_from_kept_code(folder, tokens):
    """Builds the model as the file from `tune --keep` does, where this package cannot be used."""
    spec = make_spec(folder)
    lines = spec.source.building_code(spec.loader().load(), str(folder / "kept.pt"))
    without_us = "import sys, torch; sys.modules['torchbench_native'] = None"
    call = f"print(model(torch.tensor({tokens})).pooler_output.tolist())"
    command = [sys.executable, "-c", "\n".join([without_us, *lines, call])]
    return torch.tensor(json.loads(subprocess.check_output(command)))


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token", "lasttoken"])
def test_a_sentence_encoder_pools_its_tokens(tmp_path, mode):
    config = transformers.DistilBertConfig(vocab_size=9, dim=8, n_layers=1, n_heads=1, hidden_dim=8)
    transformers.DistilBertModel(config).save_pretrained(tmp_path)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    stages = [{"path": k, "type": f"sentence_transformers.models.{v}"} for k, v in kinds.items()]
    (tmp_path / "modules.json").write_text(json.dumps(stages))
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    model = make_spec(tmp_path).loader().load()
    output = model(torch.tensor([[1, 2, 3, 0]]), attention_mask=torch.tensor([[1, 1, 1, 0]]))
    tokens = output.last_hidden_state[0, :3]
    pooled = {"mean_tokens": tokens.mean(0), "cls_token": tokens[0], "lasttoken": tokens[2]}[mode]
    torch.testing.assert_close(output.pooler_output[0], pooled / pooled.norm())
    if mode == "mean_tokens":
        kept = embedding_from_kept_code(tmp_path, [[1, 2, 3]])
        torch.testing.assert_close(kept, output.pooler_output)


def test_a_saved_head_is_left_out_and_a_dense_stage_has_its_weights(tmp_path):
    config = transformers.DistilBertConfig(vocab_size=9, dim=8, n_layers=1, n_heads=1, hidden_dim=8)
    transformers.DistilBertForMaskedLM(config).save_pretrained(tmp_path)
    kinds = {"": "Transformer", "pool": "Pooling", "dense": "Dense"}
    stages = [{"path": k, "type": f"sentence_transformers.models.{v}"} for k, v in kinds.items()]
    (tmp_path / "modules.json").write_text(json.dumps(stages))
    dense = {"in_features": 8, "out_features": 2, "bias": False, "activation_function": "nn.Tanh"}
    for name, settings in {"pool": {"pooling_mode": "cls"}, "dense": dense}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(settings))
    assert "without_pooling" in [each.code for each in benchmark(tmp_path, None, 1).notices]
    torch.save({"linear.weight": torch.eye(2, 8)}, tmp_path / "dense/pytorch_model.bin")
    output = make_spec(tmp_path).loader().load()(torch.tensor([[1, 2, 3]]))
    torch.testing.assert_close(output.pooler_output, output.last_hidden_state[:, 0, :2].tanh())
    kept = embedding_from_kept_code(tmp_path, [[1, 2, 3]])
    torch.testing.assert_close(kept, output.pooler_output)


def test_the_real_time_factor_is_the_time_over_the_sounds_length():
    sizes = {"hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(num_hidden_layers=1, conv_dim=[8] * 7, **sizes)
    result = benchmark(transformers.Wav2Vec2Model(config), "2x8000", 3)  # one second in all
    factor = result.benchmarks[0].metrics["real_time_factor"]
    assert factor == pytest.approx(result.summary.mean / 1e9)


def test_whisper_has_a_real_time_factor_only_when_it_transcribes(cli, tmp_path):
    tiny_models.saved("whisper", tmp_path)  # its 100 frames are one second
    flags = tmp_path, "--iter=2", "--warmup=1", "--format=json"
    assert "real_time_factor" not in cli("run", *flags).json["benchmarks"][0]["metrics"]
    (found,) = cli("generate", *flags, "--new-tokens=4").json["benchmarks"]
    seconds = found["series"][0]["summary"]["mean"] / 1e9
    assert found["metrics"]["real_time_factor"] == pytest.approx(seconds)
    assert "real-time factor" in cli("generate", *flags[:-1], "--new-tokens=4").out
