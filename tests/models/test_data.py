"""--data: real examples, through the model's own tokeniser or processor."""

import gzip
import json
import wave

import numpy as np
import pytest
import tiny_models
import torch
from PIL import Image

import torchbench_native as tb
from torchbench_native.models.inputs import data_files

LINES = ["a b c d e f", "a", "b c d", "e f g"]  # two more tokens each, with [CLS] and [SEP]


def chat(line):
    return {"id": "a1", "messages": [{"role": "user", "content": line}]}


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "lines.txt").write_text("\n".join(LINES))
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\r\n\r\n".join(LINES).encode("utf-16")),
        ("a.txt", "\r".join(LINES).encode("utf-8-sig") + b"\x1a"),
        ("a.txt.gz", gzip.compress(" \n".join(LINES).encode())),
        ("a.jsonl", "\n".join(json.dumps({"id": "7", "text": each}) for each in LINES).encode()),
        ("a.jsonl", "\n".join(json.dumps({"n": 7, "q": each}) for each in LINES).encode()),
        ("a.jsonl", "\n".join(json.dumps(chat(each)) for each in LINES).encode()),
        ("a.JSONL", "\n".join(map(json.dumps, LINES)).encode()),
        ("a.json", json.dumps(LINES).encode()),
        ("a.json", json.dumps([{"text": each} for each in LINES], indent=2).encode()),
        ("a.json", "\n".join(map(json.dumps, LINES)).encode()),
        ("a.jsonl", "\n".join(json.dumps(chat([{"text": each}])) for each in LINES).encode()),
    ],
    ids=range(11),
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert data_files.read(str(tmp_path / name)).items == LINES


@pytest.mark.parametrize(
    ("name", "content", "sentence"),
    [
        ("a.jsonl", b'{"q": "a", "r": "b"}', "may be the text: q, r"),
        ("a.jsonl", b'{"id": "a1", "turns": ["hello"]}', "has no text"),
        ("a.jsonl", b'"a"\n{', "Line 2 of .* is not JSON"),
        ("a.txt", b" \n", "no examples"),
        ("a.txt", b"caf\xe9", "not UTF-8"),
        ("a.npz", b"PK", "cannot be read"),
        ("a.csv", b"a,b", "does not read"),
        ("a.TSV.gz", gzip.compress(b"a\tb"), r"is a \.tsv\.gz file"),
        ("a.txt", b"word " * 300_000, "Line 1 of .* more than 1,000,000 characters"),
        ("a.jsonl", json.dumps(chat([{"type": "image_url"}])).encode(), r"not text \(image_url"),
        ("a.jsonl", b'{"text": "a", "text_pair": "b"}\n{"text": "a"}', "Line 2 .* not a pair"),
    ],
    ids=range(11),
)
def test_unusable_files(tmp_path, name, content, sentence):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tb.UsageError, match=sentence):
        data_files.read(str(tmp_path / name))


def test_batches_are_spread_over_the_lengths_with_the_median_first():
    examples = data_files.Examples("", "", "text", ["x" * (n % 160) for n in range(7, 167)])
    first, *rest = (len(examples.items[place]) for (place,) in examples.batches(1))
    assert first == 85 and sorted([first, *rest]) == [*range(5, 160, 10)]


def test_text_is_broken_down_by_length(cli, tmp_path, text):
    tiny_models.saved("bert", folder := tmp_path / "bert")
    flags = "--data", text, "--iter", "8", "--warmup", "4", "--processes", "1"
    outcome = cli("run", folder, *flags, "-o", tmp_path / "r.json")
    shapes = tb.read(tmp_path / "r.json").benchmarks[0].metrics["shapes"]
    assert [(each["inputs"][10:13], each["n"]) for each in shapes] == [
        *(("1x3", 2), ("1x5", 4), ("1x8", 2))
    ]
    assert "preprocessing" in outcome.out and "4 of the 4 examples" in outcome.message
    outcome = cli("compare", folder, folder, *flags, "-o", tmp_path / "r.json")
    (verdict,) = tb.read(tmp_path / "r.json").comparisons
    assert verdict.output_difference["max_abs"] == 0 and "input_ids=1x8" in outcome.out


@pytest.mark.parametrize(
    ("family", "settings", "inputs"),
    [
        ("bert", {}, "input_ids=1x5:"),
        ("bert", {"batch_size": 2}, "input_ids=2x8:"),
        ("bert", {"seq_len": 7}, "input_ids=1x7:"),
        ("t5", {}, "decoder_input_ids=1x5:"),
    ],
)
def test_a_count_takes_the_batch_of_median_length(tmp_path, text, family, settings, inputs):
    tiny_models.saved(family, folder := tmp_path / family)
    assert inputs in tb.count(folder, data=text, **settings).benchmarks[0].settings["inputs"]


def test_a_text_beyond_the_models_length_is_cut_with_a_notice(tmp_path, text):
    tiny_models.saved("bert", folder := tmp_path / "bert")
    text.write_text("a " * 100)
    assert "truncated to 40 tokens" in tb.count(folder, data=text).notices[0].message


def test_images_and_sound_go_through_the_processor(tmp_path):
    (images := tmp_path / "images/cats").mkdir(parents=True)
    Image.new("L", (50, 70)).save(images / "a.PNG")
    (images / "._a.PNG").write_bytes(b"macOS")
    np.savez(sound := tmp_path / "sound.npz", audio=np.zeros((3, 900), "float32"))
    for family, data, inputs in (
        ("vit", images.parent, "pixel_values=1x3x32x32:float32"),
        ("whisper", sound, "input_features=1x8x100:float32, decoder_input_ids=1x12:int64"),
    ):
        tiny_models.saved(family, tmp_path / family)
        (found,) = tb.count(tmp_path / family, data=data).benchmarks
        assert found.settings["inputs"] == inputs


def test_both_texts_of_a_pair_are_tokenised(tmp_path):
    tiny_models.saved("bert", folder := tmp_path / "bert")
    (path := tmp_path / "pairs.jsonl").write_text('{"premise": "a b", "hypothesis": "c d e"}')
    inputs = tb.count(folder, data=path).benchmarks[0].settings["inputs"]
    assert "input_ids=1x8:" in inputs  # with [CLS] and two of [SEP]


def test_linked_folders_are_read_once(tmp_path):
    for name in ("data/cats", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(tmp_path / name / "a.png")
    (tmp_path / "data/dogs").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cats/loop").symlink_to(tmp_path / "data")
    assert len(data_files.read(str(tmp_path / "data")).items) == 2


@pytest.mark.parametrize(
    ("layers", "channels"),
    [
        ([torch.nn.Conv2d(1, 4, 3)], 1),
        ([torch.nn.Conv2d(3, 4, 1), torch.nn.Conv2d(4, 4, 3, groups=4)], 3),
        ([torch.nn.Flatten(), torch.nn.Linear(36, 2)], 1),
    ],
)
def test_images_get_the_channels_that_the_model_takes(tmp_path, layers, channels):
    Image.new("L", (6, 6)).save(tmp_path / "a.png")
    (found,) = tb.count(torch.nn.Sequential(*layers), data=tmp_path).benchmarks
    assert found.settings["inputs"] == f"1x{channels}x6x6:float32"


def test_a_wav_file_is_resampled_to_the_models_rate(tmp_path):
    import transformers

    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 2 * 4000))  # half a second, in stereo
    tiny_models.saved("wav2vec2", folder := tmp_path / "model")
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=16_000).save_pretrained(folder)
    (found,) = tb.count(folder, data=tmp_path / "a.wav").benchmarks
    assert found.settings["inputs"] == "input_values=1x8000:float32"


def test_any_model_takes_the_rows_of_arrays(tmp_path):
    np.savez(path := tmp_path / "rows.npz", y=np.arange(6.0), x=np.zeros((6, 3)))
    seen = set()

    def model(x, y):
        seen.add((x.shape, *y.tolist()))

    tb.benchmark(model, data=path, batch_size=2, warmup=0, iterations=3)
    assert seen == {((2, 3), 0, 1), ((2, 3), 2, 3), ((2, 3), 4, 5)}


def test_text_needs_a_tokeniser(tmp_path, text):
    tiny_models.saved("gpt2", tmp_path / "gpt2")
    for model in (torch.nn.Identity(), tmp_path / "gpt2"):
        with pytest.raises(tb.UsageError, match="tokeniser"):
            tb.count(model, data=text)
