import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from torchbench_native import UsageError
from torchbench_native.models.inputs.input_values import make_arguments
from torchbench_native.syntax.inputs import parse_inputs


def turns(*texts, seed=0, parameters=(), needs_tensor=True):
    return make_arguments(parse_inputs([str(t) for t in texts]), seed, parameters, needs_tensor)


def value(text, **options):
    return turns(text, **options)[0].args[0]


@pytest.mark.parametrize(
    "text",
    [
        *("1x3x4x5", "1,3,4,5", "(1, 3, 4, 5)", "[1,3,4,5]", "1 3 4 5", " 1 X 3 X 4 X 5 "),
        *("1\u00d73\u00d74\u00d75", "1*3*4*5", "torch.Size([1, 3, 4, 5])", "1, 3, 4, 5,"),
        *("1x3x4x5:float", "(1,3,4,5):torch.float32", "1,3,4,5:FP32"),
    ],
)
def test_shapes_as_people_type_them(text):
    assert str(turns(text)[0]) == "1x3x4x5:float32"


@pytest.mark.parametrize(
    ("texts", "made"),
    [
        (["[1x2, (3,4):half]"], "[1x2:float32, 3x4:float16]"),
        (["{a: 1x2:long, 'b c': [2x2, 0.5]}"], "{a: 1x2:int64, b c: [2x2:float32, 0.5]}"),
        (["(1x2, none)", "mask = 2,:bool"], "(1x2:float32, None), mask=2:bool"),
        (
            ["1x2", "3", "-3", "1e-3", "True", "str:hi", "'1x2'"],
            "1x2:float32, 3, -3, 0.001, True, 'hi', '1x2'",
        ),
        (["16"], "16:float32"),
        (["()", "[int:1, float:2]"], "():float32, [1, 2.0]"),
    ],
)
def test_nesting_keywords_and_scalars(texts, made):
    assert str(turns(*texts)[0]) == made


def test_a_plain_function_takes_a_bare_integer_as_it_is():
    assert value("16", needs_tensor=False) == 16


def test_values_are_seeded_and_within_their_range():
    assert torch.equal(value("4x4"), value("4x4"))
    assert not torch.equal(value("4x4"), value("4x4", seed=1))
    assert set(value("1x500:int64:3..6").flatten().tolist()) == {3, 4, 5, 6}
    assert value("2x2:ones").tolist() == [[1, 1], [1, 1]]
    assert value("2x3x4x5:channels_last").stride() == (60, 1, 15, 3)


def test_ranges_advance_together():
    made = turns("1x8..32/8:int64", "mask=1x8..32/8")
    assert [(t.args[0].shape[1], t.kwargs["mask"].shape[1]) for t in made] == [
        (n, n) for n in (8, 16, 24, 32)
    ]
    assert [len(t.args[0]) for t in turns("10..160")] == list(range(10, 161, 10))


def test_array_files(tmp_path):
    array = np.arange(6, dtype=">f4").reshape(2, 3)
    np.save(tmp_path / "a (1), b=c.npy", np.asfortranarray(array))
    np.savez(tmp_path / "named.npz", x=array, y=array)
    np.savez(tmp_path / "plain.npz", array, array)
    torch.save((torch.ones(1), 2), tmp_path / "call.pt")
    loaded = value(tmp_path / "a (1), b=c.npy")
    assert loaded.tolist() == array.tolist() and loaded.is_contiguous()
    assert str(turns(tmp_path / "named.npz", parameters="xyz")[0]) == "x=2x3:float32, y=2x3:float32"
    assert str(turns(tmp_path / "named.npz", parameters=["data"])[0]).startswith("{x: ")
    assert str(turns(f"{tmp_path}/plain.npz:half")[0]) == "2x3:float16, 2x3:float16"
    assert str(turns(tmp_path / "call.pt")[0]) == "1:float32, 2"


def test_images(tmp_path):
    Image.new("RGBA", (5, 4), (255, 0, 51, 255)).save(tmp_path / "a.png")
    pixels = value(tmp_path / "a.png")
    assert pixels.shape == (1, 3, 4, 5) and pixels.is_contiguous()
    assert pixels[0, :, 0, 0].tolist() == pytest.approx([1, 0, 0.2])
    assert str(turns(f"{tmp_path}/a.png:8x6")[0]) == "1x3x8x6:float32"
    assert str(turns(f"{tmp_path}/a.png:2x1x8x6:uint8")[0]) == "2x1x8x6:uint8"
    assert str(turns(f"{tmp_path}/a.png:1x8x6")[0]) == "1x8x6:float32"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1x3x", "not a shape"),
        ("1x-3", "not a shape"),
        ("Nx3x224", "not a shape"),
        ("1x3:floot", "not a dtype"),
        ("[1x3", "missing"),
        ("1x9..3", "empty"),
        ("1x1..9999/1", "more than 256"),
        ("1x3:uint8:0..999", "do not fit"),
        ("gone.npy", "does not exist"),
        ("", "missing"),
        ("[" * 99, "nested"),
        ("100000x100000x100000", "of memory is available"),
    ],
)
def test_bad_inputs(text, cause):
    with pytest.raises(UsageError, match=cause):
        turns(text)


@given(st.lists(st.sampled_from([*"[](){},:x=./'-3 ", "..", "int", "a", "\u00b2"]), max_size=12))
def test_any_text_gives_values_or_a_usage_error(parts):
    with contextlib.suppress(UsageError):
        made = parse_inputs(["".join(parts)])
        assert len(made.args) + len(made.kwargs) == 1
