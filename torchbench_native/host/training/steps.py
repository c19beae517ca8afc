"""One training step: ours, made of a loss and an optimiser, or else the caller's own function."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import optimizer as optimizer_hooks

from torchbench_native.errors import UsageError
from torchbench_native.host import autocast, batches
from torchbench_native.host.feeding import Feed
from torchbench_native.host.training import losses, optimizers
from torchbench_native.host.training.clock import StepClock
from torchbench_native.host.training.snapshot import Snapshot
from torchbench_native.models import config_inputs, torch_private, trees
from torchbench_native.models.input_values import Arguments, torch_dtype
from torchbench_native.models.runnable import Runnable
from torchbench_native.results.contents import Settings
from torchbench_native.spec import ModelSpec

NextBatch = Callable[[], Any] | None  # None where every step has the same arguments


class Step:
    """It tells its clock of each part. `modules` and `optimizers` are whole after `prepare`."""

    def __init__(self, clock: StepClock) -> None:
        self._clock = clock
        self.modules: list[torch.nn.Module] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.first_batch: Arguments | None = None  # of a loader, on the meta device

    def _note_batch(self, arguments: Arguments) -> None:
        if self.first_batch is None:
            self.first_batch = trees.map_tensors(lambda each: each.to("meta"), arguments)

    def prepare(self, fixed: Arguments, next_batch: NextBatch) -> None:
        """Off the clock, before the first step."""

    def run(self, fixed: Arguments, next_batch: NextBatch) -> torch.Tensor:
        """Returns the loss, detached."""
        raise NotImplementedError

    def conditions(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def settings(self) -> Settings:
        return {"optimizer": " and ".join(map(optimizers.described, self.optimizers))}


class OurStep(Step):
    """It ends by dropping the gradients, which is part of the optimiser's time."""

    def __init__(
        self, clock: StepClock, spec: ModelSpec, model: Runnable, feed: Feed, kept: Snapshot | None
    ) -> None:
        super().__init__(clock)
        assert model.module is not None and model.function is not None
        self._spec, self._model, self._device = spec, model, feed.device
        self.network: Any = model.function  # or a wrapper, among ranks
        self._optimizer = optimizers.make_optimizer(spec.work.optimizer, model.module, spec.name)
        self.modules, self.optimizers = [model.module], [self._optimizer]
        self._needs_closure = optimizers.needs_closure(self._optimizer)
        if kept:
            kept.add_optimizer(self._optimizer)
        tensors = trees.tensors(feed.turns[0])
        # What a model of transformers gives without its own loss is seldom a score for each word.
        is_plain = not config_inputs.is_from_transformers(torch_private.uncompiled(model.module))
        takes_tokens = bool(tensors) and not tensors[0].is_floating_point()
        self.loss = losses.Loss(spec, takes_tokens and (is_plain or spec.work.loss is not None))
        self._target = self._placed(spec.work.target)
        self._scaler, self._forward = None, self._loss_of
        if asked := spec.runtime_options.autocast:
            dtype = autocast.dtype_for(asked, feed.device)
            self._forward = autocast.with_autocast(self._loss_of, dtype, feed.device)
            scales = dtype == torch.float16 and not self._needs_closure
            if scales and (spec.observer is None or spec.observer.allocates):
                self._scaler = torch.amp.GradScaler(feed.device.type)
        for turn in feed.turns:
            self._hand_target_over(turn, self._target)

    def _placed(self, value: Any) -> Any:
        return batches.placed(value, self._device, torch_dtype(self._spec.runtime_options.dtype))

    def _hand_target_over(self, arguments: Arguments, target: Any) -> None:
        """To a model that computes its own loss."""
        if self._spec.work.loss is not None:
            return
        free = self._model.parameters[len(arguments.args) :]
        if target is None:
            losses.add_labels(arguments, self._model)
        elif name := next((each for each in batches.TARGET_NAMES if each in free), None):
            arguments.kwargs = {name: target} | arguments.kwargs

    def _batch(self, fixed: Arguments, next_batch: NextBatch) -> tuple[Arguments, Any]:
        if next_batch is None:
            return fixed, self._target
        arguments, target = batches.with_target(self._placed(next_batch()), self._model)
        self._note_batch(arguments)
        self._hand_target_over(arguments, target)
        return arguments, target

    def _loss_of(self, arguments: Arguments, target: Any) -> torch.Tensor:
        return self.loss(self.network(*arguments.args, **arguments.kwargs), target)

    def _gradients(self, batch: Callable[[], tuple[Arguments, Any]]) -> torch.Tensor:
        begin, count = self._clock.begin, self._spec.work.accumulate or 1
        for left in reversed(range(count)):
            begin("data")
            arguments, target = batch()
            begin("forward")
            waits = left and hasattr(self.network, "no_sync")  # ranks meet after the last batch
            with self.network.no_sync() if waits else contextlib.nullcontext():
                loss = self._forward(arguments, target)
                begin("backward")
                share = loss / count if count > 1 else loss
                (self._scaler.scale(share) if self._scaler else share).backward()
        begin("optimizer")
        return loss.detach()

    def _run_with_closure(self, fixed: Arguments, next_batch: NextBatch) -> torch.Tensor:
        self._clock.begin("data")
        same = [self._batch(fixed, next_batch) for _ in range(self._spec.work.accumulate or 1)]

        def closure() -> Any:
            self._optimizer.zero_grad()
            return self._gradients(functools.partial(next, iter(same)))

        self._clock.begin("optimizer")
        return torch.as_tensor(self._optimizer.step(closure))

    def run(self, fixed: Arguments, next_batch: NextBatch) -> torch.Tensor:
        if self._needs_closure:
            loss = self._run_with_closure(fixed, next_batch)
        else:
            loss = self._gradients(lambda: self._batch(fixed, next_batch))
            if self._scaler:
                self._scaler.step(self._optimizer)
                self._scaler.update()
            else:
                self._optimizer.step()
        self._optimizer.zero_grad()
        return loss

    def has_unused_parameters(self, fixed: Arguments, next_batch: NextBatch) -> bool:
        self._gradients(lambda: self._batch(fixed, next_batch))
        unused = any(e.requires_grad and e.grad is None for e in self.modules[0].parameters())
        self.modules[0].zero_grad()
        return unused

    def settings(self) -> Settings:
        own: Settings = {"loss": self.loss.name, "accumulate": self._spec.work.accumulate or 1}
        return super().settings() | own


class OwnStep(Step):
    """Hooks tell when it is in a backward pass or an optimiser's step. The rest is `forward`."""

    def __init__(
        self, clock: StepClock, spec: ModelSpec, model: Runnable, kept: Snapshot | None
    ) -> None:
        super().__init__(clock)
        work, function = spec.work, spec.work.step or model.function
        assert function is not None
        given = {"loss": work.loss, "accumulate": work.accumulate, "target": work.target}
        given["autocast"] = spec.runtime_options.autocast or None
        if not isinstance(work.optimizer, torch.optim.Optimizer):
            given["optimizer"] = work.optimizer
        if idle := [name for name, value in given.items() if value is not None]:
            cause = f"{spec.name} has a step of its own, so {idle[0]} would have no effect."
            raise UsageError(cause, "Leave it out, or give a module and no step.")
        if work.step and spec.runtime_options.compile:
            function = torch.compile(function, mode=spec.runtime_options.compile_mode)
        self._name, self._function, self._kept = spec.name, function, kept
        parameters = inspect.signature(function).parameters.values()
        self._needs = sum(each.default is each.empty for each in parameters)
        self._takes_any = bool(parameters)
        self._loss: torch.Tensor | None = None
        self.modules = [] if model.module is None else [model.module]

    def _found(self, thing: Any, *_: Any) -> None:
        if isinstance(thing, torch.optim.Optimizer) and thing not in self.optimizers:
            self.optimizers.append(thing)
            if self._kept:
                self._kept.add_optimizer(thing)
        elif isinstance(thing, torch.nn.Module) and thing not in self._modules_seen:
            self._modules_seen |= set(thing.modules())
            self.modules.append(thing)
            if self._kept:
                self._kept.add_module(thing)

    def prepare(self, fixed: Arguments, next_batch: NextBatch) -> None:
        """One step shows which modules and optimisers it uses, just before it changes them."""
        self._modules_seen = {each for module in self.modules for each in module.modules()}
        with (
            torch_private.running_eagerly(),  # or the hook would be compiled in
            torch.nn.modules.module.register_module_forward_pre_hook(self._found),
        ):
            self.run(fixed, next_batch)

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        begin, backward = self._clock.begin, torch.autograd.backward

        def timed_backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            torch.autograd.backward = backward  # checkpointing calls it again, from within
            begin("backward")
            try:
                backward(tensors, *args, **kwargs)
            finally:
                torch.autograd.backward = marked
            begin("forward")
            self._loss = trees.tensors(tensors)[0].detach()

        def before_update(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            self._found(optimizer)
            begin("optimizer")

        marked, before = map(torch.compiler.disable, (timed_backward, before_update))
        after = torch.compiler.disable(lambda *_: begin("forward"))
        torch.autograd.backward = marked
        try:
            with (
                optimizer_hooks.register_optimizer_step_pre_hook(before),
                optimizer_hooks.register_optimizer_step_post_hook(after),
            ):
                yield
        finally:
            torch.autograd.backward = backward

    def run(self, fixed: Arguments, next_batch: NextBatch) -> torch.Tensor:
        self._clock.begin("data")
        arguments, self._loss = fixed, None
        if next_batch is not None:
            batch = next_batch()
            is_spread = self._needs > 1 and isinstance(batch, list | tuple)
            arguments = Arguments(tuple(batch) if is_spread else (batch,), {})
            self._note_batch(arguments)
        self._clock.begin("forward")
        if self._takes_any:
            self._function(*arguments.args, **arguments.kwargs)
        else:
            self._function()
        if self._loss is None:
            cause = f"The step of {self._name} never called backward()."
            raise UsageError(
                cause, "Give the module itself, or a function that makes a whole step."
            )
        return self._loss
