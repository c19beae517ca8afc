"""Lists of sizes, inputs and settings. Each function sleeps for a known time per element."""

import time

import pytest
import torch

from torchbench_native import Sweep, UsageError, Variant, benchmark, compare, profile, read, write
from torchbench_native.syntax.quantities import integers
from torchbench_native.syntax.sweeps import Axis, choices, of_inputs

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


@pytest.mark.parametrize(
    ("inputs", "labels"), [("1x{2,4}", ["2", "4"]), ("{2,1}x{2,4}", ["2x2", "1x4"])]
)
def test_a_run_has_a_row_for_each_size_in_every_output(cli, tmp_path, inputs, labels):
    (path := tmp_path / "f.py").write_text(FUNCTIONS)
    files = [f"-o{tmp_path}/r.{suffix}" for suffix in ("json", "html", "md", "csv", "xlsx")]
    outcome = cli("run", f"{path}:fast", "--input", inputs, "--iter=3", "--threads=1,2", *files)
    assert outcome.status == 0, outcome.err
    rows = [line.split()[:2] for line in outcome.out.splitlines()]
    assert all(any(label in row for row in rows) for label in labels)
    assert len(read(tmp_path / "r.json").to_pandas("sweep")) == 4
    assert "Time against " in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "words",
    [
        ("train", "workloads:small", "--input={2,4}x8"),
        ("generate", "workloads:stream", "--prompt-len=4", "--new-tokens=2,3"),
    ],
)
def test_other_workloads_are_swept(cli, tmp_path, words):
    outcome = cli(*words, "--iter=3", "--warmup=1", f"-o{tmp_path}/r.json", f"-o{tmp_path}/r.html")
    assert outcome.status == 0, outcome.err
    assert len(read(tmp_path / "r.json").to_pandas("sweep")) == 2


def test_none_is_a_value_of_a_list(tmp_path):
    result = benchmark(slow, torch.ones(1), 2, threads=[None, 1], autocast=[None, "bfloat16"])
    write(result, tmp_path / "r.json")
    assert len(read(tmp_path / "r.json").benchmarks) == 4 and "unset" in repr(result)


def test_a_mode_does_not_compile_the_uncompiled_side():
    found = choices([Axis.of("compile", [False, True]), Axis.of("compile_mode", ["a", "b"])])
    assert [tuple(e.settings.values()) for e in found] == [(False, None), (True, "a"), (True, "b")]


@pytest.mark.parametrize(
    ("other", "flags", "verdicts"),
    [("", ["--batch-size=1,2"], 4), ("@dtype=float64", [], 2), ("", [], 2)],
)
def test_no_verdict_of_a_range_is_lost(cli, tmp_path, other, flags, verdicts):
    (path := tmp_path / "f.py").write_text(FUNCTIONS)
    flags = "--input=1x2..4/2", "--iter=24", *flags
    lines = cli("compare", f"{path}:slow", f"{path}:fast{other}", *flags).out.splitlines()
    assert sum("x faster" in line for line in lines) == verdicts


def test_a_sweep_is_refused_where_it_would_mislabel():
    sweep = Sweep({2: torch.ones(2), 4: torch.ones(4)})
    with pytest.raises(UsageError, match="inputs of its own"):
        compare(slow, Variant(slow, torch.ones(1)), inputs=sweep)
    with pytest.raises(UsageError, match="Sweep cannot be used here"):
        profile(slow, sweep)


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


@pytest.mark.parametrize(
    "text",
    [
        "The sky is blue, isn't it?",
        "hello",
        "2 cats sat on a mat",
        "[CLS] hello",
        "10,000 people came",
    ],
)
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
