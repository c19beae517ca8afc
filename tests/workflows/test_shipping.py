"""`formats`: other runtimes, precisions, agreement on data, and the recommendation."""

import math
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy
import pytest
import tiny_models
import torch
import zoo
from simulation import codes

from torchbench_native import UsageError, benchmark, compare_formats, read, show
from torchbench_native.results.details.cases import Conversion
from torchbench_native.results.model import Benchmark
from torchbench_native.stats.ratios import Ratio
from torchbench_native.workflows.formats import checking, ranking

QUICK = {"starts": 1, "iterations": 6, "warmup": 2}
# Run after a form's own lines. It prints the range of the cosines to the original's two outputs.
COSINE = """
import numpy, torch, transformers
original = transformers.AutoModel.from_pretrained("bert").eval()
tokenizer, cosines = transformers.AutoTokenizer.from_pretrained("bert"), []
for line in open("lines.txt"):
    inputs = tokenizer([line], return_tensors="pt")
    hidden, pooled = map(torch.as_tensor, run(*(each.numpy() for each in inputs.values())))
    own = original(**inputs)
    pairs = (own[0].mean(1), hidden.mean(1)), (own[1], pooled)
    cosines.append(min(torch.cosine_similarity(*each).item() for each in pairs))
print(min(cosines), max(cosines))
"""


def holds(path, text):
    if not zipfile.is_zipfile(path):
        return text.encode() in path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return any(text.encode() in archive.read(name) for name in archive.namelist())


def rows(result):
    return {each.name: each for each in result.benchmarks}


def facts_of(result):
    return {each.name: each.conversion for each in result.benchmarks}


def test_a_text_model_in_both_runtimes_and_int8(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_models.saved("bert", "bert")
    lines = [
        " ".join("abcdefghijklmnopqrst"[start:end]) for start in range(4) for end in range(6, 11)
    ]
    (tmp_path / "lines.txt").write_text("\n".join(lines * 2))
    words = ("--only", "onnxruntime,openvino", "--also", "int8", "--data", "lines.txt")
    outcome = cli(
        "formats", "bert", *words, "--keep", "built", "--starts", 1, "--max-time", 1, "-or.json"
    )
    result = read("r.json")
    assert [each.error for each in result.benchmarks] == [None] * 6, outcome.err
    found = facts_of(result)
    assert all(
        each.other_batches and each.other_lengths and each.on_data for each in found.values()
    )
    # Of 20 different lines, half calibrate and the other half check.
    assert (found["openvino int8"].calibration_examples, found["openvino int8"].examples) == (
        10,
        10,
    )
    assert found["onnxruntime"].agreement > 0.999999 and "cosine" in found["eager"].agreement_metric
    assert found["openvino int8"].worst_example.strip('"') in lines
    (best,) = (name for name, each in found.items() if each.recommended)
    assert f"Recommended: {best} (" in outcome.out and found[best].code in outcome.out
    assert {"openvino.int8.xml", "openvino.int8.bin"} < set(os.listdir("built"))
    assert not [each for each in Path("built").rglob("*.*") if holds(each, str(tmp_path))]
    for kept in ("onnxruntime.onnx", "openvino.xml"):
        result = benchmark(f"built/{kept}", data="lines.txt", iterations=2, warmup=1)
        assert result.benchmarks[0].settings["inputs"].startswith("input_ids=1x9:int64")
    for name in ("onnxruntime int8", "openvino int8"):
        command = [sys.executable, "-c", found[name].code + COSINE]
        low, high = map(float, subprocess.check_output(command).split())
        assert low - 1e-6 <= found[name].worst_agreement <= found[name].agreement <= high + 1e-6


def test_an_onnx_file_is_an_original(model_file, tmp_path):
    more = {"also": ["int8"], "keep": tmp_path, "min_agreement": 0.9999999, "metric": "relative"}
    result = compare_formats(model_file("net.onnx"), **more, **QUICK)
    found = rows(result)
    assert [*found] == ["onnxruntime", "openvino", "onnxruntime int8", "openvino int8"]
    assert "must be calibrated" in found["openvino int8"].error and "no_real_data" in codes(result)
    lossy = found["onnxruntime int8"].conversion
    assert 0.9 < lossy.agreement < 0.9999 and lossy.held_back == "agreement" and not lossy.best_for


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"agreement_interval": (0.992, 1)}, None),
        ({"agreement_interval": (0.98, 1)}, "too few examples"),
        ({"agreement_interval": None}, "too few examples"),
        ({"agreement_interval": (1, 1), "on_data": False}, "no data"),
        ({"agreement_interval": (0.5, 1), "lossy": False}, None),
    ],
)
def test_a_lossy_form_must_show_its_agreement_on_data(facts, reason):
    usual = {"agreement": 0.995, "min_agreement": 0.99, "lossy": True, "on_data": True}
    assert checking.reason_to_hold_back(Conversion(**usual | facts)) == reason


def test_a_files_inputs_keep_its_own_order(tmp_path):
    import onnx

    a, b, c = (onnx.helper.make_tensor_value_info(name, 1, [1, 2]) for name in "abc")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Sub", ["a", "b"], ["c"])], "g", [a, b], [c]
    )
    versions = {"opset_imports": [onnx.helper.make_opsetid("", 17)], "ir_version": 9}
    onnx.save(onnx.helper.make_model(graph, **versions), tmp_path / "m.onnx")
    given = ("b=1x2", "a=1x2")
    found = facts_of(compare_formats(tmp_path / "m.onnx", given, keep=tmp_path / "k", **QUICK))
    call = "\nimport numpy; print(run(b=numpy.float32([[1, 1]]), a=numpy.float32([[5, 7]]))[0])"
    for each in found.values():
        assert subprocess.check_output([sys.executable, "-c", each.code + call]) == b"[[4. 6.]]\n"


def test_a_form_that_is_wrong_only_on_the_data(tmp_path, capsys):
    class Clamping(torch.nn.Module):
        def forward(self, x):
            return x * 2 if x.max() < 50 else -x

    values = numpy.random.default_rng(0).random((8, 3, 4, 4), "float32")
    values[5] += 100
    numpy.savez(tmp_path / "d.npz", x=values)
    result = compare_formats(Clamping(), data=tmp_path / "d.npz", only=["traced"], **QUICK)
    traced = facts_of(result)["traced"]
    assert (traced.agreement, traced.worst_agreement) == (7 / 8, 0)
    assert traced.worst_example.startswith("row 5 of") and not traced.recommended
    show(result)
    assert "Not recommended: its agreement is under 0.99" in capsys.readouterr().out


def test_other_shapes_are_checked_and_the_lines_run(tmp_path):
    class Looping(torch.nn.Module):
        def forward(self, ids):
            return sum(ids[:, index] * 1.0 for index in range(int(ids.size(1))))

    ids, only = torch.arange(16).view(2, 8), ["frozen", "lite", "export"]
    found = facts_of(compare_formats(Looping(), ids, only=only, keep=tmp_path, **QUICK))
    taken = {name: (each.other_batches, each.other_lengths) for name, each in found.items()}
    assert (taken["eager"], taken["frozen"], taken["export"]) == (
        (True, True),
        (True, False),
        (False, False),
    )
    assert not [each for each in tmp_path.rglob("*.*") if holds(each, Path(__file__).name)]
    threads = torch.get_num_threads()
    for each in found.values():
        exec(each.code, names := {"model": Looping()})
        assert names["run"](ids).tolist() == [28, 92]
    torch.set_num_threads(threads)


def test_a_kept_torch_file_takes_text(tmp_path):
    tiny_models.saved("bert", tmp_path / "bert")
    (lines := tmp_path / "lines.txt").write_text("a b c")
    compare_formats(tmp_path / "bert", seq_len=8, only=["traced"], keep=tmp_path / "k", **QUICK)
    (found,) = benchmark(tmp_path / "k/traced.pt", data=lines, iterations=1).benchmarks
    assert found.settings["inputs"] == "1x5:int64, 1x5:int64"  # with [CLS] and [SEP]


def test_an_original_that_is_faster_with_fewer_threads_is_timed_with_those(monkeypatch):
    class Contended(torch.nn.Module):
        def forward(self, x):
            time.sleep(0.02 if torch.get_num_threads() > 1 else 0.002)
            return x + 1

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    result = compare_formats(Contended(), "1x4", only=["traced"], **QUICK)
    assert [each.settings["threads"] for each in result.benchmarks] == [1, 1]
    assert (
        "fewer_threads" in codes(result) and "set_num_threads(1)" in facts_of(result)["eager"].code
    )


def test_the_users_own_metric(tmp_path):
    (tmp_path / "m.py").write_text(
        "def ratio(original, form, inputs):\n"
        "    return form['out'].sum() / original['out'].sum() * inputs['y'].shape[1]\n"
        "def broken(original, form):\n    return original.logits\n"
    )
    how = {"inputs": (zoo.example(), 3, zoo.example()), "only": ["traced"], **QUICK}
    result = compare_formats(zoo.Mixed(), metric=f"{tmp_path}/m.py:ratio", **how)
    assert facts_of(result)["traced"].agreement == pytest.approx(8)
    result = compare_formats(
        zoo.Mixed(), metric=lambda original, form: 0.5, **how | {"only": ["eager"]}
    )
    assert "Recommended: none" in repr(result)
    with pytest.raises(UsageError, match="broken raised AttributeError"):
        compare_formats(zoo.Mixed(), metric=f"{tmp_path}/m.py:broken", **how)
    with pytest.raises(UsageError, match="is not a known metric"):
        compare_formats(zoo.Mixed(), metric="accuracy", **how)


def test_the_recommendation_and_the_forms_that_none_beats():
    table = {  # time, agreement, size
        "original": (1, 1, 100),
        "fast": (0.5, 1, 100),
        "small": (0.7, 0.995, 25),
        "beaten": (0.8, 0.992, 60),
        "a hair faster": (0.49, 0.991, 100),
        "too far": (0.2, 0.9, 25),
    }
    forms = [Benchmark(name, {}, [], conversion=Conversion()) for name in table]
    for each, (_, agreement, size) in zip(forms, table.values(), strict=True):
        each.conversion.agreement, each.conversion.size_bytes = agreement, size
    forms[-1].conversion.held_back = "agreement"
    logs = [math.log(time) for time, _, _ in table.values()]
    ranking.rank_steady(forms, lambda form, other: Ratio(logs[form] - logs[other], 0), 0.05, 0.05)
    assert [each.name for each in forms if each.conversion.recommended] == ["fast"]
    assert [each.name for each in forms if each.conversion.unbeaten] == ["fast", "small"]
    assert forms[1].conversion.time_ratio_interval == pytest.approx((0.5 / 1.05, 0.5 * 1.05))
