import itertools
import math

import pytest
import torch
import zoo
from simulation import codes

from torchbench_native import UsageError, compare_formats
from torchbench_native.models import outputs
from torchbench_native.models.inputs import probes
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.results.contents import TOLERANCE
from torchbench_native.results.details.cases import Conversion
from torchbench_native.results.model import Benchmark, Run, Series
from torchbench_native.stats.ratios import Ratio
from torchbench_native.workflows.common import agreement
from torchbench_native.workflows.formats import ranking
from torchbench_native.workflows.formats.build_folder import BuildFolder

QUICK = {"starts": 1, "iterations": 6, "warmup": 2}


def rows(result):
    return {each.name: each for each in result.benchmarks}


def form(name, cold, second, call):
    phases = {"forward": [call], "after_import": cold, "second_forward": [second]}
    series = [Series(phase, "ns", [Run(0, samples=ns)]) for phase, ns in phases.items()]
    return Benchmark(name, {}, series, conversion=Conversion())


def ranked(*forms):
    logs = [math.log(each.series[0].samples[0]) for each in forms]
    ranking.rank_steady(forms, lambda form, other: Ratio(logs[form] - logs[other], 0), 0.05)
    ranking.rank_cold(forms)
    return [each.conversion for each in forms]


def test_when_one_overtakes_the_other():
    quick, fast, twin = ranked(
        form("a", [100], 50, 10), form("b", [1003], 20, 4), form("c", [105], 9, 4.1)
    )
    expected = next(n for n in itertools.count(2) if 1023 + 4 * (n - 2) <= 150 + 10 * (n - 2))
    assert (quick.best_for, fast.best_for) == (["cold start"], ["steady state"])
    assert fast.overtakes_after == expected
    assert twin.tied_for == ["cold start", "steady state"]


def test_no_crossing_is_claimed_within_the_noise():
    assert ranked(form("a", [100], 9, 10), form("b", [900], 9, 9.9))[1].overtakes_after is None


def test_more_inputs_stay_valid():
    ids, mask, image = torch.arange(12).view(2, 6) * 7, torch.ones(2, 6), torch.rand(2, 3)
    mirrored, drawn, masked, *_ = probes.others_like(Arguments((ids, mask, image), {}))
    assert masked.args[1].tolist() == [[1, 1, 1, 0, 0, 0]] * 2
    assert set(drawn.args[0].flatten().tolist()) < set(ids.flatten().tolist())
    for each in (mirrored, drawn):
        assert torch.equal(each.args[1], mask) and not torch.equal(each.args[2], image)
        assert 0 <= each.args[2].min() <= each.args[2].max() <= 1


def test_a_neighbouring_token_is_another_token():
    sides = ({"": outputs.portable(torch.tensor([token]))} for token in (30_000, 30_001))
    assert agreement.difference(*sides, same_inputs=True)["max_rel"] > TOLERANCE


def test_masked_logits_do_not_hide_an_error():
    sides = ({"": outputs.portable(torch.tensor([-1e9, -1e9, 2, logit]))} for logit in (1, 100))
    assert agreement.difference(*sides, same_inputs=True)["max_rel"] == 99 / 2


def test_a_wrong_or_unbuildable_form_is_never_recommended():
    only = ["traced", "frozen", "export", "aoti"]
    found = rows(compare_formats(zoo.Branching(), torch.arange(-1.0, 7), only=only, **QUICK))
    assert found["eager"].conversion.best_for == ["cold start", "steady state"]
    assert "On input 2 of 4, its outputs differ" in found["traced"].error
    assert "outputs differ" in found["frozen"].error
    assert "Its build raised" in found["export"].error
    assert found["aoti"].error == "It is made from export, which failed."
    assert not any(each.series or each.conversion.best_for for each in list(found.values())[1:])


def test_kept_files_are_reused_until_the_model_changes(tmp_path):
    class Local(torch.nn.Module):  # no other process could import it
        def __init__(self):
            super().__init__()
            self.conv, self.idle = torch.nn.Conv2d(3, 4, 3), 0

        def forward(self, image, scale):
            for _ in range(self.idle):
                image = image * 1
            return {"map": self.conv(image) * scale}

    model, inputs = Local(), {"image": torch.randn(1, 3, 8, 8), "scale": 2}

    def attempt(**more):
        return compare_formats(model, kwargs=inputs, keep=tmp_path, **QUICK, **more)

    first = attempt(only=["lite", "flatbuffer"], also=["bfloat16"])
    assert len(first.benchmarks) == 6 and not any(each.error for each in first.benchmarks)
    assert "flat_interface" in codes(first) and model.training
    assert rows(first)["lite bfloat16"].settings["inputs"] == "1x3x8x8:bfloat16"
    assert rows(first)["lite"].model["size_bytes"] == (tmp_path / "lite.ptl").stat().st_size
    (tmp_path / "flatbuffer.ff").unlink()
    again = rows(attempt(only=["lite", "flatbuffer"]))
    assert (again["lite"].conversion.reused, again["flatbuffer"].conversion.reused) == (True, False)
    model.idle = 3  # more work, and the same outputs
    changed = rows(attempt(only=["lite"]))["lite"]
    assert not changed.conversion.reused and not changed.error
    (tmp_path / "lite.ptl").write_text("mine now")
    with pytest.raises(UsageError, match="would be overwritten"):
        attempt()


def test_from_torchscript_to_an_export(cli, model_file):
    quick = ("--starts", 1, "--iter", 6, "--only", "frozen,export", "--threads", "1,2")
    found = cli("formats", model_file("traced.pt"), *quick, "--format", "json").json["benchmarks"]
    assert [(each["name"], each["settings"]["threads"]) for each in found] == [
        (f"{name}, {words}", count)
        for name in ("torchscript", "frozen", "export")
        for count, words in ((1, "1 thread"), (2, "2 threads"))
    ]


def test_a_users_file_is_not_overwritten(tmp_path):
    (tmp_path / "frozen.pt").write_text("mine")
    with BuildFolder(tmp_path, tmp_path) as folder:
        with pytest.raises(UsageError, match="would be overwritten"):
            folder.refuse_to_overwrite(["traced.pt", "frozen.pt"], [])
        with pytest.raises(UsageError, match="Another command"):
            BuildFolder(tmp_path, tmp_path).__enter__()


def test_a_form_that_leads_nowhere(model_file):
    with pytest.raises(UsageError, match="cannot be converted"):
        compare_formats(model_file("lite.ptl"))


def test_from_torchscript_to_executorch(model_file):
    pytest.importorskip("executorch.runtime")
    result = compare_formats(model_file("traced.pt"), only=["executorch"], **QUICK)
    assert rows(result)["executorch"].error is None
