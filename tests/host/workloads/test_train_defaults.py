"""Models and steps that plain AdamW, plain DDP or a plain restore would get wrong."""

import copy
import functools
import random
import time
from types import SimpleNamespace

import numpy
import pytest
import torch
from simulation import codes
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler, swa_utils

import torchbench_native as tb
from torchbench_native.host.workloads.train import skipping

MS = 1e6
FEW = {"iterations": 2, "warmup": 1}
X = torch.linspace(-1, 1, 48).reshape(6, 8)


@pytest.mark.parametrize("settings", [{}, {"optimizer": "rmsprop"}, {"autocast": "float16"}])
def test_float16_weights_are_updated_through_float32_copies(settings):
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 4)).half()  # with rows that are unused
    result = tb.benchmark_training(model, torch.arange(3), 4, warmup=0, **settings)
    (found,) = result.benchmarks
    assert "nan_loss" not in codes(result) and "float32 master" in found.settings["optimizer"]
    count, parts = 9 * 8 + 8 * 4 + 4, found.metrics["memory_parts"]
    copies = 2 if "optimizer" in settings else 3  # the master, and the optimiser's moments
    assert (parts["weights"], parts["optimizer_state"]) == (2 * count, 4 * copies * count + 3 * 4)


def test_float16_weights_follow_those_of_a_float32_loop():
    model, seen = nn.Linear(8, 4).half(), []
    twin = copy.deepcopy(model).float()
    model.register_forward_pre_hook(lambda own, _: seen.append(own.weight.detach().float()))
    settings = {"optimizer": "adamw,lr=0.01", "loss": lambda output: output.sum(), "warmup": 0}
    tb.benchmark_training(model, X.half() + 2, 4, **settings)
    optimizer = torch.optim.AdamW(twin.parameters(), lr=0.01)
    for _ in range(3):
        twin(X + 2).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(seen[3], twin.weight.detach(), atol=1e-3, rtol=0)


class LooksUpSparsely(nn.Linear):
    def forward(self, ids):
        return functional.embedding(ids, self.weight, sparse=True)


@pytest.mark.parametrize(
    ("model", "optimizers"),
    [
        (
            nn.Sequential(nn.EmbeddingBag(9, 8, sparse=True), nn.Linear(8, 1)),
            "AdamW and SparseAdam",
        ),
        (LooksUpSparsely(8, 9, bias=False), "SparseAdam"),
    ],
)
def test_sparse_gradients_get_their_own_optimiser(model, optimizers):
    ids, seen = torch.tensor([[1, 2], [3, 4]]), []

    def note(own, _):
        seen.append([each.detach().clone() for each in own.parameters()])

    with model.register_forward_pre_hook(note):
        result = tb.benchmark_training(model, ids, **FEW)
    assert result.benchmarks[0].settings["optimizer"] == optimizers
    assert not any(map(torch.equal, seen[0], seen[1]))
    with pytest.raises(tb.UsageError, match="Adam cannot update"):
        tb.benchmark_training(model, ids, optimizer="adam", **FEW)


@pytest.mark.parametrize("by_keyword", [False, True])
def test_the_passes_within_a_closure_are_not_the_optimisers_time(by_keyword):
    class Twice(torch.optim.SGD):
        def step(self, closure):
            closure()
            time.sleep(0.005)
            closure()
            super().step()
            time.sleep(0.005)

    model = nn.Linear(8, 1)
    optimizer = Twice(model.parameters())

    def closure():
        time.sleep(0.02)
        model(X).sum().backward()

    def step():
        optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)

    (found,) = tb.benchmark_training(step, **FEW).benchmarks
    assert min(found.phase("forward").samples) >= 40 * MS
    assert min(found.phase("optimizer").samples) >= 10 * MS


class WarmUp:
    """A hand-written schedule, without a state_dict."""

    def __init__(self, optimizer):
        self.optimizer, self.count = optimizer, 0

    def advance(self):
        self.count += 1
        self.optimizer.param_groups[0]["lr"] = self.count / 1000


class Average:
    """A hand-written moving average, which replaces its tensors."""

    def __init__(self, model):
        self.shadow, self.updates = copy.deepcopy(model.state_dict()), 0

    def update(self, model):
        self.updates += 1
        for name, value in model.state_dict().items():
            self.shadow[name] = (self.shadow[name] + value) / 2


def advance(run, losses):
    run.warm_up.advance()
    loss = run.model(X).square().mean()
    run.scaler.scale(loss).backward()
    run.scaler.step(run.optimizer)
    run.scaler.update()
    run.optimizer.zero_grad()
    losses.append(loss.item())
    run.schedulers["main"].step()
    if len(losses) % 3 == 0:
        run.schedulers["plateau"].step(1.0)
        run.swa.update_parameters(run.model)
    run.average.update(run.model)
    for kept, weight in zip(run.copies, run.model.parameters(), strict=True):
        kept.lerp_(weight.detach(), 0.5)


@pytest.mark.parametrize("reached", ["through a function", "as a partial"])
def test_training_goes_on_as_if_it_had_not_been_measured(reached):
    def start():
        torch.manual_seed(0)
        model = nn.Linear(8, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        stages = [lr_scheduler.LinearLR(optimizer), lr_scheduler.StepLR(optimizer, 2)]
        return SimpleNamespace(
            model=model,
            optimizer=optimizer,
            warm_up=WarmUp(optimizer),
            scaler=torch.amp.GradScaler("cpu", growth_interval=2),
            schedulers={
                "main": lr_scheduler.SequentialLR(optimizer, stages, [2]),
                "plateau": lr_scheduler.ReduceLROnPlateau(optimizer),
            },
            swa=swa_utils.AveragedModel(model),
            average=Average(model),
            copies=[each.detach().clone() for each in model.parameters()],
        )

    def state(run):
        saved = (run.scaler, *run.schedulers.values())
        tensors = run.model.state_dict(), run.swa.state_dict(), run.average.shadow, run.copies
        numbers = run.warm_up.count, run.average.updates, run.optimizer.param_groups[0]["lr"]
        return repr(([each.state_dict() for each in saved], numbers, tensors))

    measured, untouched, losses = start(), start(), []
    steps = {"through a function": lambda: advance(measured, losses)}
    tb.benchmark_training(steps.get(reached, functools.partial(advance, measured, losses)), **FEW)
    assert len(losses) > 3 and state(measured) == state(untouched)
    for run in (measured, untouched):
        advance(run, [0, 0])
    assert state(measured) == state(untouched)


class Skips(nn.Sequential):
    def __init__(self, skips):
        super().__init__(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8))
        self.skips = skips

    def forward(self, x):
        return self[0](x) if self.skips(self) else super().forward(x)


def every_hundredth(module):
    module.calls = getattr(module, "calls", 0) + 1
    return module.calls % 100 == 0


@pytest.mark.parametrize(
    ("skips", "expected"),
    [
        (lambda _: False, False),
        (lambda _: True, True),
        (lambda _: torch.rand(()) < 1e-9, True),
        (lambda _: random.random() < 1e-9, True),
        (lambda _: numpy.random.rand() < 1e-9, True),
        (every_hundredth, True),
    ],
)
def test_a_model_that_may_skip_a_layer_is_known_before_it_does(skips, expected):
    model = Skips(skips)
    assert skipping.may_skip_weights(model, lambda: lambda: model(X).sum()) == expected
