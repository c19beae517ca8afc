"""benchmark() and compare() on real models in this process. Nothing here depends on a time."""

import copy
import functools
import random
import sys
import types

import numpy as np
import pytest
import torch
import zoo
from simulation import codes
from torch import nn
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

from torchbench_native import UsageError, Variant, benchmark, compare

FEW = {"iterations": 4, "warmup": 2}


def settings(result):
    return result.benchmarks[0].settings


def test_a_debuggers_tracer_is_paused_for_the_calls_and_then_restored():
    seen, before = [], sys.gettrace()

    def tracer(*_):
        return None

    sys.settrace(tracer)
    try:
        benchmark(lambda: seen.append(sys.gettrace()), **FEW)
        after = sys.gettrace()
    finally:
        sys.settrace(before)
    assert seen == [None] * 6 and after is tracer


def test_exactly_the_calls_asked_for_in_eval_and_inference_mode():
    model, seen = zoo.Net(), []
    model.register_forward_hook(
        lambda module, *_: seen.append((module.training, torch.is_inference_mode_enabled()))
    )
    result = benchmark(model, zoo.example(), iterations=7, warmup=2)
    assert seen == [(False, True)] * 9
    assert result.summary.n == 7


def test_a_plain_callable_with_no_flags():
    result = benchmark(lambda: None, max_time=0.2)
    assert result.benchmarks[0].series[0].runs[0].batch > 1
    assert result.summary.interval_scope == "samples"


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("form", [lambda model: model, script])
def test_nothing_of_the_callers_changes(train, form):
    model, x = form(zoo.Net()), zoo.example()
    model.drop.eval()
    model.last.bias.grad = gradient = torch.ones(4)
    state, modes = copy.deepcopy(model.state_dict()), [m.training for m in model.modules()]
    before = torch.get_rng_state(), torch.get_num_threads()
    benchmark(model, x, train=train, threads=2, **FEW)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [m.training for m in model.modules()] == modes
    assert torch.equal(model.last.bias.grad, torch.ones(4)) and model.last.bias.grad is gradient
    assert model.first.weight.grad is None
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]


def test_state_is_restored_after_an_exception_which_is_the_models_own():
    def draws_then_fails():
        random.random(), np.random.rand(), torch.rand(1)
        raise ZeroDivisionError

    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    expected = draws()
    seed()
    with pytest.raises(ZeroDivisionError):
        benchmark(draws_then_fails)
    assert draws() == expected


@pytest.mark.parametrize("name", [None, "counter.pt", "counter.ptl", "counter.ff"])
@pytest.mark.parametrize("warmup", [0, None])
def test_every_call_of_an_in_place_model_sees_the_same_state(name, warmup, model_file):
    """zoo.Counter raises if it does not."""
    model, x = model_file(name) if name else zoo.Counter(), torch.ones(3)
    assert benchmark(model, x, 20, warmup=warmup, max_time=0.1).summary.n == 20
    assert x.tolist() == [1, 1, 1] and (name or model.total == 0)


@pytest.mark.parametrize("name", [None, "popper.pt", "popper.ptl"])
def test_a_model_that_empties_its_list(name, model_file):
    given = [torch.ones(2)]
    benchmark(model_file(name) if name else zoo.Popper(), given, kwargs={"scale": 2.0}, **FEW)
    assert len(given) == 1


def test_writes_that_torch_cannot_see_and_rebound_buffers():
    class Sneaky(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", torch.ones(1))
            self.embedding = nn.Embedding(1, 9, max_norm=0.1)

        def forward(self, x, array):
            seen.append((float(x), float(array[0]), float(self.level)))
            x.numpy()[0] += 1
            array += 1
            self.level = self.level / 2
            return self.embedding(torch.zeros(1, dtype=torch.long))

    seen, model = [], Sneaky()
    weight = model.embedding.weight.detach().clone()
    benchmark(model, (torch.ones(1), np.ones(1)), **FEW)
    assert seen == [(1, 1, 1)] * 6
    assert model.level == 1 and torch.equal(model.embedding.weight, weight)


def test_inputs_keep_their_strides_and_their_identity():
    seen, x = [], torch.randn(8, 8)[:, ::2]
    benchmark(lambda a, b: seen.append((a.stride(), a is b, torch.equal(a, x))), (x, x), **FEW)
    assert set(seen) == {((8, 2), True, True)}


def test_train_runs_a_backward_pass_from_no_gradient():
    model, seen = zoo.Net(), []
    model.last.bias.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.tolist()))
    benchmark(model, zoo.example(), train=True, **FEW)
    assert seen == [[2, 2, 2, 2]] * 6  # one for each row of the batch
    with pytest.raises(UsageError, match="no backward pass"):
        benchmark(model.requires_grad_(False), zoo.example(), train=True)


def test_dtype_casts_a_copy_and_lazy_modules_stay_lazy():
    model = zoo.net()
    result = benchmark(model, zoo.example(), dtype=torch.float64, **FEW)
    assert settings(result)["inputs"] == "2x8:float64" and model.first.weight.dtype == torch.float32
    lazy = nn.LazyLinear(2)
    benchmark(lazy, zoo.example(), **FEW)
    assert lazy.has_uninitialized_params()


@pytest.mark.parametrize(
    ("make", "caller"),
    [
        (zoo.traced, "C++"),
        (lambda: freeze(zoo.traced()), "C++"),
        (lambda: torch.export.export(zoo.net(), (zoo.example(),)), "Python"),
        (lambda: torch.export.export(zoo.net(), (zoo.example(),)).module(), "Python"),
        (lambda: torch.compile(zoo.net(), backend="eager"), "Python"),
        (lambda: zoo.net().forward, "Python"),
    ],
)
def test_every_kind_of_live_model_gives_the_eager_output(make, caller):
    result = compare(zoo.net(), make(), inputs=zoo.example(), **FEW)
    assert result.benchmarks[1].settings["called_from"] == caller
    assert result.comparisons[0].output_difference["max_abs"] < 1e-6
    assert not codes(result) & {"outputs_differ", "training_graph"}


@pytest.mark.parametrize(
    "name", ["traced.pt", "scripted.pt", "lite.ptl", "flat.ff", "export.pt2", "program.pte"]
)
def test_every_file_gives_the_eager_output_on_inputs_that_one_carries(name, model_file):
    result = compare(zoo.net(), model_file(name), model_file("traced.pt"), **FEW)
    assert result.comparisons[0].output_difference["max_abs"] < 1e-6
    assert "carried_inputs" in codes(result)


def test_aotinductor_runs_natively_and_wrong_inputs_cannot_crash_it(model_file):
    path, x = model_file("aoti.pt2"), zoo.example()
    result = compare(zoo.Mixed(), path, inputs=(x, 3), kwargs={"y": x + 1}, **FEW)
    assert result.benchmarks[1].settings["called_from"] == "C++"
    assert result.comparisons[0].output_difference["max_abs"] < 1e-6
    wrong = [
        (x,),
        (x, x),
        (3, 3),
        (x[:1], 3),
        (x.repeat(2, 1), 3),
        (x.double(), 3),
        (x.t().contiguous().t(), 3),
    ]
    for inputs in wrong:
        with pytest.raises(UsageError, match="was given"):
            benchmark(path, inputs, kwargs={"y": x}, **FEW)


@pytest.mark.parametrize("name", ["traced.pt", "lite.ptl", "flat.ff", None])
def test_an_argument_too_many_shows_the_signature(name, model_file):
    with pytest.raises(UsageError, match=r"takes forward\(x"):
        benchmark(model_file(name) if name else zoo.net(), (zoo.example(),) * 2)


def test_no_inputs_shows_the_signature_and_a_flag(model_file):
    with pytest.raises(UsageError, match=r"forward\(x: Tensor\).*inputs='1x3"):
        benchmark(model_file("scripted.pt"))


def test_a_wrong_model_is_called_out():
    result = compare(lambda x: x, lambda x: x + 0.25, lambda x: x[:1], inputs=torch.ones(4), **FEW)
    assert result.comparisons[0].output_difference == {"max_abs": 0.25, "max_rel": 0.25}
    assert "shapes differ" in result.comparisons[1].output_difference["incomparable"]
    assert "outputs_differ" in codes(result)


def test_each_variant_runs_under_its_own_settings():
    seen = set()

    def spy(x):
        seen.add((len(x), torch.get_num_threads()))

    result = compare(
        spy, Variant(spy, torch.ones(2), threads=2), inputs=torch.ones(1), threads=1, **FEW
    )
    assert seen == {(1, 1), (2, 2)}
    assert result.comparisons[0].differing_conditions["threads"] == [1, 2]


def test_a_range_cycles_shapes_and_exposes_recompiling():
    seen = []
    benchmark(lambda x: seen.append(x.shape[1]), "1x2..4", **FEW)
    assert seen == [2, 3, 4, 2, 3, 4]
    compiled = torch.compile(lambda x: x + 1, backend="eager", dynamic=False)
    result = benchmark(compiled, "1x2..4", iterations=6)
    assert [shape["n"] for shape in result.benchmarks[0].metrics["shapes"]] == [2, 2, 2]
    assert any("recompiled 2 times" in notice.message for notice in result.notices)


def test_the_optimiser_can_be_switched_off():
    seen = []
    benchmark(lambda: seen.append(torch._C._get_graph_executor_optimize()), optimize=False, **FEW)
    assert seen == [False] * 6 and torch._C._get_graph_executor_optimize()


def test_notices_about_values_and_graphs():
    assert "nan_output" in codes(benchmark(torch.log, -torch.ones(3), **FEW))
    assert "denormals" in codes(benchmark(lambda x: x * 1e-40, torch.ones(3), **FEW))
    for captured in (
        trace(zoo.Net(), zoo.example(), check_trace=False),
        torch.export.export(zoo.Net(), (zoo.example(),)),
    ):
        assert "training_graph" in codes(benchmark(captured, zoo.example(), **FEW))
    assert "training_graph" not in codes(benchmark(script(zoo.Net()), zoo.example(), **FEW))


@pytest.mark.parametrize(
    "bad",
    [
        {"iterations": 2.5},
        {"threads": 0},
        {"max_time": -1},
        {"dtype": "int8"},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"flush_l2": True, "device": "cpu"},
        {"processes": 3},
    ],
)
def test_bad_settings(bad):
    with pytest.raises(UsageError):
        benchmark(int, **bad)


def test_caches_and_tensor_attributes_leave_the_model_fit_for_training():
    class Caching(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.cache, self.total, self.history = {}, torch.zeros(2), torch.zeros(0)

        def forward(self, x):
            if not hasattr(self, "table"):
                self.register_buffer("table", torch.ones(2))
            self.total += x
            self.history = torch.cat([self.history, x])
            return super().forward(x) * self.table * self.cache.setdefault(2, (torch.ones(2),))[0]

    model = Caching()
    benchmark(model, torch.ones(2), **FEW)
    assert (model.total.tolist(), len(model.history)) == ([0, 0], 0)
    assert list(model.state_dict()) == ["weight", "bias"]
    model(torch.ones(2)).sum().backward()


def test_an_object_among_the_inputs_is_renewed():
    cache, seen = types.SimpleNamespace(keys=[]), []
    benchmark(lambda c: (seen.append(len(c.keys)), c.keys.append(1)), cache, **FEW)
    assert seen == [0] * 6 and cache.keys == []


def test_a_partial_is_still_its_module():
    norm = nn.BatchNorm1d(8)
    benchmark(functools.partial(norm, zoo.example()), **FEW)
    assert norm.training and norm.num_batches_tracked == 0


def test_settings_that_need_a_copy_leave_the_original_unused():
    scripted, x = script(zoo.Repeater()), torch.ones(2, 2)
    benchmark(scripted, x, optimize=False, **FEW)
    for _ in range(3):
        scripted(x)
    assert len(torch._C._last_executed_optimized_graph().findAllNodes("aten::mm")) == 1
    weighted = nn.utils.weight_norm(nn.Linear(8, 4))
    assert benchmark(weighted, zoo.example(), dtype="float64", **FEW).summary.n == 4


def test_a_call_that_does_none_of_its_work_is_refused():
    async def later():
        pass

    for unfinished in (later, lambda: (n for n in range(9))):
        with pytest.raises(UsageError, match="none of its work"):
            benchmark(unfinished)


def test_outputs_are_matched_by_name():
    result = compare(
        lambda x: {"a": x, "b": 2 * x},
        lambda x: types.SimpleNamespace(b=2 * x, a=x),
        lambda x: {"b": x, "a": 2 * x},
        inputs=torch.ones(2),
        **FEW,
    )
    assert [each.output_difference["max_abs"] for each in result.comparisons] == [0, 1]


def test_inputs_that_an_export_rejects(model_file):
    for inputs in (torch.ones(3, 8), (zoo.example(),) * 2):
        with pytest.raises(UsageError, match="was given"):
            benchmark(model_file("export.pt2"), inputs)


def test_too_few_calls_for_the_shapes():
    assert "shapes_missed" in codes(benchmark(torch.neg, "1x1..8", **FEW))


def test_a_gate_from_python():
    quick, slow = zoo.napping(1), zoo.napping(100)
    result = compare(quick, slow, iterations=12, warmup=0, fail_if_slower=0.05)
    assert result.comparisons[0].gate == "failed"
    with pytest.raises(UsageError, match=r"0\.05 is 5%"):
        compare(quick, slow, fail_if_slower=5)
