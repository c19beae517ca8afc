"""What is reported of torch.compile and autocast. The eager backend needs no C++ compiler."""

import inspect
import time

import pytest
import torch

from torchbench_native import UsageError, benchmark, profile, show
from torchbench_native.results.model import Benchmark, Run, Series
from torchbench_native.workflows.common import compile_payoff


def breaking(x):
    y = x.sin()
    if y.sum().item() > 1e9:
        return x
    return y.cos()


def slowly(graph, _inputs):
    time.sleep(0.3)
    return graph


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def test_its_time_its_breaks_and_its_recompiles(capsys):
    model, first = torch.compile(breaking, backend=slowly), inspect.getsourcelines(breaking)[1]
    result = benchmark(model, "4..8/4x3", iterations=4, warmup=2)
    metrics = result.benchmarks[0].metrics
    assert metrics["compile_ns"] >= metrics["compiled_graphs"] * 0.3e9 > 0
    (place,) = metrics["graph_breaks"]
    assert place["file"].endswith("test_compiled_models.py") and place["line"] == first + 2
    assert (
        metrics["recompiles"][0]["line"] == first and "size" in metrics["recompiles"][0]["reason"]
    )
    assert metrics["compiled_ratio"] > 0 and "pays_off_after" in metrics
    show(result)
    assert f"test_compiled_models.py:{first + 2}" in capsys.readouterr().out


def test_when_it_pays_off():
    compiled = Benchmark("b", {}, [Series("forward", "ns", [Run(0, samples=[8e6])])])
    compiled.metrics["compile_ns"] = 10e9
    compile_payoff.note(compiled, 0.8, (0.7, 0.9))
    assert compiled.metrics["pays_off_after"] == 10e9 / (10e6 - 8e6)
    compile_payoff.note(compiled, 0.8, (0.6, 1.1))
    assert compiled.metrics["pays_off_after"] is None


def test_a_profile_bills_no_memory_to_the_operator_at_a_break():
    result = profile(torch.compile(breaking, backend="eager"), "1000x100", iterations=3)
    rows = {each.path: each.allocated_bytes for each in result.layers()}
    assert (rows["aten::item"], rows["aten::sin"], rows["aten::cos"]) == (0, 400_000, 400_000)


@pytest.mark.parametrize(("asked", "dtype"), [(True, "bfloat16"), ("fp16", "float16")])
def test_autocast(asked, dtype):
    seen, layer = set(), torch.nn.Linear(4, 4)
    result = benchmark(lambda x: seen.add(layer(x).dtype), "2x4", iterations=2, autocast=asked)
    assert seen == {getattr(torch, dtype)} and result.benchmarks[0].settings["autocast"] == dtype


def test_the_flags(cli):
    words = ("run", "--autocast", "zoo:net", "--input", "2x8", "--iter", 1, "--format", "json")
    assert cli(*words).json["benchmarks"][0]["settings"]["autocast"] == "bfloat16"
    assert "already compiled" in cli("run", "--demo", "--autocast", "bf16").message
    assert (
        "--compile cannot be applied" in cli("run", "--demo", "--compile-mode", "default").message
    )
    with pytest.raises(UsageError, match="not a valid compile mode"):
        benchmark(breaking, "2x2", compile_mode="fast")


def test_the_mode_reaches_torch(monkeypatch):
    given = []
    monkeypatch.setattr(torch, "compile", lambda model, mode, dynamic: given.append(mode) or model)
    result = benchmark(breaking, "2x2", iterations=1, compile_mode="max-autotune")
    assert given == ["max-autotune"] == [result.benchmarks[0].settings["compile_mode"]]
