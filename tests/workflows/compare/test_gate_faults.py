"""A gate does not pass a candidate that did other work, or whose outputs went wrong late."""

import itertools

import pytest
import torch
from torch import nn

import torchbench_native as tb

LENIENT = {"iterations": 12, "warmup": 1, "fail_if_slower": 0.99}


def gate_of(*sides, **options):
    try:
        return tb.compare(*sides, **options).comparisons[0]
    except tb.CheckError as error:
        return error.result.comparisons[0]


def nan_after(calls):
    counter = itertools.count()
    return lambda x: x * (2 if next(counter) < calls else torch.nan)


def stale():
    kept = []

    def model(x):
        kept.append(x * 2)
        return kept[0].clone()

    return model


@pytest.mark.parametrize(
    ("make", "fault"), [(lambda: nan_after(3), "non_finite"), (stale, "stale")]
)
def test_saved_results_keep_what_went_wrong_after_the_first_call(make, fault, tmp_path):
    for name, model in (("a.json", lambda x: x * 2), ("b.json", make())):
        tb.write(tb.benchmark(model, "4x8", 12), tmp_path / name)
    found = gate_of(tmp_path / "a.json", tmp_path / "b.json", fail_if_slower=0.99)
    assert (found.gate, found.output_fault) == ("failed", fault)


def test_inputs_are_compared_even_if_outputs_cannot_be():
    def nothing(x):
        x.sum()

    found = gate_of(nothing, tb.Variant(nothing, "2x8"), inputs="4x8", **LENIENT)
    assert found.gate == "undecided" and "inputs differ" in found.objection


def test_steps_of_different_length_are_different_work():
    sides = (tb.Variant(nn.Linear(8, 8), accumulate=count) for count in (4, 1))
    found = gate_of(*sides, inputs="4x8", phase="train", **LENIENT)
    assert found.gate == "undecided" and "accumulate" in found.objection
