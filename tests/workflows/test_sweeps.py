"""Lists of sizes, inputs and settings. Each function sleeps for a known time per element."""

import time

import pytest
import torch

from torchbench_native import Sweep, UsageError, benchmark, compare, profile, read
from torchbench_native.syntax.quantities import integers
from torchbench_native.syntax.sweeps import of_inputs

FUNCTIONS = """
import time
def slow(x):
    time.sleep(x.size(1) * 4e-3)
    return x
def fast(x):
    time.sleep(x.size(1) * 1e-3)
    return x
"""


def slow(x):
    time.sleep(x.numel() * 2e-3)
    return x


@pytest.mark.parametrize(
    ("text", "numbers"), [("64..300/x2", [64, 128, 256]), ("1,8..24/8", [1, 8, 16, 24])]
)
def test_ranges_of_numbers(text, numbers):
    assert integers(text) == numbers


def test_lists_in_inputs_advance_together():
    found = of_inputs(["1x{2,4}x3", "mask=1x2..4/x2:bool", "{a: 1x4, b: 2}"])
    assert found.values[4] == ["1x4x3", "mask=1x4:bool", "{a: 1x4, b: 2}"]
    assert of_inputs(["1x2..8/2", "[1x4, 1x8]"]) is None
    with pytest.raises(UsageError, match="lengths differ"):
        of_inputs(["1x{2,4}", "1x{2,4,8}"])


def test_a_comparison_has_a_row_for_each_size_and_a_curve(cli, tmp_path):
    (path := tmp_path / "f.py").write_text(FUNCTIONS)
    flags = "--input=1x4..8/x2", "--iter=6", "-o", tmp_path / "r.json", "-o", tmp_path / "r.html"
    lines = cli("compare", f"{path}:slow", f"{path}:fast", *flags).out.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["size", "4", "8"]
    assert "Time against size" in (tmp_path / "r.html").read_text()
    table = read(tmp_path / "r.json").to_pandas("sweep")
    assert [*table["size"]] == [4, 4, 8, 8]
    assert [*table["median_ns"]] == pytest.approx([16e6, 4e6, 32e6, 8e6], rel=0.2, abs=4e6)


def test_lists_of_settings_in_a_command(cli):
    flags = "--dtype", "float32,float64", "--optimize", "true,false", "--iter=2", "--format=json"
    found = cli("run", "--demo", *flags).json["benchmarks"]
    assert {(each["settings"]["dtype"], each["settings"]["optimize"]) for each in found} == {
        (dtype, optimize) for dtype in ("float32", "float64") for optimize in (True, False)
    }


def test_inputs_and_settings_from_python_give_a_plot():
    inputs = Sweep({size: torch.ones(size) for size in (2, 8)})
    result = benchmark(slow, inputs, 3, dtype=[torch.float32, "float64"])
    lines = result.plot().get_lines()
    assert [line.get_label().strip() for line in lines] == [
        "slow, dtype float32",
        "slow, dtype float64",
    ]
    assert [*lines[0].get_xdata()] == [2, 8]
    assert [*lines[0].get_ydata()] == pytest.approx([4, 16], abs=4)


def test_a_comparison_from_python():
    result = compare(slow, torch.relu, inputs="{1,2}x2", iterations=6)
    assert [*result.to_pandas("sweep").dropna(subset="ratio")["size"]] == [1, 2]


@pytest.mark.parametrize("text", ["The sky is blue, isn't it?", "hello", "2 cats sat on a mat"])
def test_a_sentence_is_text(text):
    seen = set()
    benchmark(lambda given: seen.add(given), text, 1)
    assert seen == {text}


def test_a_mistyped_shape_is_still_an_error():
    with pytest.raises(UsageError, match="cannot be read"):
        benchmark(torch.relu, "1x3x22a", 1)


def test_profile_takes_the_flags_that_choose_rows():
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(5)))
    assert len(profile(model, "1x4", 3, top=2).benchmarks[0].layers) == 2
