"""Folders of save_pretrained, and names on the Hub."""

import hashlib
import http.server
import json
import threading
from pathlib import Path

import pytest
import tiny_models
import transformers
from simulation import codes

import torchbench_native as tb

QUICK = ("--iter", "2", "--warmup", "1", "--format", "json")
COMMIT = "c0ffee" + "0" * 34
INPUTS = {
    "bert": "input_ids=1x40:int64, attention_mask=1x40:int64",
    "roberta": "input_ids=1x38:int64, attention_mask=1x38:int64",
    "distilbert": "input_ids=1x128:int64, attention_mask=1x128:int64",
    "gpt2": "input_ids=1x128:int64, attention_mask=1x128:int64",
    "t5": "input_ids=1x128:int64, attention_mask=1x128:int64, decoder_input_ids=1x128:int64",
    "vit": "pixel_values=1x3x32x32:float32",
    "detr": "pixel_values=1x3x800x800:float32",
    "whisper": "input_features=1x8x100:float32, decoder_input_ids=1x12:int64",
    "wav2vec2": "input_values=1x80000:float32",
    "clip": "input_ids=1x77:int64, attention_mask=1x77:int64, pixel_values=1x3x16x16:float32",
}


@pytest.mark.parametrize("family", INPUTS)
def test_each_family_is_counted_and_profiled_with_no_flag(family, tmp_path):
    model = tiny_models.saved(family, tmp_path)
    counted, on_meta = tb.count(tmp_path), tb.count(tmp_path, random_weights=True)
    assert counted.benchmarks[0].settings["inputs"] == INPUTS[family]
    assert counted.counts.parameters == on_meta.counts.parameters == model.num_parameters()
    assert counted.counts.macs == on_meta.counts.macs > 0 and not counted.counts.uncounted
    assert on_meta.benchmarks[0].settings["device"] == "meta"
    assert tb.profile(tmp_path, iterations=2).layers()[0].type == type(model).__name__
    assert tb.benchmark(model, iterations=2).benchmarks[0].settings["inputs"] == INPUTS[family]


def test_seventy_billion_parameters_are_counted_without_memory(tmp_path):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256}
    config = transformers.LlamaConfig(**sizes, **heads, architectures=["LlamaForCausalLM"])
    config.save_pretrained(tmp_path)
    counts = tb.count(tmp_path, random_weights=True, seq_len=16).counts
    assert counts.parameters == 70_553_706_496  # as published for Llama 3 70B
    products = counts.parameters - 128256 * 8192 - 161 * 8192  # less the embedding and the norms
    assert counts.macs == pytest.approx(16 * products + 80 * 2 * 16 * 16 * 8192, rel=1e-6)
    with pytest.raises(tb.UsageError, match="random_weights=True"):
        tb.count(tmp_path)


def test_a_cold_start_evicts_every_shard(cli, tmp_path, monkeypatch):
    tiny_models.saved("bert", tmp_path, max_shard_size="5KB")
    shards, evicted = sorted(map(str, tmp_path.glob("*.safetensors"))), []
    monkeypatch.setattr("torchbench_native.system.evict", lambda path: evicted.append(path) or 0)
    result = cli("load", tmp_path, "--cold", "--iter", "1", "--format", "json").json
    (found,) = result["benchmarks"]
    assert "lazy_load" in [each["code"] for each in result["notices"]]
    assert shards[1:] and evicted[: len(shards)] == shards
    assert found["settings"]["loader"] == "from_pretrained"
    assert found["model"]["size_bytes"] == sum(Path(each).stat().st_size for each in shards)
    assert "first_forward" in [each["phase"] for each in found["series"]]
    Path(shards[0]).unlink()
    assert "which is missing" in cli("run", tmp_path).message


def test_lengths_are_swept_and_compared(cli, tmp_path):
    tiny_models.saved("bert", tmp_path)
    swept = cli("run", tmp_path, "--seq-len", "4,8", *QUICK, "-o", tmp_path / "r.html").json
    assert [each["settings"]["inputs"][:13] for each in swept["benchmarks"]] == [
        *("input_ids=1x4", "input_ids=1x8")
    ]
    assert not any("sweep" in each["case"] for each in swept["benchmarks"])
    pair = cli("compare", tmp_path, tmp_path, "--seq-len", "4,8", *QUICK, "--processes", "1").json
    assert [each["candidate"][-8:] for each in pair["comparisons"]] == ["length 4", "length 8"]
    with pytest.raises(tb.UsageError, match="at most 40 tokens"):
        tb.count(tmp_path, seq_len=41)


def test_remote_code_runs_only_when_trusted(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder := tmp_path / "own").mkdir()
    (folder / "own.py").write_text(
        "import pathlib, transformers as hf\n"
        f"pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Config(hf.BertConfig): model_type = 'own'\n"
        "class Model(hf.BertModel): config_class = Config\n"
    )
    model = tiny_models.saved("bert", folder)
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "architectures": ["Model"]}
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    assert "--trust-remote-code" in cli("count", folder).message
    assert not (tmp_path / "ran").exists()
    trusted = cli("count", folder, "--trust-remote-code", "--format", "json").json
    assert trusted["benchmarks"][0]["counts"]["parameters"] == model.num_parameters()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub that has org/tiny. Gives the names of the files that were fetched."""
    tiny_models.saved("bert", folder := tmp_path / "served")
    (folder / "tf_model.h5").write_bytes(b"another framework's")
    fetched = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def answer(self):
            path, code, body = self.path.partition("?")[0], None, b""
            if "org/gated" in path:
                status, code = 403, "GatedRepo"
            elif "org/tiny" not in path:
                status, code = 404, "RepoNotFound"
            elif "/v9/" in path:
                status, code = 404, "RevisionNotFound"
            elif "/tree/" in path:
                files = (
                    {"type": "file", "path": e.name, "size": 1, "oid": ""} for e in folder.iterdir()
                )
                status, body = 200, json.dumps([*files]).encode()
            else:
                status, body = 200, (folder / Path(path).name).read_bytes()
                fetched.extend([Path(path).name] if self.command == "GET" else [])
            self.send_response(status)
            headers = {"ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
            headers |= {"X-Error-Code": code} if code else {"X-Repo-Commit": COMMIT}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield fetched
        server.shutdown()


def test_only_what_is_needed_is_downloaded_and_only_once(hub, monkeypatch):
    assert tb.count("hf://org/tiny", random_weights=True).counts.macs and hub == ["config.json"]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(tb.UsageError, match="cannot be reached, and the cache lacks the weights"):
        tb.count("hf://org/tiny")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert tb.count("hf://org/tiny").benchmarks[0].model["revision"] == COMMIT
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "missing_keys" not in codes(tb.count("hf://org/tiny"))
    assert hub.count("model.safetensors") == 1 and "tf_model.h5" not in hub


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        ("hf://org/gated", "org/gated is gated"),
        ("hf://org/tinny", "no model org/tinny that you have access to. Check the spelling"),
        ("hf://org/tiny --hub-revision v9", "has no revision 'v9'"),
        ("hf://a/b/c", "Write hf://ORG/NAME"),
        ("org/tiny", "write hf://org/tiny"),
    ],
)
def test_each_way_to_miss_has_its_sentence(hub, cli, words, sentence):
    outcome = cli("run", *words.split())
    assert outcome.status == 2 and sentence in outcome.message and not hub


def test_a_suite_goes_on_without_a_model_that_cannot_be_had(hub, tmp_path):
    (suite := tmp_path / "suite.toml").write_text(
        'measure = "count"\nseq_len = [4, 8]\n'
        '[[model]]\npath = "hf://org/gated"\n[[model]]\npath = "hf://org/tiny"\n'
    )
    *gated, short, long = tb.run_suite(suite).benchmarks
    assert all("is gated" in each.error for each in gated)
    assert short.name == "hf://org/tiny count seq_len=4" and long.counts.macs > short.counts.macs


def test_a_real_download(cli):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    (found,) = cli("run", f"hf://{name}", *QUICK).json["benchmarks"]
    assert (
        len(found["model"]["revision"]) == 40 and len(found["series"][0]["runs"][0]["samples"]) == 2
    )
    own = transformers.AutoModel.from_pretrained(name)
    assert tb.count(f"hf://{name}").counts.parameters == own.num_parameters()


def test_heads_and_experts_that_need_care(tmp_path):
    text = tiny_models.TEXT | tiny_models.LAYERS
    bart = transformers.BartConfig(**tiny_models.TEXT, **tiny_models.BOTH_SIDES)
    for model in (
        transformers.BartForSequenceClassification(bart),
        transformers.BertForMultipleChoice(transformers.BertConfig(**text)),
    ):
        assert tb.count(model, batch_size=2).counts.macs
    config = transformers.MixtralConfig(**text, num_key_value_heads=1, num_local_experts=4)
    transformers.MixtralForCausalLM(config).save_pretrained(tmp_path)
    assert tb.count(tmp_path, random_weights=True).counts.macs == tb.count(tmp_path).counts.macs


def test_a_checkpoint_of_save_pretrained_has_its_keys_converted(tmp_path):
    sizes = tiny_models.TEXT | tiny_models.LAYERS
    config = transformers.MixtralConfig(**sizes, num_key_value_heads=1, num_local_experts=2)
    base, tuned = tmp_path / "base", tmp_path / "tuned"
    for folder in (base, tuned):
        transformers.MixtralForCausalLM(config).save_pretrained(folder)
    result = tb.compare(tuned, tb.Variant(base, checkpoint=tuned), iterations=1, processes=1)
    assert result.comparisons[0].output_difference["max_abs"] == 0
