"""Real models whose time is not what it seems, and the strict gate."""

import concurrent.futures
import functools
import json
import textwrap

import pytest
import torch
from simulation import codes
from torch import nn

import torchbench_native as tb
from torchbench_native.options import StoppingOptions
from torchbench_native.report.checking import failure
from torchbench_native.results.comparison import Comparison
from torchbench_native.spec import make_spec
from torchbench_native.syntax.inputs import parse_inputs
from torchbench_native.workflows.compare import interleaved

QUICK = ("--iter", "12", "--warmup", "1", "--processes", "3")
NETS = """
    import atexit, time, torch

    class Net(torch.nn.Module):
        def __init__(self, ms=2, ms_a_row=0, add=0.0):
            super().__init__()
            self.ms, self.ms_a_row, self.add = ms, ms_a_row, float(add)

        def forward(self, x):
            time.sleep((self.ms + self.ms_a_row * (len(x) - 1)) / 1000)
            return x + self.add

    def own_weights():
        model = torch.nn.Linear(2, 2048)
        model.load_state_dict(torch.load("weights.pt"))
        return model

    def slow_to_exit():
        atexit.register(time.sleep, 0.7)
        return torch.nn.Identity()
"""


@pytest.fixture
def nets(tmp_path, monkeypatch):
    (tmp_path / "nets.py").write_text(textwrap.dedent(NETS))
    monkeypatch.chdir(tmp_path)


def test_a_remembered_answer_gets_a_notice():
    layer, x = nn.Linear(512, 512), torch.randn(64, 512)
    remembered = functools.lru_cache(lambda: layer(x))
    assert "cached_output" in codes(tb.benchmark(remembered, iterations=20))
    assert "cached_output" not in codes(tb.benchmark(layer, x, iterations=20))


@pytest.mark.parametrize("unfinished", [lambda: map(abs, [1]), concurrent.futures.Future])
def test_work_that_is_only_promised_is_refused(unfinished):
    with pytest.raises(tb.UsageError):
        tb.benchmark(lambda: unfinished(), iterations=5)


def test_a_file_that_is_replaced_ends_the_comparison(tmp_path):
    paths = [tmp_path / name for name in ("a.pt", "b.pt")]
    for path in paths:
        torch.jit._script.script(nn.Linear(4, 4)).save(path)

    def replace(_done, _status):
        torch.jit._script.script(nn.Identity()).save(paths[1])

    specs = [make_spec(path, inputs=parse_inputs(["1x4"])) for path in paths]
    with pytest.raises(tb.BenchmarkError, match=r"b\.pt"):
        interleaved.compare(specs, StoppingOptions(12, 1, progress=replace))


def test_a_factorys_own_weights_are_found_for_a_cold_start(nets):
    torch.save(nn.Linear(2, 2048).state_dict(), "weights.pt")
    result = tb.benchmark_load("nets.py:own_weights", 1, cold=True, inputs="1x2")
    assert "weights.pt" in next(e.message for e in result.notices if e.code == "own_files")


def test_a_cold_starts_exit_is_the_interpreters_own(nets):
    result = tb.benchmark_load("nets.py:slow_to_exit", 1, cold=True, inputs="1x2")
    assert result.benchmarks[0].phase("exit").samples[0] > 0.7e9
    assert "nothing_evicted" in codes(result)


def generation_log(path, tokens, ms_a_token):
    with open(path, "w") as log:
        for extra in range(10):
            stamps = dict.fromkeys(("model_load_start_ms", "model_load_end_ms"), 1000)
            stamps |= dict.fromkeys(("prompt_eval_end_ms", "first_token_ms"), 1300 + extra)
            stamps |= {"inference_start_ms": 1000, "prompt_tokens": 8, "generated_tokens": tokens}
            stamps["inference_end_ms"] = 1300 + 2 * extra + tokens * ms_a_token
            stamps["SCALING_FACTOR_UNITS_PER_SECOND"] = 1000
            print("PyTorchObserver", json.dumps(stamps), file=log)
    return path


def test_fewer_tokens_at_a_third_of_the_rate_are_slower(tmp_path):
    logs = generation_log(tmp_path / "a.log", 300, 10), generation_log(tmp_path / "b.log", 50, 30)
    result = tb.compare(*logs)
    (decode,) = (each for each in result.comparisons if each.phase == "decode_ms_per_token")
    assert (decode.ratio, decode.verdict) == (pytest.approx(3, rel=0.01), "slower")
    assert {"token_counts_differ", "not_compared"} <= codes(result)  # the load took 0 ms
    assert all(each.verdict != "faster" for each in result.comparisons)


@pytest.mark.parametrize(
    "sizes", [["--input", "1..2x2"], ["--input", "1x2", "--batch-size", "1,2"]]
)
def test_each_shape_has_its_own_verdict(cli, nets, sizes):
    pair = "nets.py:Net@arg=ms=10", "nets.py:Net@arg=ms=10@arg=ms_a_row=20"
    outcome = cli("compare", *pair, *sizes, *QUICK, "-o", "r.json", "-o", "r.csv", "-o", "r.html")
    ratios = [each.ratio for each in tb.read("r.json").comparisons]
    assert outcome.status == 0 and ratios == pytest.approx([1, 3], rel=0.25)


@pytest.mark.parametrize(
    ("own", "gate", "status"),
    [("ms=2", "90%", 0), ("ms=30", "90%", 1), ("add=1", "90%", 1), ("add=nan", "90%", 1)],
)
def test_strict(cli, nets, own, gate, status):
    pair = "nets.py:Net@arg=ms=6", f"nets.py:Net@arg={own}"
    flags = "--input", "1x2", "--fail-if-slower", gate, "--strict", "--format", "json"
    outcome = cli("compare", *pair, *QUICK, *flags)
    assert outcome.status == status
    assert ("--strict: " in outcome.err) == bool(status) and json.loads(outcome.out)["comparisons"]


def test_a_comment_opens_with_a_failure_that_its_verdict_does_not_show(cli, nets, tmp_path):
    pair = "nets.py:Net@arg=ms=6", "nets.py:Net@arg=add=1"
    comment, page = tmp_path / "r.md", tmp_path / "r.html"
    flags = "--input=1x2", "--fail-if-slower=90%", "--strict", "-o", comment, "-o", page
    assert cli("compare", *pair, *QUICK, *flags).status == 1
    first, second = comment.read_text().splitlines()[:2]
    assert "Not passed" in first and "--strict: The outputs differ" in second
    assert "<title>The gate was not passed." in page.read_text()


def test_undecided_fails_only_when_strict(cli, nets):
    words = "compare", "nets.py:Net", "nets.py:Net", "--input", "1x2", "--iter", "2"
    assert [cli(*words, *strict).status for strict in ([], ["--strict"])] == [0, 4]


@pytest.mark.parametrize(
    ("interval", "status"), [((0.9, 1.005), None), ((0.99, 1.02), 4), ((1.02, 1.1), 1)]
)
def test_check_takes_the_margin_as_its_gate_and_raises_with_the_table(interval, status):
    result = tb.compare(nn.Identity(), nn.Identity(), inputs="1x2", iterations=6)
    names = [each.name for each in result.benchmarks]
    result.comparisons = [Comparison(*names, "forward", 1, interval, "inconclusive")]
    if status is None:
        assert result.check() is None
        return
    with pytest.raises(AssertionError, match="median forward") as raised:
        result.check()
    assert isinstance(raised.value, tb.CheckError) and raised.value.exit_status == status


def test_strict_in_python():
    with pytest.raises(tb.CheckError, match="outputs differ"):
        tb.compare(nn.Sigmoid(), nn.Tanh(), inputs="1x2", iterations=2, strict=True)


def test_check_does_not_pass_what_compared_nothing():
    with pytest.raises(tb.CheckError, match="Nothing was compared"):
        tb.benchmark(nn.Identity(), "1x2", 3).check()


def test_thread_counts_get_their_own_processes_or_a_notice(tmp_path):
    torch.jit._script.script(nn.Linear(4, 4)).save(path := tmp_path / "a.pt")
    for model, shared in ((path, False), (nn.Linear(4, 4), True)):
        pair = (tb.Variant(model, threads=count) for count in (1, 2))
        result = tb.compare(*pair, inputs="1x4", iterations=6, warmup=1)
        assert ("shared_process" in codes(result)) == shared
        assert (len(result.benchmarks[0].headline.runs) == 1) == shared


def test_a_real_run_stores_the_reference_workload(cli, nets):
    assert (
        cli("run", "nets.py:Net", "--input", "1x2", "--max-time", "1", "-o", "r.json").status == 0
    )
    reference = tb.read("r.json").benchmarks[0].reference
    assert reference.name.startswith("three kernels") and min(reference.runs[0].samples) > 1e4


def test_every_shapes_output_is_checked():
    def wrong_on_two(x):
        return x + (len(x) == 2)

    result = tb.compare(torch.clone, wrong_on_two, inputs="1..2x8", iterations=12)
    assert [each.output_difference["max_abs"] for each in result.comparisons] == pytest.approx(
        [0, 1]
    )
    assert "outputs_differ" in codes(result)


def test_masked_logits_and_other_inputs_are_not_wrong_outputs():
    def masked(x):
        return x.masked_fill(x < 0, -torch.inf)

    for own, status in (("4x8", None), ("2x8", 4)):
        result = tb.compare(masked, tb.Variant(masked, own), inputs="4x8", iterations=6)
        result.comparisons[0].gate = "passed"
        assert (failure(result, strict=True) or [None])[0] == status
