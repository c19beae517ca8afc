"""Which loop is found in a script, and where its time goes."""

import json
import os
import sys
from pathlib import Path

import pytest
import user_scripts as scripts
from user_scripts import QUICK, least_ms, line_with, mean_ms, write

PARTS = ("data", "forward", "backward", "optimizer", "other")


def measured(cli, words, *flags):
    (benchmark,) = cli("run", *QUICK, *flags, "--format=json", "--", *words).json["benchmarks"]
    return benchmark


def test_a_step_splits_into_parts_that_add_up(cli, tmp_path):
    outcome = cli("run", *QUICK, "-o", "r.json", "--", *write(tmp_path, scripts.TRAINING))
    assert "for real" in outcome.message
    assert f"at train.py:{line_with('train.py', 'optimizer.step()')}" in " ".join(
        outcome.out.split()
    )
    (found,) = json.loads(Path("r.json").read_text())["benchmarks"]
    known = [getattr(scripts, f"{part.upper()}_MS") for part in PARTS]
    for part, ms in zip(PARTS, known, strict=True):
        assert ms <= least_ms(found, part)
    assert sum(mean_ms(found, each) for each in PARTS) == pytest.approx(mean_ms(found, "step"))
    assert found["series"][0]["summary"]["n"] == 6
    assert found["metrics"]["samples_per_second"] == pytest.approx(4e3 / mean_ms(found, "step"))
    assert found["metrics"]["peak_bytes"] > 50e6
    for suffix in ("html", "md", "xlsx", "csv", "pep.json"):
        assert cli("report", "r.json", "-o", f"r.{suffix}").status == 0
    assert "start-up" in Path("r.html").read_text()


def test_a_gan_with_accumulation_a_closure_and_an_evaluation_first(cli, tmp_path):
    body = """
    critic, maker = Net(), nn.Linear(4, 4)
    first = torch.optim.SGD(critic.parameters(), 0)
    second = torch.optim.LBFGS(maker.parameters(), max_iter=1)
    with torch.no_grad():
        for batch in DataLoader(Rows(40, 0), 4):
            critic(batch)
    def closure():
        (loss := maker(torch.ones(4)).sum()).backward()
        return loss
    for index, batch in enumerate(DataLoader(Rows(), 4), 1):
        critic(batch).sum().backward()
        if index % 2 == 0:
            first.step()
        if index % 4 == 0:
            second.step(closure)
    """
    found = measured(cli, write(tmp_path, body), "--iter=2")
    assert (found["settings"]["step"], found["settings"]["batch_size"]) == ("3 optimiser steps", 16)
    assert least_ms(found, "backward") >= 4 * scripts.BACKWARD_MS


def test_evaluations_and_checkpoints_are_shown_apart(cli, tmp_path):
    body = """
    model = Net()
    for step in range(1, 10_000):
        model(torch.ones(3, 4)).sum().backward()
        if step % 6 == 0:
            with torch.no_grad():
                model(torch.ones(3, 4))
            time.sleep(0.6)
            torch.save(model, "last.pt")
    """
    found = measured(cli, write(tmp_path, body), "--iter=12")
    occasions = {each["activity"]: each for each in found["metrics"]["occasions"]}
    assert occasions.keys() == {"evaluation", "checkpoint"}
    assert occasions["evaluation"]["ns"] > 0.5e9 > found["series"][0]["summary"]["p100"]
    assert found["metrics"]["files_made"] == ["last.pt"]


def test_inference_through_a_wrapper_that_replaces_the_search_path(cli, tmp_path, monkeypatch):
    body = """
    model = Net()
    total = sum(batch.sum() for batch in DataLoader(Rows(40, 0), 4))  # only reads the data
    with torch.inference_mode():
        for batch in DataLoader(Rows(), 4):
            model(batch), model(batch)
    """
    write(tmp_path, body, "project/infer.py")
    Path("go.sh").write_text("#!/bin/sh\nPYTHONPATH=. python -m project.infer | cat\n")
    Path("go.sh").chmod(0o755)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    found = measured(cli, ["./go.sh"])
    assert (found["settings"]["mode"], found["settings"]["batch_size"]) == ("inference", 4)
    assert least_ms(found, "forward") >= 2 * scripts.FORWARD_MS


def test_a_short_script_is_started_again_and_its_batch_comes_second(cli, tmp_path):
    body = """
    model = nn.GRU(4, 4)
    for _ in range(11):
        model(torch.ones(7, 5, 4))
    print("finished", file=open("ends", "a"))
    """
    found = measured(cli, write(tmp_path, body), "--iter=8")
    assert (found["series"][0]["summary"]["n"], found["settings"]["batch_size"]) == (8, 5)
    assert not Path("ends").exists()  # the second process was stopped before its end


def test_a_named_step_overrides_the_loop(cli, tmp_path):
    body = """
    class Runner:
        def __init__(self):
            self.model = Net()
        def work(self, times=3):
            super().__repr__()  # which gives the method a closure
            return [self.model(torch.ones(4)) for _ in range(times)]
    runner = Runner()
    while True:
        assert len(runner.work()) == 3
    """
    found = measured(cli, write(tmp_path, body), "--step=train.py:Runner.work")
    assert least_ms(found, "forward") >= 3 * scripts.FORWARD_MS


def test_a_script_without_a_loop_is_timed_whole(cli, tmp_path):
    Path("heavy.py").write_text("import time; time.sleep(0.3)")
    words = write(tmp_path, "import heavy, time; time.sleep(0.2)", parts="")
    found = measured(cli, words, "--iter=2")
    assert least_ms(found, "imports") >= 300 and least_ms(found, "work") >= 200
    parts = sum(mean_ms(found, each) for each in ("imports", "set_up", "work", "exit"))
    assert parts == pytest.approx(mean_ms(found, "script"))
    assert "No loop was found" in cli("profile", "--", *words).message
    assert "without calling main" in cli("run", "--step=train.py:main", "--", *words).message


def test_lightning(cli, tmp_path):
    body = """
    import lightning
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()
        def training_step(self, batch):
            return self.net(batch).sum()
        def validation_step(self, batch):
            self.net(batch)
        def configure_optimizers(self):
            return Optimizer(self.parameters(), 0.001)
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", accumulate_grad_batches=2)
    trainer.fit(Module(), DataLoader(Rows(), 4), DataLoader(Rows(), 4))
    """
    found = measured(cli, write(tmp_path, body), "--iter=2")
    assert found["settings"]["step"] == "an optimiser step, with 2 backward passes"
    assert found["settings"]["batch_size"] == 8
    # The last forward and backward pass run inside the optimiser's step, as its closure.
    assert least_ms(found, "forward") >= 2 * scripts.FORWARD_MS
    # On a new machine, its libraries also make their caches in the home folder.
    made = [each for each in found["metrics"]["files_made"] if not each.startswith("/")]
    assert made == ["lightning_logs/"]


def test_the_trainer_of_transformers_cannot_rotate_old_checkpoints_away(cli, tmp_path):
    body = """
    import transformers
    class Model(Net):
        def forward(self, x):
            return {"loss": super().forward(x).sum()}
    settings = transformers.TrainingArguments("out", save_steps=4, save_total_limit=1, use_cpu=True)
    collate = lambda rows: {"x": torch.stack(rows)}
    transformers.Trainer(Model(), settings, collate, Rows(ms=0)).train()
    """
    (old := tmp_path / "out/checkpoint-1/model.safetensors").parent.mkdir(parents=True)
    old.write_text("weights")
    found = measured(cli, write(tmp_path, body))
    assert (found["settings"]["step"], found["settings"]["batch_size"]) == ("an optimiser step", 8)
    assert old.read_text() == "weights"
    assert found["metrics"]["files_kept"] == ["out/checkpoint-1/"]


def test_torchrun(cli, tmp_path):
    body = """
    torch.distributed.init_process_group("gloo")
    layer = nn.parallel.DistributedDataParallel(nn.Linear(4, 2))
    while True:
        layer(torch.ones(3, 4)).sum().backward()
    """
    _, script = write(tmp_path, body)
    words = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    found = measured(cli, [*words, script])
    assert found["metrics"]["samples_per_second"] == pytest.approx(6e3 / mean_ms(found, "step"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run train.py", "-- python train.py"),
        ("run -- train.py", "-- python train.py"),
        ("run --", "No command follows"),
        ("run -- pithon train.py", "pithon is not a program"),
        ("run --demo -- true", "Both a model"),
        ("run --batch-size 8 -- true", "does not apply to a command"),
        ("run --demo --allow-writes", "is for a command"),
        ("run --step train.py -- true", "FILE.py:FUNCTION"),
        ("load -- true", "only the steps of its own loop"),
        ("count -- true", "only the steps of its own loop"),
        ("memory -- true", "only the steps of its own loop"),
        ("formats -- true", "only the steps of its own loop"),
        ("capacity --rate 1 -- true", "only the steps of its own loop"),
        ("run --iter 1 -- true", "ran no Python program"),
    ],
)
def test_bad_requests(words, said, cli):
    Path("train.py").write_text("open('ran', 'w')")
    outcome = cli(*words.split())
    assert (outcome.status, said in outcome.message) == (2, True), outcome.err
    assert not Path("ran").exists()
