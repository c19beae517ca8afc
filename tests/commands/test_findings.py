"""Each planted bottleneck is found, at its line."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from user_scripts import line_with, write

import torchbench_native as tb
from torchbench_native import findings
from torchbench_native.results.model import Benchmark, Run, Series


def test_a_scripts_profile_looks_inside_its_workers(cli, tmp_path):
    body = """
    network = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
    for batch in DataLoader(Rows(ms=25), 4, num_workers=1):
        network(batch).sum().backward()
    """
    words = write(tmp_path, body)
    outcome = cli("profile", "--max-time=1.5", "-o=p.json", "-o=p.html", "-o=p.xlsx", "--", *words)
    (found,) = json.loads(Path("p.json").read_text())["benchmarks"]
    first = found["findings"][0]
    assert (first["code"], first["file"]) == ("data_wait", "train.py") and first["share"] > 0.5
    assert first["line"] == line_with("train.py", "in the data set")
    assert first["source"] in outcome.out and "Findings" in Path("p.html").read_text()
    # A product of 4x4 by 4x8 in the forward pass, and one more for the weight's gradient.
    assert {e["path"]: e["macs"] for e in found["layers"]}["network.0"] == 2 * 4 * 4 * 8


def in_python(x):
    return x + sum(each * each % 7 for each in range(100_000))  # planted: slow_host_code


def row_by_row(x):
    return torch.stack([row * 2 for row in x.view(-1, 128)])  # planted: small_operators


def by_hand(x):
    scores = x @ x.transpose(-1, -2)
    return scores.softmax(-1) @ x  # planted: manual_attention


def fresh_memory(x):
    return torch.ones(20_000_000)[0] + x  # planted: page_faults


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (in_python, "slow_host_code"),
        (row_by_row, "small_operators"),
        (by_hand, "manual_attention"),
        (fresh_memory, "page_faults"),
    ],
)
def test_a_named_model(function, code):
    (found,) = tb.profile(function, torch.rand(8, 256, 32), max_time=0.8).benchmarks
    first = found.findings[0]
    assert (first.code, first.line) == (code, line_with(__file__, f"# planted: {code}"))


def test_a_clean_model_has_nothing_to_find(capsys):
    class Clean(nn.Linear):
        def forward(self, x):
            return super().forward(functional.scaled_dot_product_attention(x, x, x))

    tb.show(result := tb.profile(Clean(32, 8), torch.rand(1, 2, 256, 32), max_time=0.8))
    assert result.benchmarks[0].findings == []
    assert "Nothing was found" in capsys.readouterr().out


@pytest.mark.skipif(torch.__version__ < "2.10", reason="torch 2.9 keeps no record of this break")
def test_a_graph_break_in_plain_words():
    def breaks(x):
        for _ in range(3):  # torch gives up on the whole function, and lists no break
            if x.sum() > 0:  # where it breaks
                x = x + 1
        return x

    compiled = torch.compile(breaks, backend="eager")
    (found,) = tb.profile(compiled, torch.rand(4), max_time=0.8).benchmarks
    (finding,) = [each for each in found.findings if each.code == "graph_breaks"]
    assert finding.line == line_with(__file__, "# where it" + " breaks")
    assert "depends on a tensor's value" in finding.message


def found_in(metrics):
    series = [Series("step", "ns", [Run(0, samples=[1e7])])]
    benchmark = Benchmark("m", {}, series, {"threads": 64}, metrics, workload="script")
    findings.add_to(benchmark)
    return [(each.code, pytest.approx(each.share), each.line) for each in benchmark.findings]


def test_rules_that_need_other_hardware_are_ranked_and_cut_at_five_percent():
    line = {"file": "t.py", "function": "f", "source": "", "part": "other"}
    waits = {**line, "line": 7, "share": 0.2, "host_share": 0.2, "waits_for_device": True}
    metrics = {"lines": [waits], "page_fault_share": 0.049, "threads_set_at": {**line, "line": 2}}
    metrics |= {"fewer_threads": 8, "fewer_threads_saving": 0.3}
    assert found_in(metrics) == [("too_many_threads", 0.3, 2), ("device_sync", 0.2, 7)]
