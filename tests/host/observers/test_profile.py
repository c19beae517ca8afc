import concurrent.futures
import copy
import gc
import inspect
import time
import weakref

import pytest
import torch
from layered import FORMS, Block, Calls, Tangle, by_path, ones
from simulation import codes
from torch import nn
from torch.jit._freeze import freeze

from torchbench_native import Profiler, UsageError, compare, count, profile, read, write
from torchbench_native.host.counting import memory
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.observers.layers.times import Times

QUICK = {"iterations": 4, "warmup": 2}
# A sleep is never shorter than asked, so no test here needs the machine to be fast.
DELAY_NS = 3e6


def nap(x):
    time.sleep(DELAY_NS / 1e9)
    return x + 0


@torch.library.custom_op("layered::nap", mutates_args=())
def nap_operator(x: torch.Tensor) -> torch.Tensor:
    return nap(x)


nap_operator.register_fake(torch.empty_like)


class Napper(Block):
    def forward(self, x):
        return torch.ops.layered.nap(self.linear(x)) + x


def assert_adds_up(rows):
    assert sum(row.self_ns for row in rows) == pytest.approx(rows[0].total_ns, rel=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_time_lands_in_the_right_row_and_adds_up(form):
    model = Tangle().eval()
    model.down[0], model.up[0] = Block(), Napper()
    result = profile(FORMS[form](model, ones(3, 4)), ones(3, 4), **QUICK)
    rows = by_path(result)
    assert list(rows) == [name for name, _ in model.named_modules()]
    assert rows["up.0"].self_ns >= 2 * DELAY_NS and rows["up.0.linear"].self_ns > 0
    assert rows["up"].total_ns == rows["up.0"].total_ns and rows["unused"].total_ns == 0
    assert rows["head"].gflops_per_second == pytest.approx(2 * 96 / rows["head"].total_ns)
    assert rows["up.0"].total_quartiles_ns[0] >= 2 * DELAY_NS
    assert_adds_up(result.layers())
    assert sum(row.self_ns for row in result.layers("type")) == pytest.approx(rows[""].total_ns)
    napping = by_path(result, "operator")["layered::nap"]
    assert napping.calls == 2 and napping.self_ns >= 2 * DELAY_NS
    measured = result.benchmarks[0]
    assert [len(series.samples) for series in measured.series] == [4, 4]
    assert measured.metrics["overhead"] > -1


def test_torchscript_is_followed_without_marks_where_it_may_fuse():
    model = Tangle().eval()
    model.up[0] = Napper()
    model = FORMS["scripted"](model)
    with Profiler(model) as profiler:
        for _ in range(3):
            model(ones(3, 4))
    rows = by_path(profiler.result)
    assert rows["up.0"].self_ns >= 2 * DELAY_NS and rows["down.1.linear"].self_ns > 0


@pytest.mark.parametrize(("name", "cause"), [("lite.ptl", "lite"), ("traced.pt", "freezing")])
def test_without_paths_the_rows_are_operators(model_file, name, cause):
    model = model_file(name)
    if cause == "freezing":
        model = freeze(torch.jit._serialization.load(model))
    result = profile(model, "2x8", **QUICK)
    assert (by_path(result)["aten::linear"].calls, result.counts.macs) == (2, 384)
    assert cause in next(n.message for n in result.notices if n.code == "no_module_paths")
    assert result.counts.parameters >= 212
    assert_adds_up(result.layers())


@pytest.mark.parametrize("whole", [True, False])
def test_compiled_code_is_not_compiled_again(whole):
    graphs, inner = [], Block()

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(inner if whole else lambda x: inner(x), backend=backend)
    model = compiled if whole else Calls(compiled)
    if not whole:
        model.inner = inner
    result = profile(model, ones(3, 4), **QUICK)
    assert len(graphs) == 1 and "aten::linear" in by_path(result)
    assert result.layers()[0].macs is None


def operators_run(action):
    with torch.profiler.profile() as trace:
        action()
    return [event.name for event in trace.events() if event.name.startswith("aten::")]


@pytest.mark.parametrize("form", ["eager", "scripted"])
def test_observing_does_not_change_which_code_runs(form):
    class Twice(nn.Module):
        """TorchScript's optimiser merges the two calls."""

        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
            self.act = nn.Tanh()

        def forward(self, x):
            return self.layer(torch.cat([self.act(x), self.act(x)]))

    model, x = FORMS[form](Twice().eval()), ones(1, 3, 8)

    def settled():
        for _ in range(4):
            model(x)
        return operators_run(lambda: model(x))

    with torch.no_grad():
        plain = settled()
        with Profiler(model):
            assert settled() == plain
    assert "aten::_transformer_encoder_layer_fwd" in plain


@pytest.mark.parametrize("form", FORMS)
def test_memory_is_exact(form):
    class Widen(nn.Module):
        def forward(self, x):
            return torch.cat([x, x, x]).sum(0, keepdim=True)

    rows = by_path(
        profile(FORMS[form](nn.Sequential(nn.Tanh(), Widen()), ones(1, 250)), "1x250", **QUICK)
    )
    found = {path: (row.allocated_bytes, row.peak_bytes) for path, row in rows.items()}
    # A graph frees Widen's input after its last use; Python holds it until Widen returns.
    kept = 1000 * (form == "eager")
    assert found == {"": (5000, 4000 + kept), "0": (1000, 1000), "1": (4000, 3000 + kept)}


def test_freed_memory_leaves_the_peak():
    model = nn.Sequential(*(nn.Tanh() for _ in range(5)))
    root = profile(model, ones(250), **QUICK).layers()[0]
    assert (root.allocated_bytes, root.peak_bytes) == (5000, 2000)


def test_a_devices_memory_is_read_from_its_allocator(monkeypatch):
    class Backend:
        peak = 900

        def memory_stats(self, _device):
            books = {"allocated": 5000, "current": 300, "peak": self.peak}
            return {f"allocated_bytes.all.{name}": value for name, value in books.items()}

        def reset_peak_memory_stats(self, _device):
            self.peak = 300

    monkeypatch.setattr(torch, "get_device_module", lambda _: Backend())
    with memory.gauge_for(torch.device("cuda")) as gauge:
        assert [gauge(), gauge()] == [(5000, 300, 900), (5000, 300, 300)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_device_time_goes_to_the_layer_that_launched_the_kernel():
    model = nn.Sequential(nn.Linear(4096, 4096), nn.Identity())
    rows = by_path(profile(model, "4096x4096", device="cuda", **QUICK))
    assert rows["0"].share > 0.9 and rows["0"].device_self_ns > rows["0"].self_ns
    assert rows["0"].peak_bytes >= 4 * 4096**2


def test_a_disturbed_call_is_left_out_only_where_calls_are_alike():
    own = torch.tensor([[1, 1, 1, 1], [10, 12, 14, 1000]], dtype=torch.float64)
    times = Times(own, None, [1, 1])
    root, child = times.fields([0, 0], alike=True)
    assert (root["self_ns"], root["total_ns"], child["self_ns"]) == (1, 14, 13)
    assert times.fields([0, 0], alike=False)[1]["self_ns"] == 259


def test_the_roofline():
    limits = Limits(flops_per_second=100e9, bytes_per_second=10e9, dtype="float32")
    assert limits.nearness(1000, 100, 40) == {"bound": "compute", "share_of_limit": 0.5}
    assert limits.nearness(1000, 400, 160) == {"bound": "memory", "share_of_limit": 0.25}


def test_a_module_that_calls_itself_and_writes_to_nested_inputs():
    class Recursive(nn.Module):
        def __init__(self):
            super().__init__()
            self.act = nn.ReLU()

        def forward(self, batch, depth=2):
            assert batch["x"][0].item() == 2 - depth
            batch["x"][0].add_(1)
            return self.act(self(batch, depth - 1)) if depth else batch["x"][0]

    given = {"x": [torch.zeros(1)]}
    result = profile(nn.Sequential(Recursive()), (given,), **QUICK)
    assert [row.calls for row in result.layers()] == [1, 3, 2] and given["x"][0] == 0
    assert_adds_up(result.layers())


def test_work_on_another_thread_is_pointed_out():
    inner = nn.Linear(4, 4)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        model = Calls(lambda x: pool.submit(inner, x).result())
        model.inner = inner
        assert "other_threads" in codes(profile(model, ones(4), **QUICK))


def snapshot(model):
    return [dict(vars(module)) for module in model.modules()]


def test_the_context_manager_records_the_users_loop(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), Calls(nap))
    before = snapshot(model)
    with Profiler(model, operators=True) as profiler:
        for _ in range(3):
            model(ones(2, 4)).sum().backward()
        twin = copy.deepcopy(model)
        assert list(inspect.signature(model[0].forward).parameters) == ["input"]
        with pytest.raises(UsageError, match="already"), Profiler(twin):
            pass
    assert snapshot(model) == before and twin[0].forward.__self__ is twin[0]
    result = profiler.result
    assert (result.summary.n, result.counts.macs, codes(result)) == (2, 32, set())
    assert by_path(result)["1"].self_ns >= DELAY_NS
    assert by_path(result, "operator")["aten::linear"].calls == 1
    write(result, tmp_path / "p.json")
    assert read(tmp_path / "p.json").to_dict() == result.to_dict()


def test_unlike_calls_give_no_arithmetic():
    model = Block()
    with Profiler(model) as profiler:
        for rows in (1, 2, 3):
            model(ones(rows, 4))
    assert "calls_differ" in codes(profiler.result)
    assert all(row.macs is None and row.total_ns for row in profiler.result.layers())


@pytest.mark.parametrize("arguments", [(1, 2), (object(),) * 2])
def test_other_arguments_may_change_the_work_too(arguments):
    model = Calls(lambda x, _: x @ x)
    with Profiler(model) as profiler:
        for argument in arguments:
            model(ones(2, 2), argument)
    assert "calls_differ" in codes(profiler.result)


def test_calls_of_parts_give_totals_for_the_block():
    model = nn.Sequential(Calls(nap), Calls(nap))
    with Profiler(model) as profiler:
        for part in (0, 1, 1):
            model[part](ones(1))
    rows = profiler.result.layers()
    assert [row.calls for row in rows] == [0, 1, 2] and rows[0].total_ns >= 3 * DELAY_NS
    assert codes(profiler.result) == {"whole_block"}


def test_an_exception_leaves_the_model_untouched_and_the_finished_calls_kept():
    model = nn.Sequential(Block())
    before = snapshot(model)
    with pytest.raises(RuntimeError, match="shapes"):
        profile(model, ones(5), **QUICK)
    with pytest.raises(RuntimeError, match="shapes"), Profiler(model) as profiler:
        model(ones(4))
        model(ones(5))
    assert snapshot(model) == before
    assert profiler.result.summary.n == 1 and "single_call" in codes(profiler.result)


def test_filters():
    result = profile(nn.Sequential(Tangle(), Calls(nap)), ones(3, 4), **QUICK)

    def paths(**filters):
        return list(by_path(result, **filters))

    assert paths(depth=1) == ["", "0", "1"]
    assert paths(path="0.up", depth=3) == ["0.up", "0.up.0"]
    assert paths(path=["0.down.*.act", "1"]) == ["0.down.0.act", "0.down.1.act", "1"]
    assert {"", "1"} <= set(paths(threshold_ns=DELAY_NS)) and paths(threshold_ns=1e12) == []
    heaviest = sorted((row.self_ns for row in result.layers()), reverse=True)
    assert [row.self_ns for row in result.layers(top=3)] == heaviest[:3]


def test_changes_add_up_to_the_difference():
    before, after = nn.Sequential(Block()), nn.Sequential(Block(), Calls(nap))
    result = compare(before, after, inputs=ones(4), layers=True, iterations=6, warmup=1)
    changes = {each.path: each for each in result.comparisons[0].layers}
    assert changes["1"].baseline_ns is None and changes["1"].clear
    assert next(iter(changes)) == "1"
    headline = result.benchmarks[0].headline.summary.p50 * (result.comparisons[0].ratio - 1)
    assert sum(each.difference_ns for each in changes.values()) == pytest.approx(headline)


def test_a_replaced_layer_shows_its_old_type():
    before, after = nn.Sequential(nn.ReLU()), nn.Sequential(nn.GELU())
    result = compare(before, after, inputs=ones(4), layers=True, iterations=6, warmup=1)
    (change,) = (each for each in result.comparisons[0].layers if each.path == "0")
    assert (change.baseline_type, change.type) == ("ReLU", "GELU")


@pytest.mark.parametrize("observe", [count, lambda *args: profile(*args, iterations=2, warmup=1)])
def test_the_model_is_freed_without_a_garbage_collection(observe):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    weight = weakref.ref(model[0].weight)
    gc.disable()
    try:
        observe(model, torch.ones(1, 4))
        del model
        assert weight() is None
    finally:
        gc.enable()
