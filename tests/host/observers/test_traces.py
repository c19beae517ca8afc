import collections
import contextlib
import json
from pathlib import Path

import pytest
import torch
from layered import FORMS, Tangle, by_path, ones
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchbench_native import UsageError, load_weights, trace

LOADERS = """
import time, torch
def slow(batch_size):
    for _ in range(5):
        time.sleep(0.01)
        yield torch.ones(batch_size, 8), "label"
def dataset():
    return torch.utils.data.TensorDataset(torch.ones(12, 8), torch.zeros(12))
"""


def events(result, kind):
    (path,) = (
        result["metrics"]["traces"]
        if isinstance(result, dict)
        else result.benchmarks[0].metrics["traces"]
    )
    found = json.loads(Path(path).read_text())["traceEvents"]
    return sorted((each for each in found if each.get("cat") == kind), key=lambda each: each["ts"])


def inside(inner, outer):
    return outer["ts"] <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


@pytest.mark.parametrize("form", FORMS)
def test_module_paths_are_ranges(form, tmp_path):
    result = trace(FORMS[form](Tangle().eval(), ones(3, 4)), ones(3, 4), tmp_path)
    ranges = events(result, "user_annotation")
    linears = [each for each in ranges if each["name"] == "down.1.linear"]
    blocks = [each for each in ranges if each["name"] == "down.1"]
    assert (len(linears), len(blocks)) == (6, 3) and inside(linears[1], blocks[0])
    assert by_path(result)["aten::linear"].calls == 10
    assert events(result, "python_function") and "data_share" not in result.benchmarks[0].metrics


def test_steps_line_up_with_batches(tmp_path):
    loader = (ones(rows, 4) for rows in range(1, 100))
    result = trace(nn.Sequential(nn.Linear(4, 250)), loader, tmp_path)
    steps = [each for each in events(result, "user_annotation") if "ProfilerStep" in each["name"]]
    products = [each for each in events(result, "cpu_op") if each["name"] == "aten::linear"]
    assert [each["args"]["Input Dims"][0][0] for each in products] == [3, 4, 5]
    assert all(inside(*pair) for pair in zip(products, steps, strict=True))
    assert len(next(loader)) == 6
    assert by_path(result)["aten::linear"].allocated_bytes == 4 * 1000


def test_the_command_marks_the_parts_of_a_step(cli, tmp_path):
    (tmp_path / "loaders.py").write_text(LOADERS)
    flags = ("--data", f"{tmp_path}/loaders.py:slow", "--batch-size", 3, "-o", tmp_path / "r.json")
    outcome = cli("trace", "zoo:Net", *flags, "--tb_log_dir", tmp_path / "a/b")
    assert "waiting for data" in outcome.out and "aten::linear" in outcome.out
    (benchmark,) = json.loads((tmp_path / "r.json").read_text())["benchmarks"]
    assert [path.name.endswith(".pt.trace.json") for path in (tmp_path / "a/b").iterdir()] == [True]
    series = {each["phase"]: each["runs"][0]["samples"] for each in benchmark["series"]}
    assert list(series) == ["step", "data", "preprocess", "traced_forward"]
    assert min(series["data"]) >= 10e6 and benchmark["settings"]["inputs"] == "3x8:float32"
    assert benchmark["metrics"]["data_share"] == sum(series["data"]) / sum(series["step"])

    flags = ("--data", f"{tmp_path}/loaders.py:dataset", "--batch-size", 4)
    outcome = cli("trace", "zoo:Net", *flags, "--tb-log-dir", tmp_path / "short")
    assert outcome.status == 2 and "has 3 batches, and the schedule needs 5" in outcome.err
    assert not (tmp_path / "short").exists()


@pytest.mark.parametrize("name", ["lite.ptl", "aoti.pt2"])
def test_files_without_modules_can_be_traced(model_file, name, tmp_path):
    inputs, kwargs = ((ones(2, 8), 3), {"y": ones(2, 8)}) if "aoti" in name else (ones(2, 8), None)
    assert trace(model_file(name), inputs, tmp_path, kwargs=kwargs).summary.n == 3


def test_a_stream_that_ends_early_leaves_no_folder(tmp_path):
    with pytest.raises(UsageError, match="has 4 batches"):
        trace(nn.ReLU(), iter([ones(1)] * 4), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_each_cycle_is_a_file_and_labels_are_left_out(tmp_path):
    class Keywords(nn.Module):
        def forward(self, ids, mask=None):
            return ids * mask

    loader = collections.deque([{"ids": ones(2), "mask": ones(2), "labels": 0}] * 4)
    result = trace(Keywords(), loader, tmp_path, wait=0, warmup=1, active=1, repeat=2)
    assert result.summary.n == len(list(tmp_path.iterdir())) == 2


def test_a_batch_size_that_cannot_be_obeyed_is_refused(tmp_path):
    for data in (DataLoader(TensorDataset(ones(20)), 2), torch.tensor(1.0)):
        with pytest.raises(UsageError, match="batch"):
            trace(nn.ReLU(), data, tmp_path, batch_size=4)
    resized = trace(nn.ReLU(), torch.ones(1, 3), tmp_path, batch_size=4)
    assert resized.benchmarks[0].settings["inputs"] == "4x3:float32"


def test_nvtx_gets_the_module_ranges(tmp_path, monkeypatch):
    """emit_nvtx turns torch's ranges into NVTX ones, so a profiler in its place sees the same."""
    seen = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])

    @contextlib.contextmanager
    def emit_nvtx(**_):
        monkeypatch.undo()
        with seen:
            yield

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.autograd.profiler, "emit_nvtx", emit_nvtx)
    trace(Tangle(), ones(3, 4), tmp_path / "out", nvtx=True)
    assert [event.name for event in seen.events()].count("down.0") == 5
    assert not (tmp_path / "out").exists()


def test_weights_under_any_one_attribute_load(tmp_path):
    source, model = nn.Linear(2, 2), nn.Linear(2, 2)
    torch.save({"state_dict": source.state_dict(prefix="matcher.")}, tmp_path / "w.ckpt")
    assert load_weights(model, tmp_path / "w.ckpt") == [] and torch.equal(
        model.weight, source.weight
    )


def test_python_code_that_is_no_config_is_told_how_to_be_named(cli, tmp_path):
    (tmp_path / "net.py").write_text("import torch\n")
    assert "net.py:NAME" in cli("run", tmp_path / "net.py").err
