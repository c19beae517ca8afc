import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from layered import FORMS, Calls, Tangle, by_path, ones
from simulation import codes
from torch import nn
from torch.ao import quantization
from torch.jit._freeze import freeze
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from torchbench_native import UsageError, count, register_formula

DATA = Path(__file__).parents[2] / "data"
REFERENCES = json.loads((DATA / "reference-counts.json").read_text())["models"]
CLOSED_FORMS = [row for row in REFERENCES if row["checked_against"] == "closed form"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("row", CLOSED_FORMS, ids=lambda row: row["model"].partition("(")[0])
def test_reference_counts(row, mode):
    if row["input"].startswith("three of "):
        model, inputs = F.scaled_dot_product_attention, (ones(1, 12, 64, 64),) * 3
    else:
        model, inputs = eval(row["model"], vars(nn).copy()), row["input"]
    with mode():
        counts = count(model, inputs).counts
    for field in {"parameters", "macs", "activations"} & row.keys():
        assert getattr(counts, field) == row[field]
    assert (counts.flops, counts.uncounted, counts.data_dependent) == (2 * row["macs"], [], [])


def by_torch(model, *inputs, backward=False):
    """torch's own counter is right where nothing is fused, so fusing is switched off."""
    with (
        torch.backends.mkldnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        output = model.train()(*inputs)
        if backward:
            (output[0] if isinstance(output, tuple) else output).sum().backward()
    return counter.get_total_flops() // 2


def packed(x):
    return nn.utils.rnn.pack_padded_sequence(x, [5, 3])


X, Y = ones(2, 5, 8), ones(2, 7, 8)
LAYERS = {
    "grouped": (nn.Conv2d(4, 6, 3, stride=2, groups=2), ones(2, 4, 9, 9)),
    "unbatched same": (nn.Conv1d(3, 4, 4, padding="same", dilation=2), ones(3, 11)),
    "3-D": (nn.Conv3d(2, 3, (1, 2, 3)), ones(1, 2, 4, 5, 6)),
    "transposed grouped": (nn.ConvTranspose3d(4, 6, 2, 2, groups=2), ones(1, 4, 2, 3, 4)),
    "einsum": (Calls(lambda a, b: torch.einsum("bik,bjk->bij", a, b)), X, Y),
    "broadcast": (Calls(torch.matmul), ones(3, 1, 2, 4), ones(5, 4, 6)),
    "baddbmm": (Calls(torch.baddbmm), ones(1), X, ones(2, 8, 3)),
    "tensordot": (Calls(lambda a, b: torch.tensordot(a, b, ([0, 2], [0, 2]))), X, Y),
    "self-attention": (nn.MultiheadAttention(8, 2, batch_first=True), X, X, X),
    "cross-attention": (nn.MultiheadAttention(8, 2, batch_first=True), X, Y, Y),
    "transformer": (nn.Transformer(8, 2, 2, 1, 12, 0.0, batch_first=True), X, Y),
    "rnn": (nn.RNN(8, 3, 2, nonlinearity="relu"), X),
    "gru": (nn.GRU(8, 3, 2, bidirectional=True), X),
    "lstm projected": (nn.LSTM(8, 6, 2, proj_size=3), X),
    "lstm packed": (nn.LSTM(8, 6), packed(ones(5, 2, 8))),
    "cell": (nn.LSTMCell(8, 3), ones(2, 8)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_agree_with_torchs_counter(name):
    model, *inputs = LAYERS[name]
    counts = count(model, tuple(inputs)).counts
    assert (counts.macs, counts.uncounted) == (by_torch(model, *inputs), [])
    assert counts.macs > 0


@pytest.mark.parametrize("name", ["3-D", "self-attention", "transformer", "gru"])
def test_the_backward_pass_agrees_with_torchs_counter(name):
    model, *inputs = LAYERS[name]
    counts = count(model, tuple(inputs), train=True).counts
    assert (counts.macs, counts.uncounted) == (by_torch(model, *inputs, backward=True), [])


def test_backward_work_is_billed_to_its_module():
    model = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 7))
    rows = by_path(count(model, ones(2, 3), train=True))
    # The first layer's input needs no gradient.
    assert (rows["0"].macs, rows["2"].macs, rows["2"].calls) == (2 * 30, 3 * 70, 1)
    assert model[0].weight.grad is None


def test_padding_that_the_fast_path_skips_is_not_counted():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    model = nn.TransformerEncoder(layer, 1)
    result = count(model, X, kwargs={"src_key_padding_mask": padding})
    assert result.counts.macs == sum(n * (4 * 64 + 2 * 8 * 16) + 2 * n * n * 8 for n in (5, 3))
    assert result.counts.data_dependent and not result.counts.uncounted


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    model = Tangle().eval()
    result = count(FORMS[form](model, ones(3, 4)), ones(3, 4))
    rows, product = by_path(result), 3 * 4 * 4
    assert list(rows) == [name for name, _ in model.named_modules()]
    assert result.counts.parameters == 4 * 20 + 6
    assert [rows[path].macs / product for path in ("", "down", "up.0", "head")] == [10, 4, 4, 2]
    calls = [rows[path].calls for path in ("down.1.linear", "up.0", "up.0.linear", "head")]
    assert calls == [2, 2, 4, 2]
    assert (rows["up.0.act"].type, rows["up.0"].output_shapes) == ("ReLU", [[3, 4]])
    assert by_path(result, "operator")["aten::linear"].macs == 10 * product
    assert by_path(result, "type")["Linear"].macs == 10 * product
    assert codes(result) == set()


@pytest.mark.parametrize("name", ["traced.pt", "lite.ptl", "flat.ff", "export.pt2"])
def test_files(model_file, name):
    result = count(model_file(name), "2x8")
    counts = result.counts
    assert (counts.macs, counts.activations) == (2 * (8 * 16 + 16 * 4), 2 * (16 + 4))
    assert (counts.parameters, counts.parameter_bytes) == (144 + 32 + 68, 4 * 244)
    assert (counts.buffers, counts.buffer_bytes) == (33, 4 * 32 + 8)
    assert by_path(result)["last"].macs == 2 * 16 * 4


def test_a_flatbuffer_saved_for_mobile(tmp_path):
    traced = FORMS["traced"](nn.Sequential(nn.Linear(3, 5)), ones(2, 3))
    traced._save_for_lite_interpreter(str(tmp_path / "m.ff"), _use_flatbuffer=True)
    result = count(tmp_path / "m.ff", "2x3")
    assert (result.counts.macs, result.counts.parameters) == (30, 20)


def test_a_frozen_models_constants_are_its_parameters():
    frozen = freeze(FORMS["scripted"](nn.Sequential(nn.Linear(3, 5)).eval()))
    result = count(frozen, ones(2, 3))
    counts = result.counts
    assert (counts.parameters, counts.trainable_parameters, counts.macs) == (20, 0, 30)
    assert "freezing" in result.notices[0].message


def test_tied_weights_count_once_and_frozen_ones_apart():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10))
    model[1].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    for form in ("eager", "traced", "exported"):
        ids = torch.zeros(3, dtype=torch.long)
        counts = count(FORMS[form](model, ids), ids).counts
        assert (counts.parameters, counts.trainable_parameters) == (50, 40)


@pytest.mark.parametrize("form", ["eager", "traced"])
def test_quantised_layers_count_like_their_originals(form):
    model = nn.Sequential(
        quantization.QuantStub(),
        nn.Conv2d(4, 6, 3, groups=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(54, 5),
        quantization.DeQuantStub(),
    ).eval()
    x = torch.rand(2, 4, 5, 5)
    model.qconfig = quantization.default_qconfig
    prepared = quantization.prepare(model)
    prepared(x)
    counts = count(FORMS[form](quantization.convert(prepared), x), x).counts
    assert (counts.macs, counts.uncounted) == (by_torch(model, x), [])
    assert (counts.parameters, counts.parameter_bytes) == (108 + 270 + 11, 108 + 270 + 4 * 11)


@pytest.mark.parametrize(
    "layer", [nn.Linear(8, 3), nn.LSTM(8, 3, 2), nn.GRU(8, 3), nn.GRUCell(8, 3)]
)
def test_dynamically_quantised_layers(layer):
    model, x = nn.Sequential(layer), X[0] if isinstance(layer, nn.GRUCell) else X
    counts = count(quantization.quantize_dynamic(model), x).counts
    assert (counts.macs, counts.uncounted) == (by_torch(model, x), [])
    assert counts.parameters == sum(each.numel() for each in model.parameters())


def test_an_operator_without_a_formula_is_listed_until_it_has_one():
    @torch.library.custom_op("layered::mix", mutates_args=())
    def mix(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    model = nn.Sequential(Calls(mix), Calls(lambda x: torch.matrix_exp(x.softmax(0))))
    result = count(model, ones(4, 4))
    assert result.counts.uncounted == ["layered::mix", "aten::linalg_matrix_exp"]
    assert by_path(result)["0"].uncounted and "uncounted" in codes(result)
    register_formula(torch.ops.layered.mix.default, lambda arguments, _: 1 / 0)
    with pytest.raises(UsageError, match="formula for layered::mix failed: ZeroDivision"):
        count(model, ones(4, 4))
    register_formula("layered::mix", lambda arguments, _: arguments[0].size(0) ** 3)
    counts = count(model, ones(4, 4)).counts
    assert (counts.macs, counts.activations, counts.uncounted) == (
        64,
        16,
        ["aten::linalg_matrix_exp"],
    )


def test_a_sparse_product_is_not_counted_as_dense():
    counts = count(torch.mm, (torch.eye(4).to_sparse(), ones(4, 4))).counts
    assert (counts.macs, counts.uncounted) == (0, ["aten::mm"])


def through_a_view(x):
    scratch = torch.zeros(4)
    scratch[:2] = x[0, :2]
    return scratch.nonzero()


@pytest.mark.parametrize(
    ("function", "depends"),
    [
        (lambda x: x[x > 0], True),
        (lambda x: x if x.sum() > 0 else x @ x, True),
        (lambda x: x.tolist(), True),
        (lambda x: torch.where(x > 0), True),
        (through_a_view, True),
        (lambda x: x[torch.arange(4) > 1], False),
        (lambda x: x[x.argmax(0)], False),
        (lambda x: x * torch.ones_like(x).sum().item(), False),
    ],
)
def test_it_says_when_the_count_depends_on_the_data(function, depends):
    assert ("data_dependent" in codes(count(Calls(function), ones(4, 4)))) == depends


def test_values_waiting_on_the_interpreters_stack_are_not_arguments():
    inputs = ones(1), ones(2, 3), ones(3, 5)
    model = FORMS["traced"](Calls(lambda a, b, c: a.sin() + b @ c), *inputs)
    assert count(model, inputs).counts.macs == 30


def test_a_traced_shape_is_not_data():
    model = FORMS["traced"](Calls(lambda x: x.view(x.size(0) * 2, -1)), ones(4, 4))
    assert count(model, ones(4, 4)).counts.data_dependent == []


def test_a_model_too_large_for_memory_counts_on_the_meta_device():
    wide = {"in_features": 10**6, "out_features": 10**6}
    counts = count("torch.nn:Linear", "2x1000000", arguments=wide, device="meta").counts
    assert (counts.macs, counts.parameter_bytes) == (2 * 10**12, 4 * (10**12 + 10**6))
    with pytest.raises(UsageError, match="cannot run on the meta device"):
        count(Calls(lambda x: x.sum().item()), torch.ones(1, device="meta"))


def test_counting_leaves_the_model_as_it_was():
    model = nn.Sequential(nn.Embedding(4, 3, max_norm=0.1), nn.BatchNorm1d(3), nn.LazyLinear(2))
    assert count(model, torch.arange(4)).counts.parameters == 12 + 6 + 8
    model = model[:2]
    before = {name: value.clone() for name, value in model.state_dict().items()}
    count(model, torch.arange(4), train=True)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_closures_parameters_are_those_that_it_used():
    layer = nn.Linear(3, 5)
    assert count(lambda x: layer(x), ones(3)).counts.parameters == 20


def test_vmap_counts_the_whole_batch():
    layer = nn.Linear(16, 16)
    counts = count(torch.vmap(layer), ones(4, 16)).counts
    assert (counts.macs, counts.uncounted) == (4 * 16 * 16, [])


def test_checkpointing_counts_what_is_computed_again():
    inner = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    model = Calls(lambda x: checkpoint(inner, x, use_reentrant=False))
    model.inner = inner
    # Forward 2, backward 3, and the first layer again: recomputing stops at the second's input.
    assert count(model, ones(1, 4), train=True).counts.macs == (2 + 3 + 1) * 16


@pytest.mark.parametrize(
    ("function", "macs"),
    [
        (lambda x: torch.linalg.vecdot(x, x), 12),
        (lambda x: torch.einsum("ik,kj->ij", x[:, :1], x[:1]), 12),
        (lambda x: torch.einsum("ij,ij->ij", x, x), 0),
        (lambda x: x.abs_().copysign_(x).log_normal_(), 0),
    ],
)
def test_products_in_disguise_count_and_elementwise_work_is_free(function, macs):
    counts = count(function, ones(3, 4)).counts
    assert (counts.macs, counts.uncounted) == (macs, [])


@pytest.mark.parametrize("name", ["torch.matmul", "aten::nosuch", "matmul"])
def test_a_formula_for_no_operator_is_refused(name):
    with pytest.raises(UsageError, match="operator"):
        register_formula(name, len)


def test_a_scripted_child_that_python_calls_gets_its_work():
    inner = FORMS["scripted"](nn.Sequential(nn.Linear(4, 4)))
    model = Calls(lambda x: getattr(inner, "0")(x))
    model.inner = inner
    assert by_path(count(model, ones(4)))["inner.0"].macs == 16
