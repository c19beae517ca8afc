"""Inputs that fit what an ONNX or OpenVINO file declares, and where its nodes and state are."""

import numpy
import onnx
import pytest
from onnx import helper
from PIL import Image

from torchbench_native import UsageError, benchmark
from torchbench_native.models.inputs import signatures
from torchbench_native.models.inputs.free_sizes import Declared, Sizes
from torchbench_native.runtimes import onnx_runtime, openvino

QUICK = {"iterations": 2, "warmup": 1}
PAST = ("batch_size", 2, "past_sequence_length", 8)


def saved(path, nodes, inputs):
    output = helper.make_empty_tensor_value_info("y")
    versions = {"opset_imports": [helper.make_opsetid("", 18)], "ir_version": 10}
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", inputs, [output]), **versions), path)
    return path


def identity(path, name, dims, dtype=onnx.TensorProto.FLOAT):
    node = helper.make_node("Identity", [name], ["y"])
    return saved(path, [node], [helper.make_tensor_value_info(name, dtype, dims)])


def settings_of(*args, **kwargs):
    return benchmark(*args, **kwargs, **QUICK).benchmarks[0].settings


@pytest.mark.parametrize(
    ("dims", "shapes"),
    [
        ({"x": ("N", None, None, 3)}, [(4, 224, 224, 3)]),
        ({"x": (None, None, None, None)}, [(4, 3, 224, 224)]),
        ({"x": ("b", "t", 3, "h", "w")}, [(4, 16, 3, 224, 224)]),
        ({"x": ("seq_len", "batch", 8), "h0": (1, "batch", 8)}, [(128, 4, 8), (1, 4, 8)]),
        ({"input_values": ("batch_size", "sequence_length")}, [(4, 80_000)]),
        ({"a": ("s0", "s1"), "b": ("s0", "2*s1 + 1")}, [(4, 128), (4, 257)]),
        (
            {
                "input_ids": ("batch_size", "sequence_length"),
                "attention_mask": ("batch_size", "past_sequence_length + sequence_length"),
                "past_key_values.0.key": PAST,
            },
            [(4, 128), (4, 128), (4, 2, 0, 8)],
        ),
        (
            {
                "input_ids": ("batch_size", 1),
                "attention_mask": ("batch_size", "total_sequence_length"),
                "past_key_values.0.key": PAST,
            },
            [(4, 1), (4, 129), (4, 2, 128, 8)],
        ),
    ],
)
def test_free_sizes_fit_together(dims, shapes):
    signature = [Declared(name, own, "float32") for name, own in dims.items()]
    assert [*Sizes(signature, 4, None, {}, {}).shapes(signature).values()] == shapes


def test_inputs_that_steer_the_work_get_neutral_values():
    signature = [
        Declared("input", ("batch", "phonemes"), "int64"),
        Declared("input_lengths", ("batch",), "int64"),
        Declared("speed", (1,), "float32"),
        Declared("use_cache_branch", (1,), "bool"),
    ]
    made = signatures.inputs_for(signature, "it", None, 50, {}, {}).kwargs
    assert [each.bounds for each in made.values()] == [None, (50, 50), (1, 1), (0, 0)]


def test_the_batch_may_be_the_second_axis(tmp_path):
    found = settings_of(identity(tmp_path / "m.onnx", "x", ["time", "batch", 2]), batch_size=3)
    assert (found["inputs"], found["batch_size"]) == ("x=128x3x2:float32", 3)


@pytest.mark.parametrize("name", ["past.0.key", "input:0", "onnx::Gemm_0", "0"])
def test_any_input_can_be_named(tmp_path, name):
    path = identity(tmp_path / "m.onnx", name, [1, 2])
    assert settings_of(path, f"{name}=1x2")["inputs"] == f"{name}=1x2:float32"


def test_a_sequence_input_takes_a_list(tmp_path):
    rows = helper.make_tensor_sequence_value_info("rows", onnx.TensorProto.FLOAT, [1, 4])
    node = helper.make_node("ConcatFromSequence", ["rows"], ["y"], axis=0)
    path = saved(tmp_path / "m.onnx", [node], [rows])
    assert settings_of(path, "[1x4, 1x4, 1x4]")["inputs"].count("1x4") == 3
    with pytest.raises(UsageError, match=r"takes rows=\[float32 tensors\]"):
        settings_of(path, "1x4")
    with pytest.raises(UsageError, match="No values can be made"):
        settings_of(path)


def test_images_get_the_files_size_layout_and_dtype(tmp_path):
    Image.new("RGB", (50, 70)).save(tmp_path / "a.png")
    path = identity(tmp_path / "m.onnx", "x", ["n", 8, 6, 1], onnx.TensorProto.UINT8)
    assert settings_of(path, data=tmp_path)["inputs"] == "x=1x8x6x1:uint8"


def test_a_provider_that_runs_no_node_is_refused(model_file):
    from torchbench_native.runtimes.recognition import model_file as recognised

    # Every build has Azure's, which has no kernels.
    how = onnx_runtime._session_options(), "AzureExecutionProvider"
    session = onnx_runtime._session(recognised(model_file("net.onnx")), *how)
    with pytest.raises(UsageError, match="runs no node of net"):
        onnx_runtime._placement_notices(session, "net")


def test_a_stateful_model_is_reset_before_each_call(tmp_path):
    """Its state grows with each call and must fit one value, so a second call would fail."""
    library = openvino._library()
    from openvino import opset13 as op
    from openvino.op.util import Variable, VariableInfo

    info = VariableInfo()
    info.data_shape, info.data_type = library.PartialShape([-1]), library.Type.f32
    info.variable_id = "seen"
    seen, new = Variable(info), op.parameter([1], numpy.float32, name="x")
    grown = op.concat([op.read_value(op.constant(numpy.zeros(0, "float32")), seen), new], 0)
    model = library.Model(
        [op.result(op.reshape(grown, [1], False))], [op.assign(grown, seen)], [new]
    )
    library.save_model(model, tmp_path / "m.xml")
    request = library.Core().compile_model(model, "CPU").create_infer_request()
    with pytest.raises(RuntimeError):
        [request.infer([numpy.ones(1, "float32")]) for _ in range(2)]
    assert benchmark(tmp_path / "m.xml", iterations=30, warmup=5).summary.n == 30
