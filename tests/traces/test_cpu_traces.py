"""Traces that this release of torch.profiler really writes."""

import time

import pytest
import torch
from torch import nn

from torchbench_native import compare, read


class Net(nn.Module):
    def __init__(self, change=None):
        super().__init__()
        self.first, self.second, self.change = nn.Linear(512, 512), nn.Linear(512, 8), change

    def forward(self, x):
        x = self.first(x)
        if self.change:
            self.change(self, x)
        return self.second(x)


def record(model, folder, repeat=1):
    optimizer, x = torch.optim.SGD(model.parameters(), 0), torch.ones(64, 512)
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=repeat),
        on_trace_ready=torch.profiler.tensorboard_trace_handler(str(folder), use_gzip=True),
        record_shapes=True,
        with_stack=True,
    ) as profiler:
        for _ in range(4 * repeat):
            model(x).sum().backward()
            optimizer.step()
            profiler.step()
    return folder, {each.key: each for each in profiler.key_averages()}


def test_operators_agree_with_the_profilers_own_table(tmp_path):
    folder, table = record(Net(), tmp_path)
    found = read(folder).benchmarks[0]
    linear = next(row for row in found.operators if row.path == "aten::linear")
    assert linear.calls == 2 and linear.macs == 64 * 512 * (512 + 8)
    assert 3 * linear.total_ns / 1e3 == pytest.approx(table["aten::linear"].cpu_time_total, 0.01)
    step, *parts = (sum(each.samples) for each in found.series)
    assert step == sum(parts)
    rows = {row.path: row for row in found.layers}
    assert rows["Net_0.Linear_0"].backward_self_ns > 0 and "(optimiser)" in rows


def test_a_folders_cycles_are_one_benchmark(tmp_path):
    (found,) = read(record(Net(), tmp_path, repeat=2)[0]).benchmarks
    assert len(found.series[0].samples) == 6


@pytest.mark.parametrize(
    ("change", "ending", "note"),
    [
        (lambda _, x: time.sleep(0.1), "Net_0", "slower"),
        (lambda _, x: x.detach().repeat(200, 1).lgamma(), "Net_0: aten::lgamma", "new"),
        (lambda net, x: [net.first(x) for _ in range(99)], "aten::linear", "1 -> 100 calls"),
    ],
)
def test_a_planted_change_comes_first(tmp_path, change, ending, note):
    sides = record(Net(), tmp_path / "a")[0], record(Net(change), tmp_path / "b")[0]
    result = compare(*sides)
    changes = result.comparisons[0].layers
    assert changes[0].path.endswith(ending) and changes[0].note == note
    before, after = (each.series[0].summary.mean for each in result.benchmarks)
    assert sum(each.difference_ns for each in changes) == pytest.approx(after - before)


def test_it_says_which_option_would_answer_more(tmp_path):
    with torch.profiler.profile() as profiler:
        Net()(torch.ones(2, 512))
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    (notice,) = read(tmp_path / "t.json").notices
    assert "with_stack=True" in notice.message and "record_shapes=True" in notice.message
