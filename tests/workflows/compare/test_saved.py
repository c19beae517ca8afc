import json

import pytest
from simulation import codes

from torchbench_native import Result, UsageError, compare, parse_observer, write
from torchbench_native.results.details.cases import Case
from torchbench_native.results.model import Benchmark, Run, Series


def saved(ns, phase="forward", names=("m",), **environment):
    runs = [Run(process, samples=[ns * (1 + process / 1000)] * 5) for process in range(6)]
    return Result([Benchmark(name, {}, [Series(phase, "ns", runs)]) for name in names], environment)


def log(value, unit, footer=""):
    fields = {"type": "NET", "metric": "latency", "unit": unit, "value": value}
    row = f"PyTorchObserver {json.dumps(fields)}"
    return parse_observer([row] * 10 + [footer])


def test_unpaired_results_list_what_differs():
    result = compare(saved(1000, torch="2.9", time="a"), saved(2000, torch="2.13", time="b"))
    comparison = result.comparisons[0]
    assert (comparison.verdict, comparison.paired) == ("slower", False)
    assert comparison.ratio == pytest.approx(2)
    assert comparison.differing_conditions == {"torch": ["2.9", "2.13"]}
    assert "unpaired" in codes(result)


def test_a_small_unpaired_difference_could_be_the_machine():
    assert compare(saved(1000), saved(1040)).comparisons[0].verdict == "inconclusive"


def test_logs_are_compared_in_their_true_units():
    assert compare(log(2000, "us"), log(1, "ms")).comparisons[0].ratio == pytest.approx(0.5)
    old = log(2, "us", "Main run finished. Milliseconds per iter: 2. Iters per second: 500")
    assert compare(log(2000, "us"), old).comparisons[0].ratio == pytest.approx(1)


def test_benchmarks_are_matched_by_name():
    result = compare(saved(1000, names="xyz"), saved(3000, names="zy"))
    assert [(c.baseline, c.candidate) for c in result.comparisons] == [
        ("A: y", "B: y"),
        ("A: z", "B: z"),
    ]
    assert "not_compared" in codes(result)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (saved(1, "load"), "like with like"),
        (log(5, "percent"), "no times"),
        (log(0, "us"), "no ratio"),
        (int, "with a model"),
    ],
)
def test_what_cannot_be_compared(other, cause):
    with pytest.raises(UsageError, match=cause):
        compare(saved(1000), other)


@pytest.mark.parametrize(
    ("ns", "status", "word"),
    [(1120, 1, "failed"), (1100, 4, "undecided"), (1000, 4, "undecided"), (985, 0, "passed")],
)
def test_gate_on_files(cli, tmp_path, ns, status, word):
    """With the assumed 5% for drift, a 5% gate fails above 1.05 * 1.05 and passes below 1.

    The samples' own spread moves each edge by less than 1%.
    """
    write(saved(1000), tmp_path / "a.json")
    write(saved(ns), tmp_path / "b.json")
    outcome = cli("compare", tmp_path / "a.json", tmp_path / "b.json", "--fail-if-slower", "5%")
    assert outcome.status == status
    assert "separately" in outcome.out and f"--fail-if-slower: {word}" in outcome.out


def test_a_suites_failed_case_is_neither_hidden_nor_paired_with_another(cli, tmp_path):
    def suite(name, failed):
        result = saved(1000, names="ab")
        for each in result.benchmarks:
            each.case = Case(each.name, "run")
            if each.name == failed:
                each.series, each.error = [], "It crashed."
        write(result, tmp_path / name)
        return tmp_path / name

    outcome = cli("compare", suite("whole.json", None), suite("a.json", "a"))
    assert outcome.status == 3 and "a: It crashed." in outcome.message
    assert (
        "no benchmark name in common"
        in cli("compare", suite("b.json", "b"), tmp_path / "a.json").err
    )
