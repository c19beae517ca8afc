"""Hooks on torch that report when a script loads data, calls a model, and trains.

A hook on every module would slow a small model by several percent. So `nn.Module.__call__` is
hooked only until the loop is found, and after that only the outermost modules are.
"""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from torchbench_native.host.scripts.imports import ImportWatch
from torchbench_native.models import frames
from torchbench_native.models.torch_private import jit_internals, module_internals, torch_modules

Function = Callable[..., Any]
DATA, FORWARD, BACKWARD, OPTIMIZER, OTHER, CHECKPOINT = range(6)
PART_NAMES = ("data", "forward", "backward", "optimizer", "other", "other")
_OPAQUE = (DATA, BACKWARD, CHECKPOINT)  # all that runs inside these belongs to them
_LOSSES_KEPT = 3


class Listener:
    """Hears the parts of the main thread's work. It may hold the script by not returning."""

    def began(self, part: int, subject: Any, arguments: tuple[Any, ...]) -> None:
        """A part begins. `subject` is the loader or its iterator, the model or the optimiser."""

    def ended(self, part: int, subject: Any, result: Any) -> None:
        """A part has ended, and `Hooks.part` is the one around it again."""

    def step_function_returned(self) -> None:
        """The function that --step names has returned."""


def is_model(subject: object) -> bool:
    """Whether an outermost call is that of a model, and not of a loss or a transform."""
    if not isinstance(subject, torch.nn.Module):
        return True  # a compiled function
    if type(subject).__module__.startswith(("torchmetrics", "torchvision.transforms")):
        return False
    if type(subject).__module__ == torch.nn.MSELoss.__module__:  # a loss may hold class weights
        return False
    holds_code = isinstance(subject, torch.jit.ScriptModule | torch.fx.GraphModule)
    contents = (subject.parameters(), subject.buffers(), subject.children())
    return holds_code or any(next(each, None) is not None for each in contents)


def _is_forward(module: torch.nn.Module) -> bool:
    return is_model(module) or "Loss" in type(module).__name__


class Hooks:
    """Installs the hooks, for the rest of the process."""

    def __init__(self, imports: ImportWatch) -> None:
        self.listener = Listener()
        self.on_new_model: Callable[[torch.nn.Module], None] = lambda _model: None
        self.optimizers_made = 0
        self.losses = [0.0]  # summed over each of the first steps; the last is incomplete
        # The outermost modules, each with the name that the script has for it.
        self.modules = weakref.WeakKeyDictionary[torch.nn.Module, str]()
        self._stack, self._thread = [OTHER], threading.get_ident()
        self._plain_call, self._watches_every_module = torch.nn.Module.__call__, True
        self._optimizer_depth = self._optimizer_steps = 0
        self._hook_training()
        self._hook_loaders()
        self._hook_compile()
        self._any_module_call = self._module_call_hook()
        self._set_module_call(self._any_module_call)
        # The compiler remembers nn.Module.__call__ as it is imported.
        imports.around(torch_modules.COMPILER, self._without_module_hook)
        imports.after("transformers.generation.utils", self._hook_generate)
        os.register_at_fork(after_in_child=self._after_fork)

    @property
    def part(self) -> int:
        return self._stack[-1]

    def is_listening(self) -> bool:
        return not torch.compiler.is_compiling() and threading.get_ident() == self._thread

    def _hears(self, part: int) -> bool:
        return self.is_listening() and self._stack[-1] != part and self._stack[-1] not in _OPAQUE

    def _begin(self, part: int, subject: object, arguments: tuple[Any, ...]) -> None:
        self.listener.began(part, subject, arguments)
        self._stack.append(part)

    def _end(self, subject: object, result: object) -> None:
        self.listener.ended(self._stack.pop(), subject, result)

    def run(
        self, part: int, subject: object, function: Function, args: tuple[Any, ...], kwargs: Any
    ) -> Any:
        if not self._hears(part):
            return function(*args, **kwargs)
        self._begin(part, subject, (*args, *kwargs.values()))
        result = None
        try:
            if self._watches_every_module and part != OTHER:
                with self._without_module_hook():
                    return (result := function(*args, **kwargs))
            return (result := function(*args, **kwargs))
        finally:
            self._end(subject, result)

    def _hook_method(self, owner: Any, name: str, part: int) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            return self.run(part, args[0], original, args, kwargs)

        setattr(owner, name, hooked)

    def stop(self) -> None:
        """Stops listening for good, as a process that is not the one to be measured does."""
        if self._thread:
            self._thread, self._watches_every_module = 0, False
            self._set_module_call(self._plain_call)

    def _after_fork(self) -> None:
        if self._stack[-1] == OTHER and self._watches_every_module:
            self._thread = threading.get_ident()  # the child may be the one that trains
        else:
            self.stop()

    # Models

    def _set_module_call(self, call: Function) -> None:
        torch.nn.Module.__call__ = call  # type: ignore[method-assign]

    @contextlib.contextmanager
    def _without_module_hook(self) -> Iterator[None]:
        was_hooked = torch.nn.Module.__call__ is self._any_module_call
        self._set_module_call(self._plain_call)
        try:
            yield
        finally:
            if was_hooked and self._watches_every_module:
                self._set_module_call(self._any_module_call)

    def _note_module(self, module: torch.nn.Module) -> None:
        if module not in self.modules:
            self.modules[module] = frames.name_for(module)
            if is_model(module):
                self.on_new_model(module)

    def _module_call_hook(self) -> Function:
        plain = self._plain_call

        def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not self._hears(FORWARD) or jit_internals.is_tracing() or not _is_forward(module):
                return plain(module, *args, **kwargs)
            self._note_module(module)
            return self.run(FORWARD, module, functools.partial(plain, module), args, kwargs)

        return call

    def watch_only_known_modules(self) -> None:
        self._watches_every_module = False
        self._set_module_call(self._plain_call)
        wrappers = [each for each in self.modules if module_internals.runs_copies(each)]
        inside = {id(e) for wrapper in wrappers for e in wrapper.modules() if e is not wrapper}
        for module in [each for each in self.modules if id(each) not in inside]:
            module_internals.wrap_call(module, self._known_module_call)

    def _known_module_call(
        self, module: torch.nn.Module, call: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        return self.run(FORWARD, module, call, args, kwargs)

    def _hook_compile(self) -> None:
        """Treats a compiled function as a model, so that the compiler never sees our hook."""
        original = torch.compile

        @functools.wraps(original)
        def compile(model: Any = None, **options: Any) -> Any:
            compiled = original(model, **options)
            if model is None or isinstance(compiled, torch.nn.Module):
                return compiled

            @functools.wraps(compiled)
            def call(*args: Any, **kwargs: Any) -> Any:
                return self.run(FORWARD, compiled, compiled, args, kwargs)

            return call

        torch.compile = compile

    def _hook_generate(self) -> None:
        """Treats a whole generation as one call of the model, and not each token."""
        mixin = sys.modules["transformers.generation.utils"].GenerationMixin
        original = mixin.generate

        @functools.wraps(original)
        def generate(model: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            self._note_module(model)
            return self.run(FORWARD, model, functools.partial(original, model), args, kwargs)

        mixin.generate = generate

    # Data

    def _hook_loaders(self) -> None:
        self._hook_method(torch.utils.data.DataLoader, "__iter__", DATA)
        self._hook_method(module_internals.loader_iterator_class(), "__next__", DATA)

    # Training

    def _hook_training(self) -> None:
        backward, make = torch.autograd.backward, torch.optim.Optimizer.__init__
        scaler_step = torch.amp.GradScaler.step

        @functools.wraps(backward)
        def hooked_backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if self._hears(BACKWARD) and len(self.losses) <= _LOSSES_KEPT:
                self._note_loss(tensors)
            return self.run(BACKWARD, None, backward, (tensors, *args), kwargs)

        @functools.wraps(make)
        def hooked_make(*args: Any, **kwargs: Any) -> None:
            self.optimizers_made += 1
            make(*args, **kwargs)

        @functools.wraps(scaler_step)
        def hooked_scaler_step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            steps, result = self._optimizer_steps, scaler_step(scaler, optimizer, *args, **kwargs)
            if steps == self._optimizer_steps:  # it was skipped, but the loop went round
                self._before_step(optimizer, (), {})
                self._after_step(optimizer, (), {})
            return result

        torch.autograd.backward = hooked_backward
        torch.optim.Optimizer.__init__ = hooked_make  # type: ignore[method-assign]
        torch.amp.GradScaler.step = hooked_scaler_step  # type: ignore[assignment, method-assign]
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

    def _note_loss(self, loss: object) -> None:
        if isinstance(loss, torch.Tensor) and loss.numel() == 1 and not loss.is_meta:
            self.losses[-1] += loss.detach().item()
        if not self.optimizers_made:
            self.losses.append(0.0)

    def _as_the_scripts_own(self, value: Any) -> Any:
        """Wraps a closure, which holds Lightning's whole training step, to keep it apart."""
        if not callable(value):
            return value
        return lambda *args, **kwargs: self.run(OTHER, None, value, args, kwargs)

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if self._hears(OPTIMIZER) and not self._optimizer_depth:
            self._begin(OPTIMIZER, optimizer, ())
            self._optimizer_depth = 1
            if "closure" in kwargs:
                return args, kwargs | {"closure": self._as_the_scripts_own(kwargs["closure"])}
            return (*args[:1], *map(self._as_the_scripts_own, args[1:2]), *args[2:]), kwargs
        if self._is_in_a_step():  # one optimiser wraps another
            self._optimizer_depth += 1
        return None

    def _is_in_a_step(self) -> bool:
        return self.is_listening() and self._stack[-1] == OPTIMIZER

    def _after_step(self, optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if self._is_in_a_step():
            self._optimizer_depth -= 1
            if not self._optimizer_depth:
                self._optimizer_steps += 1
                if len(self.losses) <= _LOSSES_KEPT:
                    self.losses.append(0.0)
                self._end(optimizer, None)
