"""`tune` on real processes. The planted steps shorten a sleep, so their gain is known."""

import runpy
import sys

import numpy
import pytest
import torch

from torchbench_native import Command, UsageError, read, tune, tuning
from torchbench_native.tuning.step import Step
from torchbench_native.workflows.tune import proof, trials

MODEL = """
import time, torch

class Net(torch.nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(8, 8)
        self.pause, self.scale, self.dropout = 0.03, 1, torch.nn.Dropout()
    def forward(self, x):
        time.sleep(self.pause)
        return self.dropout(super().forward(x)) * self.scale
"""
SCRIPT = """
from net import Net, time, torch

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.rand(8)

net = Net()
optimizer = torch.optim.SGD(net.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(Noisy(), 2, shuffle=True):
    net(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
GOOD = Step("good", "model.pause = 0.01")
FLUKE = Step("fluke", "model.pause *= 0.3 if os.path.exists('busy') else 1.3", ("import os",))
WRONG = Step("wrong", "model.pause, model.scale = 0, 1.2")


@pytest.fixture
def plant(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(proof, "_MOST_PROCESSES", 4)
    monkeypatch.setattr(proof, "_LEAST_SECONDS_IN_A_PROCESS", 0.3)
    monkeypatch.setattr(trials, "_SCREENING_SECONDS", 0.5)
    return lambda *steps: monkeypatch.setattr(tuning, "OFFERS", [*tuning.OFFERS, lambda _: steps])


def reasons(found):
    return {each.name: each.reason for each in found.steps if not each.kept}


def test_only_the_sound_step_is_kept(cli, plant, tmp_path):
    idle = Step("idle", "model.pause = 0", took_effect=lambda _: False)
    crash = Step("crash", "os.abort()", ("import os",))
    plant(WRONG, crash, idle, Step("lossy", "model.pause = 0", lossy=True), GOOD)
    flags = "--input=4x8", "--max-time=100", "--only=good,wrong,crash,idle,lossy", "--keep=out"
    printed = cli("tune", "net.py:Net", *flags, "-o", "r.json", "-o", "r.html").out
    found = read("r.json").tuning
    assert [each.name for each in found.steps if each.kept] == ["good"] and GOOD.lines in printed
    assert found.interval[0] < found.speed_up == pytest.approx(3, rel=0.25)
    why = reasons(found)
    assert "differ by" in why["wrong"] and "SIGABRT" in why["crash"]
    assert "did not take effect" in why["idle"] and "--data" in why["lossy"]
    assert "torchbench_native" not in (tmp_path / "out/tuned.py").read_text()
    path = [*sys.path]
    model = runpy.run_path("out/tuned.py")["build"]()
    sys.path[:] = path
    del sys.modules["net"]
    with open("out/tuned.py", "a") as file:
        file.write("# mine")
    assert "was edited" in cli("tune", "net.py:Net", *flags).message
    assert model.pause == 0.01 and not model(torch.ones(8)).requires_grad


def test_a_step_that_only_won_in_the_search_does_not_hide_a_real_gain(plant, tmp_path):
    """The fluke is fast while a file exists, as one thread is while the machine is busy."""

    def calm_down(line):
        if "again, in new" in line:
            (tmp_path / "busy").unlink(missing_ok=True)

    (tmp_path / "busy").touch()
    pause = "model.pause = 0.002 if os.path.exists('busy') else 0.06"
    plant(GOOD, Step("fluke", pause, ("import os",)))
    found = tune("net.py:Net", "4x8", only=["good", "fluke"], max_time=100, progress=calm_down)
    assert found.tuning.code == GOOD.lines and "x slower" in reasons(found.tuning)["fluke"]


def test_a_step_that_only_won_in_the_search_is_left_out_of_a_proven_recipe(plant, tmp_path):
    def calm_down(line):
        if "again, in new" in line:
            (tmp_path / "busy").unlink(missing_ok=True)

    (tmp_path / "busy").touch()
    plant(GOOD, FLUKE)
    found = tune("net.py:Net", "4x8", only=["good", "fluke"], max_time=100, progress=calm_down)
    assert found.tuning.code == GOOD.lines and "no gain" in reasons(found.tuning)["fluke"]
    assert found.tuning.speed_up == pytest.approx(3, rel=0.2)


def test_workers_are_also_tried_without_the_threads_that_won_before_them(plant):
    threads = Step("more", "model.pause, model.crowded = 0.02, True", group="threads")
    pause = "model.pause = 0.02 if hasattr(model, 'crowded') else 0.01"
    plant(threads, Step("helpers", pause, takes_cores=True))
    found = tune("net.py:Net", "4x8", only=["more", "helpers"], max_time=100).tuning
    assert found.code == pause and "replaced by helpers" in reasons(found)["more"]


def test_a_model_that_is_compiled_already_can_be_tuned_and_traced(cli, plant, tmp_path):
    # Unlike other modules, a compiled one raises when it is asked whether it is true.
    built = "def build():\n    return torch.compile(Net(), backend='eager')\n"
    (tmp_path / "net.py").write_text(MODEL + built)
    plant(GOOD)
    found = tune("net.py:build", "4x8", only=["good"], max_time=100).tuning
    assert found.speed_up == pytest.approx(3, rel=0.25)
    cli("trace", "net.py:build", "--input=4x8", "--tb-log-dir=traces")
    assert list((tmp_path / "traces").rglob("*.json*"))


def test_a_lossy_step_says_what_it_would_gain_and_how_to_accept_it(plant):
    numpy.savez("rows.npz", input=numpy.random.default_rng(0).random((100, 8), "float32"))
    plant(Step("rough", "model.pause = 0.01", lossy=True))
    how = {"data": "rows.npz", "only": ["rough"], "max_time": 100}
    why = reasons(tune("net.py:Net", **how).tuning)["rough"]
    assert "x faster. Its agreement is 1.0000 on" in why and "More examples in --data" in why
    suggested = float(why.rpartition("--min-agreement ")[2].rstrip("."))
    found = tune("net.py:Net", min_agreement=suggested, **how).tuning
    assert found.code and found.checked.count("1.0000 on") == 2


def test_ctrl_c_during_the_second_proof_keeps_the_first(plant, tmp_path):
    def interrupt(line):
        if "again, in new" in line:
            if not (tmp_path / "busy").exists():
                raise KeyboardInterrupt
            (tmp_path / "busy").unlink()

    (tmp_path / "busy").touch()
    plant(GOOD, FLUKE)
    with pytest.raises(KeyboardInterrupt) as stop:
        tune("net.py:Net", "4x8", only=["good", "fluke"], max_time=100, progress=interrupt)
    found = stop.value.result.tuning
    assert found.interval and found.speed_up == pytest.approx(3 / 1.3, rel=0.2)


def test_in_training_a_wrong_gradient_is_caught_though_the_losses_agree(plant):
    plant(Step("wrong", "model.pause = 0\nmodel.weight.register_hook(lambda grad: -grad)"))
    found = tune("net.py:Net", "4x8", phase="train", only=["wrong"], max_time=100).tuning
    assert found.speed_up == 1 and "gradients" in reasons(found)["wrong"]


def test_a_scripts_loader_is_tuned_at_its_own_line(plant, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    found = tune(Command([sys.executable, "train.py"]), only=["workers_1"], max_time=110).tuning
    ((edit,),) = (each.edits for each in found.steps if each.kept)
    assert (edit.file, edit.line) == ("train.py", 13) and "num_workers=1" in edit.change
    assert found.speed_up == pytest.approx(70 / 40, rel=0.25) and "gradients 1.0" in found.checked
    assert (tmp_path / "train.py").read_text() == SCRIPT


def test_untried_steps_are_not_said_to_have_failed(cli, plant):
    plant(GOOD)
    printed = cli("tune", "net.py:Net", "--input=4x8", "--only=good", "--max-time=1").out
    assert "too little time to try 1 more step" in printed and "nothing helped" not in printed


def test_an_interruption_gives_the_best_so_far(plant):
    def interrupt(line):
        if "kept" in line:
            raise KeyboardInterrupt

    plant(GOOD)
    with pytest.raises(KeyboardInterrupt) as stop:
        tune("net.py:Net", "4x8", only=["good"], max_time=100, progress=interrupt)
    found = stop.value.result.tuning
    assert (found.code, found.interval) == (GOOD.lines, None)
    assert "not confirmed" in repr(stop.value.result)


def test_a_wrong_folding_is_caught_though_the_batch_norms_are_untrained(plant, tmp_path):
    """The first norm is declared after the second convolution, but follows the first."""
    (tmp_path / "pairs.py").write_text(
        "import torch\nfrom torch import nn\nclass Net(nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n"
        "        self.a, self.b, self.norm = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), "
        "nn.BatchNorm2d(4)\n    def forward(self, x):\n"
        "        __import__('time').sleep(0.01 if type(self.norm) is nn.Identity else 0.03)\n"
        "        return self.b(self.norm(self.a(x)).relu())\n"
    )
    found = tune("pairs.py:Net", "1x4x4x4", only=["fold_batch_norm"], max_time=100).tuning
    assert "differ by" in reasons(found)["fold_batch_norm"]


def test_the_proof_is_kept_if_the_file_cannot_be_written(plant, tmp_path):
    plant(GOOD)
    with pytest.raises(UsageError, match="did not write it") as stop:
        how = {"only": ["good"], "max_time": 100, "keep": tmp_path}
        tune("net.py:Net", "4x8", progress=lambda _: (tmp_path / "tuned.py").touch(), **how)
    assert stop.value.result.tuning.interval[0] > 1 and not (tmp_path / "tuned.py").read_text()


def test_a_file_of_the_users_is_never_overwritten(plant, tmp_path):
    (tmp_path / "tuned.py").write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        tune("net.py:Net", "4x8", keep=tmp_path)
