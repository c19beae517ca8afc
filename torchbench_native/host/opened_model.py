"""A model that is ready to be called: its weights, inputs, device, autograd mode and state."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import torch

from torchbench_native.host import autocast, opening, precision
from torchbench_native.host.autograd_mode import AutogradMode
from torchbench_native.host.compilation import CompileWatch
from torchbench_native.host.devices.accelerators import Accelerator
from torchbench_native.host.devices.device_watch import DeviceWatch
from torchbench_native.host.inputs.feeder import Feeder
from torchbench_native.host.inputs.feeding import Feed
from torchbench_native.host.instance import Context
from torchbench_native.host.model_state import ModelState
from torchbench_native.models import runnable, state, trees
from torchbench_native.models.inputs import signatures
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.torch_private import jit_internals
from torchbench_native.options import MODEL_GROUPS, options_in
from torchbench_native.results.contents import Settings
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable

_STORED_OPTIONS = [each.name for each in options_in(*MODEL_GROUPS) if each.stored]


@dataclass(frozen=True)
class Handling:
    """What a workload or observer needs from its model. The defaults suit a plain timing."""

    feeds: bool = True  # if False, the workload passes each call's arguments itself
    protects_state: bool = True  # False avoids a copy that would page in a memory-mapped file
    is_called_again: bool = True  # if False, nothing has to be restored between calls
    keeps_calls_apart: bool = False  # each sample is one call, which finishes before the next
    looks_for_a_cache: bool = True


class OpenedModel:
    """One model in one process. Every call sees the same inputs and the same state."""

    inputs: Feeder
    devices: DeviceWatch
    state: ModelState

    def __init__(
        self, spec: ModelSpec, context: Context, loaded: opening.Loaded, handling: Handling
    ) -> None:
        self.spec, self.context, self.loaded, self.handling = spec, context, loaded, handling
        options, began = spec.runtime_options, time.monotonic_ns()
        self.runnable = opening.make_runnable(loaded.model, spec)
        loaded.model = None  # a cast copy would otherwise keep the original alive
        converts = options.dtype or options.channels_last or options.int8 or options.compile
        self.converting_ns = time.monotonic_ns() - began if converts else 0
        self.notices = [*self.runnable.notices, *self._training_graph_notices()]
        self.autograd, self.compiles = AutogradMode(spec.trains), CompileWatch()
        self.blocks = 0  # blocks of samples so far
        self.restores_state = False  # whether the state is restored before each call
        for name in self.runnable.variables.keys() - os.environ.keys():
            os.environ[name] = self.runnable.variables[name]
            context.undo.callback(os.environ.pop, name, None)

    def _training_graph_notices(self) -> list[Notice]:
        if self.spec.trains or not runnable.trains_whatever_its_mode(self.runnable):
            return []
        message = f"{self.spec.name} was captured in training mode, so its dropout or batch norm "
        message += "layers still behave as in training."
        return [Notice("training_graph", message, "Call eval() before tracing or exporting it.")]

    @property
    def module(self) -> torch.nn.Module | None:
        return self.runnable.module

    @property
    def feed(self) -> Feed:
        return self.inputs.feed

    @property
    def accelerator(self) -> Accelerator | None:
        return self.devices.accelerator

    @property
    def belongs_to_caller(self) -> bool:
        """Whether the model outlives the measurement, and so must be left as it was found."""
        return self.context.callers and self.spec.source.file is None

    def choose_inputs(self, choose: Callable[[], Feed]) -> None:
        """Sets the inputs, and the device that follows from them."""
        known = set(sys.modules)
        feed = choose()
        self.loaded.imported += [name for name in list(sys.modules) if name not in known]
        self.notices += feed.notices
        self.inputs = Feeder(self.spec.name, self.runnable, feed)
        self.threads = self.spec.process.threads or torch.get_num_threads()
        self.devices = DeviceWatch(self.spec, self.runnable, feed, self.context.undo)

    def protect_state(self) -> None:
        """Sets the model's mode, and saves whatever its calls might change."""
        handling, undo = self.handling, self.context.undo
        if self.module is not None:
            undo.enter_context(state.module_kept(self.module))
            state.set_mode(self.module, self.autograd.trains)
        # If there is only one call, a parameter is saved only just before it is written to.
        copies_parameters = self.belongs_to_caller and handling.is_called_again
        self.state = ModelState(self.runnable, handling.protects_state, copies_parameters)
        self.restores_state = self.runnable.reset is not None and handling.protects_state
        if self.belongs_to_caller:
            self.state.restore_all_on(undo)

    @property
    def autocast_dtype(self) -> torch.dtype | None:
        asked = self.spec.runtime_options.autocast
        by_torch = asked and not self.spec.runtime.takes_autocast
        return autocast.dtype_for(asked, self.feed.device) if by_torch else None

    def with_autocast(self, function: Callable[..., Any]) -> Callable[..., Any]:
        dtype = self.autocast_dtype
        return autocast.with_autocast(function, dtype, self.feed.device) if dtype else function

    def forward_pass(self) -> Callable[..., Any]:
        """The model as a Python callable."""
        own = self.runnable.runner if self.runnable.function is None else self.runnable.function
        assert own is not None
        return self.with_autocast(own)

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        """Sets the threads, device and modes, which another model here may have changed."""
        module, trains = self.module, self.autograd.trains
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)
        if module is not None and getattr(module, "training", trains) != trains:
            state.set_mode(module, trains)
        with (
            self.devices.as_current(),
            self.autograd.entered(),
            jit_internals.graph_optimizer(self.spec.runtime_options.optimize),
        ):
            try:
                yield
            except (RuntimeError, ValueError, AssertionError) as error:
                if self.runnable.rejection and re.search(self.runnable.rejection, str(error)):
                    raise self.inputs.mismatch(error) from None
                raise

    @property
    def measures_peak_by_call(self) -> bool:
        """Whether peak memory is read per call, which excludes new inputs and old gradients.

        It is not read between calls that are queued together, because that would delay the host.
        """
        return (self.inputs.renews or self.autograd.is_on) and not self.inputs.call_is_running

    @property
    def needs_preparing(self) -> bool:
        """Whether `prepare_call` must run before each call."""
        is_renewed = self.inputs.renews or self.restores_state or self.autograd.is_on
        return is_renewed or self.spec.work.flush_l2

    def drop_gradients(self) -> None:
        if self.autograd.is_on and self.module is not None:
            self.module.zero_grad()

    def prepare_call(self, drops_gradients: bool = True) -> None:
        """Restores the state and renews the inputs, outside the timed region."""
        device = self.accelerator
        if device is not None and self.measures_peak_by_call:
            device.end_calls()
        if self.restores_state:
            self.state.restore()
        if self.inputs.renews or self.autograd.relaxed_to:  # the inputs' gradients would accumulate
            self.inputs.feed_next_turn()
        if drops_gradients:
            self.drop_gradients()
        if device is not None:
            if self.measures_peak_by_call:
                device.start_calls()
            device.flush_l2()

    def start_afresh(self, arguments: Arguments) -> None:
        """Restores the state that the model was opened in, and sets these arguments."""
        self.state.restore(look_again=True)
        self.inputs.feed_copy_of(arguments)

    def look_for_writes(self, thorough: bool) -> None:
        """Starts restoring the inputs or buffers before each call, if the model changes them."""
        if not self.handling.is_called_again:
            return
        inputs, buffers = self.inputs.look_for_writes(thorough), self.state.changed(thorough)
        is_new = inputs or (buffers and not self.restores_state)
        self.restores_state |= buffers
        if is_new and self.blocks > 1:
            message = f"{self.spec.name} began writing to its inputs or buffers after its first "
            message += "call, so some calls saw changed values."
            advice = "The values were restored before every later call."
            self.notices.append(Notice("late_write", message, advice))

    def _batch_size(self) -> int | None:
        first, *others = self.feed.turns
        if self.spec.work.batch_size or others:
            return self.spec.work.batch_size
        declared = self.runnable.declared
        if declared and (size := signatures.batch_size_in(declared, first)):
            return size
        leading = next((each.shape for each in trees.tensors(first) if not each.is_nested), ())
        return leading[0] if len(leading) > 1 else None

    @property
    def settings(self) -> Settings:
        spec, first = self.spec, self.feed.turns[0]
        stored = {name: spec.option_values[name] for name in _STORED_OPTIONS}
        rare = {"seq_len": spec.work.seq_len, "method": spec.runtime_options.method}
        rare |= {"data": spec.work.data and storable(spec.work.data)}
        rare |= {"autograd": self.autograd.relaxed_to}
        rare |= {"compile_mode": spec.runtime_options.compile_mode}
        if dtype := self.autocast_dtype:
            rare["autocast"] = str(dtype).removeprefix("torch.")
        stored |= {name: value for name, value in rare.items() if value is not None}
        return {
            "mode": "train" if self.autograd.trains else "inference",
            "threads": self.threads,
            "device": str(self.feed.device),
            **self.devices.settings(),
            **cast(Settings, stored),
            "inputs": str(first),
            "batch_size": self._batch_size(),
            **precision.settings(self.feed.device, self.runnable, first, self.autocast_dtype),
            **self.runnable.settings,
            **spec.source.settings(),
        }

    @property
    def all_notices(self) -> list[Notice]:
        return self.notices + self.devices.notices() + self.autograd.notices(self.spec.name)
