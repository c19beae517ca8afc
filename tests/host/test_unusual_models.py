"""Models that need autograd, take structured values, or have no plain forward."""

import collections
import dataclasses

import pytest
import torch
from simulation import codes
from torch import nn

import torchbench_native as tb

script = torch.jit._script.script


class Forces(nn.Linear):
    def forward(self, x):
        x = x.requires_grad_()
        return torch.autograd.grad(super().forward(x).square().sum(), x)[0]


class ForcesByItself(Forces):
    @torch.enable_grad()
    def forward(self, x):
        return super().forward(x)


class Versions(nn.Linear):
    def forward(self, x):
        return (y := super().forward(x)) * (1 + y._version)


class Learns(nn.Linear):
    def forward(self, x):
        super().forward(x).sum().backward()
        return self.weight.grad


class Jacobian(nn.Linear):
    def forward(self, x):
        return torch.autograd.functional.vjp(super().forward, x, torch.ones(2, 3))[1]


class Hooked(nn.Linear):
    def forward(self, x):
        (y := super().forward(x)).register_hook(print)
        return y


@pytest.mark.parametrize(
    ("kind", "mode", "products"),
    [
        (Jacobian, "no_grad", 2),
        (Hooked, "enable_grad", 1),
        (Forces, "enable_grad", 2),
        (ForcesByItself, "no_grad", 2),
        (Versions, "no_grad", 1),
        (Learns, "enable_grad", 2),
    ],
)
def test_a_model_runs_in_the_autograd_mode_that_it_needs(kind, mode, products, tmp_path):
    model, x = kind(5, 3), torch.randn(2, 5)
    counted, pair = tb.count(model, x), tb.compare(model, model, inputs=x, iterations=6)
    for result in (counted, pair, tb.benchmark(model, x, 3), tb.profile(model, x, 3)):
        assert "autograd_mode" in codes(result)
        assert result.benchmarks[0].settings["autograd"] == mode
    assert "autograd_mode" in codes(tb.trace(model, x, tmp_path))
    assert counted.counts.macs == products * 30
    assert model.weight.grad is None and not x.requires_grad


def test_functional_gradients_are_not_silently_zero():
    seen = []
    tb.benchmark(lambda x: seen.append(torch.func.grad(torch.sum)(x)), torch.ones(2), 1)
    assert seen[-1].tolist() == [1, 1]


Pair = collections.namedtuple("Pair", "left right")


def test_a_lone_named_tuple_is_one_argument_unless_it_names_several():
    pair = Pair(torch.ones(2, 3), torch.ones(3, 4))
    for function in (lambda both: both.left @ both.right, lambda a, b: a @ b):
        assert tb.count(function, pair).counts.macs == 24


def test_a_packed_sequence():
    packed = nn.utils.rnn.pack_sequence([torch.randn(4, 3), torch.randn(1, 3)])
    model = nn.GRU(3, 2)
    assert tb.count(model, packed).counts.macs == 5 * 3 * (3 + 2) * 2
    result = tb.compare(model, tb.Variant(model, dtype="float64"), inputs=packed, iterations=6)
    assert result.comparisons[0].output_difference["max_abs"] < 1e-6


def test_jagged_inputs_and_outputs():
    rows = torch.nested.nested_tensor([torch.randn(n, 3) for n in (1, 4)], layout=torch.jagged)
    models = nn.Linear(3, 2), nn.Linear(3, 2)
    assert (
        tb.count(models[0], rows).counts.macs == 5 * 6 and tb.profile(models[0], rows, 2).layers()
    )
    assert "outputs_differ" in codes(tb.compare(*models, inputs=rows, iterations=6))


def test_dataclasses_in_and_out():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Batch:
        x: torch.Tensor

    layer, batch = nn.Linear(3, 2), Batch(torch.ones(1, 3))
    pair = (lambda given: Batch(layer(given.x))), (lambda given: Batch(layer(given.x) + 1))
    result = tb.compare(*pair, inputs=batch, iterations=6)
    assert result.comparisons[0].output_difference["max_abs"] == pytest.approx(1)


def test_a_cache_that_a_call_fills_is_renewed():
    import tiny_models

    model, ids, lengths = tiny_models.FAMILIES["gpt2"](), torch.ones(1, 5, dtype=torch.long), set()
    cache = model(ids).past_key_values  # with gradients, so that deepcopy refuses it
    model.register_forward_hook(lambda *call: lengths.add(call[2].past_key_values.get_seq_length()))
    for settings in ({}, {"dtype": "float64"}):
        tb.benchmark(model, ids[:, :1], 4, kwargs={"past_key_values": cache}, **settings)
    assert lengths == {6} and cache.get_seq_length() == 5


class Gain:
    def __init__(self, value: float):
        self.value = value


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up, self.gain = nn.Linear(6, 2), nn.Linear(2, 7), Gain(3.0)

    @torch.jit.export
    def encode(self, x):
        return self.down(x) * self.gain.value

    @torch.jit.export
    def decode(self, x):
        return self.up(x)


@pytest.mark.parametrize("form", ["eager", "scripted"])
def test_a_method_in_place_of_forward(form, tmp_path, cli):
    model = Codec()
    if form == "scripted":
        script(model).save(model := tmp_path / "codec.pt")
        assert cli("load", model, "--iter", "1").status == 0
    for method in (None, "encrypt"):
        with pytest.raises(tb.UsageError, match=r"method: (encode, decode|decode, encode)"):
            tb.benchmark(model, "1x6", 1, method=method)
    rows = {row.path: row.macs for row in tb.count(model, "1x6", method="encode").layers()}
    assert rows == {"": 12, "down": 12, "up": 0}
    timed = {
        row.path: row.total_ns for row in tb.profile(model, "1x2", 3, method="decode").layers()
    }
    assert timed["up"] > 0 and not timed["down"]
    settings = tb.benchmark(model, "1x6", 2, method="encode").benchmarks[0].settings
    assert settings["called_from"] == ("Python" if form == "eager" else "C++")


def test_another_method_of_a_lite_file(tmp_path):
    class Both(nn.Linear):
        @torch.jit.export
        def twice(self, x):
            return self.forward(self.forward(x))

    script(Both(3, 3))._save_for_lite_interpreter(path := str(tmp_path / "both.ptl"))
    assert [tb.count(path, "1x3", method=each).counts.macs for each in (None, "twice")] == [9, 18]
    assert tb.profile(path, "1x3", 2, method="twice").counts.macs == 18
