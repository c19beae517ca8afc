"""A gate passes only what it has shown. Live models here are told apart by their outputs alone."""

import time

import pytest
import torch

import torchbench_native as tb
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.inputs.new_values import with_new_values
from torchbench_native.report.checking import failure
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.model import Benchmark, Run, Series
from torchbench_native.results.notices import Notice


def right(x):
    time.sleep(0.002)
    return x * 2


def remembering(key):
    known = {}

    def model(x):
        if key(x) not in known:
            known[key(x)] = right(x)
        return known[key(x)].clone()

    return model


def changing_after(count, later):
    calls = iter(range(count))
    return lambda x: x * 2 if next(calls, None) is not None else later(x)


def lagging():
    answers = []

    def model(x):
        answers.append(x * 2)
        return answers[-2:][0]

    return model


def into_one_buffer():
    out = torch.empty(1, 8)
    return lambda x: torch.mul(x, 2, out=out)


def compared(candidate, baseline=right, inputs="1x8"):
    return tb.compare(
        baseline, candidate, inputs=inputs, iterations=6, fail_if_slower=0.5, warmup=1
    )


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: lambda x: x * 2, None),
        (lambda: lambda x: x * 3, None),
        (into_one_buffer, None),
        (lambda: lambda x: x * torch.nan, "non_finite"),
        (lambda: lambda x: (x * 2).index_fill(0, torch.tensor(0), -torch.inf), "non_finite"),
        (lambda: changing_after(3, lambda x: x / 0), "non_finite"),
        (lambda: remembering(lambda x: x.shape), "stale"),
        (lagging, "stale"),
        (lambda: remembering(lambda x: str(x.tolist())), "cached"),
    ],
)
def test_faulty_answers_fail_however_fast(make, fault):
    result = compared(make())
    (comparison,) = result.comparisons
    assert (comparison.output_fault, comparison.gate == "failed") == (fault, bool(fault))
    status, _ = failure(result, False, gated=True, allow_undecided=True) or (0, "")
    assert status == (1 if fault else 0)


def test_nan_that_the_baseline_has_too_is_not_new():
    assert compared(torch.log, torch.log).comparisons[0].output_fault is None


def test_strict_sees_outputs_that_go_wrong_after_the_first_call():
    with pytest.raises(tb.CheckError, match="outputs differ"):
        compared(changing_after(3, lambda x: x * 3)).check()


def test_a_stale_generation_fails():
    def generator(remembers):
        prompts = []

        def generate(ids):
            prompts.append(ids.flatten().tolist())
            yield from prompts[0 if remembers else -1]

        return generate

    pair, ids = map(generator, (False, True)), torch.tensor([[9, 3, 7, 1, 8, 5, 6, 4]])
    result = tb.compare(*pair, inputs=ids, phase="generate", new_tokens=8, iterations=2, warmup=1)
    assert {each.output_fault for each in result.comparisons} == {"stale"}


def test_new_values_stay_in_range_and_leave_masks_and_positions():
    ids = torch.randint(5, 50, (2, 32), generator=torch.Generator().manual_seed(0))
    rest = {"mask": torch.ones(2, 32), "positions": torch.arange(32)}
    new = with_new_values(Arguments((ids,), rest), seed=0)
    assert all(new.kwargs[name] is rest[name] for name in rest)
    assert not new.args[0].equal(ids) and ((new.args[0] >= 5) & (new.args[0] <= ids)).all()


def saved(ns, notices=(), **settings):
    runs = [Run(process, samples=[ns * (1 + process / 1000)] * 5) for process in range(6)]
    benchmark = Benchmark("m", {}, [Series("forward", "ns", runs)], settings)
    return tb.Result([benchmark], notices=[Notice(code, "It is so.") for code in notices])


@pytest.mark.parametrize(
    ("before", "after", "status", "if_allowed"),
    [
        (saved(1000), saved(500), 0, 0),
        (saved(1000), saved(1050), 4, 0),
        (saved(1000), saved(2000), 1, 1),
        (saved(1000), saved(500, ["nan_output"]), 1, 1),
        (saved(1000), saved(500, ["nan_loss"]), 1, 1),
        (saved(1000, ["nan_output"]), saved(500, ["nan_output"]), 0, 0),
        (saved(1000), saved(500, ["cached_output"]), 4, 0),
        (saved(1000, inputs="8x3:float32"), saved(500, inputs="1x3:float32"), 4, 0),
        (saved(1000, inputs="8x3:float32"), saved(500, inputs="x=8x3:float16"), 0, 0),
        (saved(1000, mode="train"), saved(500, mode="inference"), 4, 0),
    ],
)
def test_statuses_of_saved_results(cli, tmp_path, before, after, status, if_allowed):
    tb.write(before, tmp_path / "a.json")
    tb.write(after, tmp_path / "b.json")
    words = "compare", tmp_path / "a.json", tmp_path / "b.json", "--fail-if-slower=5%"
    assert (cli(*words).status, cli(*words, "--allow-undecided").status) == (status, if_allowed)
    assert cli(*words, "--threads=4").status == 2


@pytest.mark.parametrize("code", ["not_compared", "shared_build", None])
def test_an_impossible_comparison_is_undecided(code):
    result = saved(1000, [code] if code else [])
    if code:
        result.comparisons = [
            Comparison("a", "b", "forward", 1, (1, 1), "equivalent", gate="passed")
        ]
    assert failure(result, False, gated=True)[0] == 4
    assert failure(result, False, gated=True, allow_undecided=True) is None


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--fail-if-slower=0.5%", "below the margin"), ("--allow-undecided", "without a gate")],
)
def test_a_gate_setting_that_would_not_apply_is_refused(cli, flag, cause):
    outcome = cli("compare", "--demo", flag)
    assert outcome.status == 2 and cause in outcome.message
