"""One training step: either ours, built from a loss and an optimiser, or the caller's own."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import optimizer as optimizer_hooks

from torchbench_native.errors import UsageError
from torchbench_native.host import autocast
from torchbench_native.host.inputs import batches
from torchbench_native.host.inputs.feeding import Feed
from torchbench_native.host.workloads.train import labels, losses, optimizers, skipping
from torchbench_native.host.workloads.train.clock import StepClock
from torchbench_native.host.workloads.train.snapshot import Snapshot
from torchbench_native.host.workloads.train.update import Update
from torchbench_native.models import trees
from torchbench_native.models.inputs import config_inputs
from torchbench_native.models.inputs.input_values import Arguments, torch_dtype
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.results.contents import Settings
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec

NextBatch = Callable[[], Any] | None  # None where every step has the same arguments
_NOTABLY_UNTRAINED = 0.1  # the share of weights without a gradient above which there is a notice


class Step:
    """A training step that reports the start of each part to its clock.

    `modules` and `optimizers` are complete only after `prepare`.
    """

    def __init__(self, clock: StepClock) -> None:
        self._clock = clock
        self.modules: list[torch.nn.Module] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.first_batch: Arguments | None = None  # the loader's first batch, on the meta device
        self.autocast_dtype: torch.dtype | None = None
        self.master_weights: list[torch.Tensor] = []  # float32 copies of float16 weights
        self.notices: list[Notice] = []
        self._batches = self._rows = 0

    def _note_batch(self, arguments: Arguments) -> None:
        if self.first_batch is None:
            self.first_batch = trees.map_tensors(lambda each: each.to("meta"), arguments)
        self._batches += 1
        self._rows += batches.rows_in(arguments) or 0

    @property
    def usual_rows(self) -> int | None:
        """The mean batch size of the loader, or None if that is not close to a whole number."""
        mean = self._rows / self._batches
        return round(mean) if mean and abs(round(mean) / mean - 1) < 0.02 else None

    def prepare(self, fixed: Arguments, next_batch: NextBatch) -> None:
        """Runs untimed set-up before the first step."""

    def run(self, fixed: Arguments, next_batch: NextBatch) -> torch.Tensor:
        """Returns the loss, detached."""
        raise NotImplementedError

    def conditions(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def settings(self) -> Settings:
        return {"optimizer": " and ".join(map(optimizers.described, self.optimizers))}


class OurStep(Step):
    """The built-in step. It ends by clearing the gradients, which counts as optimiser time."""

    def __init__(
        self, clock: StepClock, spec: ModelSpec, model: Runnable, feed: Feed, kept: Snapshot | None
    ) -> None:
        super().__init__(clock)
        assert model.module is not None and model.function is not None
        self._spec, self._model, self._device = spec, model, feed.device
        self.network: Any = model.function  # replaced by a DDP wrapper under torchrun
        self._update = Update(spec, model.module)
        self.modules, self.optimizers = [model.module], self._update.optimizers
        self.master_weights = [*self._update.masters.values()]
        if kept:  # the caller's optimiser may have hooks that advance a scheduler
            kept.add_all_reached_by(spec.work.optimizer, spec.work.loss)
            kept.add_optimizer(self.optimizers[0])
        tensors = trees.tensors(feed.turns[0])
        # A transformers model without its own loss seldom returns a score for each token.
        is_plain = not config_inputs.is_from_transformers(
            compile_internals.uncompiled(model.module)
        )
        takes_tokens = bool(tensors) and not tensors[0].is_floating_point()
        self.loss = losses.Loss(spec, takes_tokens and (is_plain or spec.work.loss is not None))
        self._target = self._placed(spec.work.target)
        self._untrained_share: float | None = None
        self._scaler, self._forward = None, self._loss_of
        if asked := spec.runtime_options.autocast:
            self.autocast_dtype = dtype = autocast.dtype_for(asked, feed.device)
            self._forward = autocast.with_autocast(self._loss_of, dtype, feed.device)
            scales = dtype == torch.float16 and not self._update.needs_closure
            if scales and spec.allocates:
                # At the default scale, the first steps overflow and so skip the optimiser.
                self._scaler = torch.amp.GradScaler(feed.device.type, init_scale=1.0)
        for turn in feed.turns:
            self._hand_target_over(turn, self._target)

    def _placed(self, value: Any) -> Any:
        return batches.placed(value, self._device, torch_dtype(self._spec.runtime_options.dtype))

    def _hand_target_over(self, arguments: Arguments, target: Any) -> None:
        """Passes the target, or random labels, to a model that computes its own loss."""
        if self._spec.work.loss is not None:
            for key in set(batches.TARGET_NAMES) - set(self._model.required):
                if target is not None and arguments.kwargs.get(key) is target:
                    # Otherwise the model's own loss would be its first output.
                    del arguments.kwargs[key]
            return
        free = self._model.parameters[len(arguments.args) :]
        if target is None:
            labels.add_labels(arguments, self._model)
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
            # Ranks synchronise only after the last batch.
            waits = left and hasattr(self.network, "no_sync")
            with self.network.no_sync() if waits else contextlib.nullcontext():
                loss = self._forward(arguments, target)
                begin("backward")
                share = loss / count if count > 1 else loss
                (self._scaler.scale(share) if self._scaler else share).backward()
        begin("optimizer")
        if self._untrained_share is None:
            self._look_at_gradients()
            self._update.fit_to_gradients()
        return loss.detach().clone()  # a CUDA graph overwrites its outputs

    def _look_at_gradients(self) -> None:
        weights = [each for each in self.modules[0].parameters() if each.requires_grad]
        idle = sum(each.numel() for each in weights if each.grad is None)
        self._untrained_share = share = idle / max(1, sum(each.numel() for each in weights))
        if share > _NOTABLY_UNTRAINED:
            message = f"{share:.0%} of the trainable weights of {self._spec.name} get no gradient."
            advice = (
                "The timed step leaves out their work. If that is not intended, give another "
                "--loss."
            )
            self.notices.append(Notice("untrained_weights", message, advice))

    def _run_with_closure(self, fixed: Arguments, next_batch: NextBatch) -> torch.Tensor:
        self._clock.begin("data")
        same = [self._batch(fixed, next_batch) for _ in range(self._spec.work.accumulate or 1)]

        def closure() -> Any:
            self._update.drop_gradients()
            return self._gradients(functools.partial(next, iter(same)))

        self._clock.begin("optimizer")
        return torch.as_tensor(self.optimizers[0].step(closure))

    def run(self, fixed: Arguments, next_batch: NextBatch) -> torch.Tensor:
        if self._update.needs_closure:
            loss = self._run_with_closure(fixed, next_batch)
        else:
            loss = self._gradients(lambda: self._batch(fixed, next_batch))
            self._update.run(self._scaler)
        self._update.drop_gradients()
        return loss

    def may_skip_weights(self, fixed: Arguments, next_batch: NextBatch) -> bool:
        def next_pass() -> Callable[[], torch.Tensor]:
            return functools.partial(self._forward, *self._batch(fixed, next_batch))

        with compile_internals.running_eagerly():
            return skipping.may_skip_weights(self.modules[0], next_pass)

    def settings(self) -> Settings:
        accumulate = self._spec.work.accumulate or 1
        return {"optimizer": str(self._update), "loss": self.loss.name, "accumulate": accumulate}


class OwnStep(Step):
    """The caller's own step function.

    Hooks detect its backward passes and optimiser steps. All other time counts as `forward`.
    """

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
            raise UsageError(cause, "Leave that setting out, or give a module without a step.")
        if work.step and spec.runtime_options.compile:
            function = torch.compile(function, mode=spec.runtime_options.compile_mode)
        self._name, self._function, self._kept = spec.name, function, kept
        parameters = inspect.signature(function).parameters.values()
        self._needs = sum(each.default is each.empty for each in parameters)
        self._takes_any = bool(parameters)
        self._loss: torch.Tensor | None = None
        self.modules = [] if model.module is None else [model.module]
        if kept:  # the step may change a mode, or drop gradients, before any hook has seen them
            kept.add_all_reached_by(work.step or model.function, model.module, work.optimizer)

    def _found(self, thing: Any) -> None:
        if isinstance(thing, torch.optim.Optimizer) and thing not in self.optimizers:
            self.optimizers.append(thing)
            if self._kept:
                self._kept.add_optimizer(thing, has_our_gradients=True)
        elif isinstance(thing, torch.nn.Module) and thing not in self._modules_seen:
            self._modules_seen |= set(thing.modules())
            self.modules.append(thing)
            if self._kept:
                self._kept.add_module(thing)

    def _on_call(self, module: torch.nn.Module, *_: Any) -> None:
        self._found(module)
        weight = next(module.parameters(), None)
        if weight is not None and torch.is_autocast_enabled(weight.device.type):
            self.autocast_dtype = torch.get_autocast_dtype(weight.device.type)

    def prepare(self, fixed: Arguments, next_batch: NextBatch) -> None:
        """Runs one step to find the modules and optimisers, saving each before it is changed."""
        self._modules_seen = {each for module in self.modules for each in module.modules()}
        with (
            # Otherwise the hook would be compiled into the graph.
            compile_internals.running_eagerly(),
            torch.nn.modules.module.register_module_forward_pre_hook(self._on_call),
        ):
            self.run(fixed, next_batch)

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        clock, backward = self._clock, torch.autograd.backward
        interrupted: list[str] = []  # the parts that the running optimisers were called from

        def timed_backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            # Activation checkpointing calls backward recursively.
            torch.autograd.backward = backward
            outer = clock.part
            clock.begin("backward")
            try:
                backward(tensors, *args, **kwargs)
            finally:
                torch.autograd.backward = marked
            clock.begin(outer)
            self._loss = trees.tensors(tensors)[0].detach().clone()

        def timed_closure(closure: Any) -> Any:
            def run(*args: Any, **kwargs: Any) -> Any:
                outer = clock.part
                clock.begin("forward")
                loss = closure(*args, **kwargs)
                clock.begin(outer)
                return loss

            return run if callable(closure) else closure

        def before_update(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
            self._found(optimizer)
            interrupted.append(clock.part)
            clock.begin("optimizer")
            if "closure" in kwargs:
                return args, kwargs | {"closure": timed_closure(kwargs["closure"])}
            return (args[0], *map(timed_closure, args[1:2]), *args[2:]), kwargs

        marked, before = map(torch.compiler.disable, (timed_backward, before_update))
        after = torch.compiler.disable(lambda *_: clock.begin(interrupted.pop()))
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
                cause, "Give the module itself, or a function that runs a whole training step."
            )
        return self._loss
