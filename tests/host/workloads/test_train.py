import copy
import json
import subprocess
import sys
import time

import pytest
import tiny_models
import torch
import transformers
import workloads
from simulation import codes
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import torchbench_native as tb
from torchbench_native import UsageError
from torchbench_native.host.workloads.train import ranks

MS = 1e6
FEW = {"iterations": 2, "warmup": 1}
PARTS = ("data", "forward", "backward", "optimizer")
X, Y = torch.randn(6, 8), torch.tensor([0, 1, 2, 3, 0, 1])
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def parts_of(result):
    return {phase: result.benchmarks[0].phase(phase).samples for phase in ("step", *PARTS)}


def assert_parts(result):
    """Each part is at least its delay, and together they leave no room for one to be elsewhere."""
    parts = parts_of(result)
    for phase, least in zip(PARTS, (5, 10, 20, 30), strict=True):
        assert min(parts[phase]) >= least * MS, phase
    sums = [sum(each) for each in zip(*(parts[phase] for phase in PARTS), strict=True)]
    assert sums == pytest.approx(parts["step"])  # as it would not if one were counted twice


def test_the_parts_add_up_to_the_step():
    model, data = workloads.delayed(backward=0.02), workloads.SlowData(0.0025)
    result = tb.benchmark_training(
        model, data, optimizer=workloads.SlowOptimizer, batch_size=2, **FEW
    )
    assert_parts(result)
    rate = result.benchmarks[0].metrics["samples_per_second"]
    assert rate == pytest.approx(2 / (result.summary.mean / 1e9))


@pytest.mark.parametrize("gives_model", [True, False])
def test_the_callers_own_step_is_split_and_undone(gives_model):
    model = nn.Sequential(workloads.delayed(backward=0.02), nn.BatchNorm1d(4))
    optimizer = workloads.SlowOptimizer(model.parameters(), lr=0.1, momentum=0.9)
    before, backward = copy.deepcopy(model.state_dict()), torch.autograd.backward

    def step(x, y):
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    loader = DataLoader(workloads.SlowData(0.0025), batch_size=2)
    if gives_model:
        result = tb.benchmark_training(model, loader, step=step, **FEW)
    else:
        result = tb.benchmark_training(step, loader, **FEW)
    assert_parts(result)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not optimizer.state and all(each.grad is None for each in model.parameters())
    assert torch.autograd.backward is backward
    parameters = sum(each.nbytes for each in model.parameters())
    assert result.benchmarks[0].metrics["memory_parts"]["optimizer_state"] == parameters


def test_the_callers_model_and_optimiser_are_left_as_they_were():
    model = workloads.small()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    model(X).sum().backward()
    optimizer.step()
    model.eval()

    def everything():
        gradients = [each.grad for each in model.parameters()]
        return model.state_dict(), optimizer.state_dict()["state"], gradients, torch.get_rng_state()

    before = copy.deepcopy(everything())
    tb.benchmark_training(model, X, optimizer=optimizer, target=Y, **FEW)
    torch.testing.assert_close(everything(), before, rtol=0, atol=0)
    assert not model.training


def test_steps_are_those_of_a_plain_loop_with_accumulation():
    model, seen = workloads.small(), []
    twin, data = copy.deepcopy(model), DataLoader(TensorDataset(X.repeat(9, 1), Y.repeat(9)), 3)

    def loss(output, target):
        seen.append(functional.cross_entropy(output, target))
        return seen[-1]

    settings = {"optimizer": "sgd, lr=0.5, momentum=0.9", "loss": loss, "accumulate": 2}
    result = tb.benchmark_training(model, data, **settings, **FEW)
    optimizer, expected = torch.optim.SGD(twin.parameters(), lr=0.5, momentum=0.9), []
    for index, (x, y) in zip(range(6), data, strict=False):
        expected.append(functional.cross_entropy(twin(x), y))
        (expected[-1] / 2).backward()
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(seen[:6], expected)
    metrics = result.benchmarks[0].metrics
    assert metrics["samples_per_second"] == pytest.approx(2 * 3 / (result.summary.mean / 1e9))
    # The first layer's input needs no gradient.
    assert metrics["flops"] == 2 * 2 * 3 * (2 * 8 * 16 + 3 * 16 * 4)


def test_memory_in_parts():
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
    metrics = tb.benchmark_training(model, "2000x256", **FEW).benchmarks[0].metrics
    parts, most = metrics["memory_parts"], metrics["memory_parts_at_most"]
    weights = sum(each.nbytes for each in model.parameters())
    assert parts["weights"] == most["gradients"] == weights
    assert parts["optimizer_state"] == 2 * weights + 4 * 4  # and a count of steps for each
    assert most["activations"] >= 4 * 2000 * (256 + 512 + 256)


@pytest.mark.parametrize(
    ("family", "loss"),
    [
        *((each, "the model's own") for each in ("gpt2", "distilbert", "t5", "vit")),
        ("bert", "mse_loss"),
    ],
)
def test_models_of_transformers_need_no_flags(family, loss):
    model = tiny_models.FAMILIES[family]()
    model.config.decoder_start_token_id = 0
    result = tb.predict_memory(model, train=True)
    assert result.benchmarks[0].settings["loss"] == loss


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "LBFGS,max_iter=2"},
        {"optimizer": "adam,betas=(0.8,0.9),fused=true", "loss": "MSELoss"},
        {"autocast": True, "loss": nn.CrossEntropyLoss(label_smoothing=0.1)},
        {"autocast": "float16", "loss": lambda output: output.square()},
    ],
)
def test_any_optimiser_loss_and_precision_changes_the_weights(settings):
    model, seen = workloads.small(), []
    model[0].register_forward_hook(lambda own, _, out: seen.append((own.weight.clone(), out.dtype)))
    tb.benchmark_training(model, X, 12, warmup=0, **settings)
    dtype = {None: torch.float32, True: torch.bfloat16}.get(settings.get("autocast"), torch.float16)
    assert not torch.equal(seen[0][0], seen[-1][0]) and seen[0][1] == dtype


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(8, 4), nn.Linear(8, 4)
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.left(x), self.right(x), self.temperature.exp()


def test_a_scalar_that_is_no_loss_is_not_taken_for_one():
    result = tb.benchmark_training(TwoTowers(), X, **FEW)
    assert result.benchmarks[0].metrics["flops"] == 2 * 2 * (2 * 6 * 8 * 4)
    assert "untrained_weights" not in codes(result)
    assert "untrained_weights" in codes(tb.benchmark_training(TwoTowers(), X, loss="mse", **FEW))


@pytest.mark.parametrize("as_dict", [False, True])
def test_the_labels_of_a_batch_for_transformers(as_dict):
    model, ids, seen = tiny_models.FAMILIES["distilbert"](), torch.randint(9, (2, 5)), []
    model = transformers.DistilBertForSequenceClassification(model.config)
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": Y[:2]}

    def loss(output, target):
        seen.append((output.loss, target))
        return functional.cross_entropy(output.logits, target)

    data = DataLoader([batch if as_dict else tuple(batch.values())] * 9, batch_size=None)
    tb.benchmark_training(model, data, loss=loss, **FEW)
    assert seen[0][0] is None and torch.equal(seen[0][1], Y[:2])


def test_an_epochs_short_last_batch_does_not_set_the_arithmetic():
    for steps in range(1, 4):
        data = DataLoader(TensorDataset(X.repeat(3, 1)[:13], Y.repeat(3)[:13]), 3)
        metrics = tb.benchmark_training(nn.Linear(8, 4), data, steps).benchmarks[0].metrics
        assert metrics["flops"] == 2 * (2 * 3 * 8 * 4)


def test_a_step_that_sets_the_mode_and_the_precision_itself():
    model = workloads.small().eval()
    model(X).sum().backward()
    optimizer, before = torch.optim.SGD(model.parameters()), model[0].weight.grad.clone()

    def step():
        model.train()
        optimizer.zero_grad()
        with torch.autocast("cpu"):
            model(X).sum().backward()
        optimizer.step()

    result = tb.benchmark_training(step, **FEW)
    assert result.benchmarks[0].metrics["limits"]["dtype"] == "bfloat16"
    assert not model.training and torch.equal(model[0].weight.grad, before)


def test_a_model_that_needs_the_other_ranks_is_refused():
    with pytest.raises(UsageError, match="contains a SyncBatchNorm"):
        ranks.check_can_run_alone(nn.Sequential(nn.SyncBatchNorm(2)), "it")


def test_a_loss_that_turns_nan_gets_a_notice():
    steps = iter(range(100))

    def loss(output):
        return output.sum() * (torch.nan if next(steps) >= 2 else 1)

    result = tb.benchmark_training(workloads.small(), X, 4, warmup=0, loss=loss)
    assert [each.message[-10:] for each in result.notices if each.code == "nan_loss"] == [
        "at step 3."
    ]
    assert "nan_loss" not in codes(tb.benchmark_training(workloads.small(), X, **FEW))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("train workloads:small --input 2x8 --optimizer adamx", "no optimiser 'adamx'. Use one of"),
        ("train workloads:small --input 2x8 --optimizer sgd,beta=1", "cannot be created"),
        ("train workloads:small --input 2x8 --loss hinge", "no loss 'hinge'"),
        ("train torch.nn:ReLU --input 2x8", "nothing to train"),
        ("run workloads:small --input 2x8 --optimizer sgd", "--optimizer is for `train`"),
        ("run workloads:small --data workloads:starving_loader", "loader is for training"),
        ("generate workloads:stream --new-tokens 1", "from 2 to"),
    ],
)
def test_mistakes(cli, words, said):
    outcome = cli(*words.split())
    assert outcome.status == 2 and said in outcome.message


def test_a_profile_gives_each_layers_backward_time():
    result = tb.profile(workloads.delayed(backward=0.02), X, phase="train", **FEW)
    rows = {each.path: each for each in result.layers()}
    assert rows["1"].total_ns - rows["1"].backward_total_ns >= 10 * MS > rows["1"].backward_total_ns
    assert rows[""].backward_total_ns >= rows["2"].backward_self_ns >= 20 * MS
    assert tb.profile(workloads.small(), X, **FEW).layers()[0].backward_total_ns is None


def test_the_engines_work_after_a_node_goes_to_its_layer_but_not_that_between_passes():
    class SlowAfterItsNode(torch.nn.Module):
        def forward(self, x):
            y = x.sin()
            y.grad_fn.register_hook(lambda *_: time.sleep(0.01))
            return y

    class TwoPasses(torch.nn.Sequential):
        def forward(self, x):
            loss = super().forward(x).sum()
            loss.backward(retain_graph=True)
            time.sleep(0.1)
            loss.backward(retain_graph=True)
            return loss

    model = TwoPasses(torch.nn.Linear(8, 8), SlowAfterItsNode())
    result = tb.profile(model, "2x8", phase="train", iterations=4, warmup=1)
    rows = {each.path: each for each in result.layers()}
    assert rows["1"].backward_self_ns >= 30 * MS  # the step's own pass is the third
    assert rows[""].self_ns - rows[""].backward_self_ns >= 100 * MS


@pytest.mark.parametrize(
    "wrapped", [lambda loader: loader, lambda loader: (e for e in iter(loader))]
)
def test_prefetching_does_not_hide_the_wait_for_data(tmp_path, wrapped):
    """A step takes 10 ms of every 40. Its workers have 8 batches ready after any pause."""
    model = workloads.delayed()
    trained = tb.benchmark_training(model, wrapped(workloads.starving_loader()), **FEW)
    assert "waits_for_data" in codes(trained) and trained.summary.p0 > 30 * MS
    traced = tb.trace(model, wrapped(workloads.starving_loader()), tmp_path)
    for result in (trained, traced):
        assert 0.4 < result.benchmarks[0].metrics["data_share"] < 0.8


def test_a_rivals_turn_does_not_hide_it_either():
    slow = tb.Variant(workloads.delayed(0.2), X)
    result = tb.compare(
        slow, workloads.delayed(), inputs=workloads.starving_loader(), phase="train", **FEW
    )
    assert result.benchmarks[1].series[0].summary.p0 > 30 * MS


def test_short_data():
    loader = DataLoader(workloads.SlowData(0, length=3), num_workers=1)
    assert "short_epoch" in codes(tb.benchmark_training(workloads.delayed(0), loader, **FEW))
    with pytest.raises(UsageError, match="only 2 batches"):
        tb.benchmark_training(workloads.small(), iter([(X, Y)] * 2), **FEW)


def test_a_trace_of_training_names_the_backward_pass_and_holds_the_gradients(tmp_path):
    model = nn.Sequential(*(nn.Linear(100, 100) for _ in range(4)), workloads.Delay(0, 0.02))
    (traced,) = tb.trace(model, "1x100", tmp_path, train=True).benchmarks
    assert min(traced.phase("traced_backward").samples) >= 20 * MS
    assert traced.metrics["peak_bytes"] >= sum(each.nbytes for each in model.parameters())


def test_two_ranks(tmp_path):
    """The second rank is 20 ms slower, which the first can only learn by waiting for it."""
    (tmp_path / "uneven.py").write_text(
        "import os, torch, workloads\n"
        "def build():\n"
        "    model = workloads.delayed(0.01 + 0.02 * int(os.environ['RANK']))\n"
        "    model.unused = torch.nn.Parameter(torch.ones(1))\n"
        "    return model\n"
        "def data():\n"
        "    return torch.utils.data.DataLoader(workloads.SlowData(0), 4, num_workers=2)\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    words = "-m torchbench_native train uneven.py:build --data uneven.py:data --accumulate 2"
    words += " --iter 6 --warmup 0 --format json"
    done = subprocess.run([*launch, *words.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (found,) = json.loads(done.stdout)["benchmarks"]
    means = {each["phase"]: each["summary"]["mean"] for each in found["series"]}
    metrics = found["metrics"]
    assert found["settings"]["ranks"] == 2 and means["step"] > means["step_without_ddp"] + 10 * MS
    assert metrics["communication_ns"] == pytest.approx(means["step"] - means["step_without_ddp"])
    assert metrics["scaling"] == pytest.approx(2 * means["step_alone"] / means["step"])
    assert metrics["samples_per_second"] == pytest.approx(2 * 2 * 4 / (means["step"] / 1e9))
