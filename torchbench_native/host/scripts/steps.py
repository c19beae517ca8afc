"""Times each step of a script's loop, and lets a task run between the steps.

The script drives the loop, so a task is a generator: `yield` lets one step run, and gives it.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeVar

import torch

from torchbench_native._native import core
from torchbench_native.host.devices import accelerators
from torchbench_native.host.scripts import finder, hooks
from torchbench_native.host.scripts.messages import Anchor
from torchbench_native.models import frames, trees
from torchbench_native.models.torch_private import compile_internals, module_internals

Outcome = TypeVar("Outcome")
_STEPS_DESCRIBED = 8  # the first steps also note their sizes and their place in the code


class OutOfSteps(Exception):
    """The script's loop has ended, or is about to."""


@dataclass
class Step:
    """One step of the loop."""

    spans: list[tuple[int, int]] = field(default_factory=list)  # each part and its host time
    events: list[Any] = field(default_factory=list)  # on an accelerator, the spans' boundaries
    page_faults: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # of what may come only now and then
    batches: int = 0
    samples: int = 0
    backward_passes: int = 0
    optimizer_steps: int = 0
    loader: Any = None  # a description of the first loader that it used
    place: str = ""

    @property
    def host_ns(self) -> int:
        return sum(ns for _, ns in self.spans)

    def host_ns_in(self, part: int) -> int:
        return sum(ns for own, ns in self.spans if own == part)

    def parts(self) -> dict[str, float]:
        """The time of each part. On an accelerator, wait for the device first."""
        lengths: list[float] = [ns for _, ns in self.spans]
        if self.events:
            lengths = [
                1e6 * earlier.elapsed_time(later) for earlier, later in pairwise(self.events)
            ]
        found = dict.fromkeys(hooks.PART_NAMES, 0.0)
        for (part, _), ns in zip(self.spans, lengths, strict=True):
            found[hooks.PART_NAMES[part]] += ns
        return found


Task = Generator[None, Step, Outcome]


def _rows(value: object) -> int:
    first = next((each for each in trees.tensors_within(value) if each.dim()), None)
    return 0 if first is None or first.is_nested else len(first)


def _output_written() -> int:
    """How much the script has printed. Its standard output and error share one log file."""
    with contextlib.suppress(OSError):  # a shell wrapper may send it through a pipe
        return os.lseek(1, 0, os.SEEK_CUR)
    return 0


class Steps(hooks.Listener):
    """The hooks' listener once the loop is known."""

    def __init__(
        self, hooked: hooks.Hooks, events: finder.Events, anchor: Anchor, length: int | None
    ) -> None:
        self.hooks, self.anchor, self.length = hooked, anchor, length
        self.taken, self.has_ended = 0, False
        self.device = next(iter(accelerators.in_use()), None)
        self.trains = anchor.kind in ("optimizer", "backward")
        self._events, events.occurred = events, self._occurred
        # A script may replace its only optimiser, as it does for each stage of a schedule.
        self._is_any_of_its_kind = events.indices.counts[anchor.kind] <= 1
        self._clock, self._step = core.StepClock(), Step()
        self._written = _output_written()

    def start(self, task: Task[None]) -> None:
        self._task = task
        next(task)
        self._start_step()

    def end(self) -> None:
        """Tells the task that no more steps will come."""
        self.has_ended = True
        self._task.throw(OutOfSteps())

    def _mark_device(self) -> None:
        if self.device is not None:
            self._step.events.append(event := torch.Event(self.device, enable_timing=True))
            event.record(torch.accelerator.current_stream(self.device))

    def _start_step(self) -> None:
        self._step, self._written = Step(), _output_written()
        self._mark_device()
        self._clock.start(self.hooks.part)

    def _occurred(self, event: Anchor) -> None:
        anchor = self.anchor
        if event.kind != anchor.kind or not (
            event.index == anchor.index or self._is_any_of_its_kind
        ):
            return
        step = self._step
        step.spans, step.page_faults = self._clock.stop()
        self._mark_device()
        step.counts["logging"] = int(_output_written() != self._written)
        self.taken += 1
        if self.taken <= _STEPS_DESCRIBED:
            step.place = frames.calling_place()
        self._task.send(step)
        self._start_step()

    def began(self, part: int, subject: Any, arguments: tuple[Any, ...]) -> None:
        self._events.began(part, subject, arguments)
        self._clock.begin(part)
        self._mark_device()
        step = self._step
        if part == hooks.FORWARD:
            if self.trains and not torch.is_grad_enabled():
                step.counts["evaluation"] += 1
            elif self.taken < _STEPS_DESCRIBED and not step.samples and not step.batches:
                step.samples = _rows(arguments)
        elif part == hooks.DATA and module_internals.starts_an_epoch(subject):
            step.counts["new_epoch"] = 1
        elif part == hooks.CHECKPOINT:
            step.counts["checkpoint"] += 1

    @contextlib.contextmanager
    def reading_sequence_first_batches(self) -> Iterator[None]:
        """Context manager that takes the batch size from any layer that has it second."""

        def note(_layer: object, arguments: tuple[Any, ...]) -> None:
            first = next(iter(arguments), None)
            if isinstance(first, torch.Tensor) and first.dim() == 3 and not self._step.batches:
                self._step.samples = first.size(1)

        layers = (each for model in self.hooks.modules for each in model.modules())
        layer = next((e for e in layers if getattr(e, "batch_first", None) is False), None)
        with contextlib.ExitStack() as undo:
            # A hook would make a compiled model compile again, and TorchScript takes none.
            takes_a_hook = not isinstance(layer, torch.jit.ScriptModule)
            if layer is not None and takes_a_hook and not compile_internals.compiled_graphs():
                undo.enter_context(layer.register_forward_pre_hook(note))
            yield

    def _note_batch(self, iterator: Any, batch: object) -> None:
        step, loader = self._step, module_internals.loader_of(iterator)
        if not step.batches:
            step.samples, step.loader = 0, loader
        if loader == step.loader:  # another loader's batches go with these
            step.batches += 1
            step.samples += loader.batch_size or _rows(batch)

    def ended(self, part: int, subject: Any, result: Any) -> None:
        self._clock.begin(self.hooks.part)
        self._mark_device()
        if part == hooks.DATA and result is None:  # the loader has run out
            self._step.counts["new_epoch"] = 1
        elif self.taken < _STEPS_DESCRIBED:
            if part == hooks.DATA and module_internals.is_iterator(subject):
                self._note_batch(subject, result)
            self._step.backward_passes += part == hooks.BACKWARD
            self._step.optimizer_steps += part == hooks.OPTIMIZER
        self._events.ended(part, subject, result)

    def step_function_returned(self) -> None:
        self._events.step_function_returned()

    def next(self) -> Task[Step]:
        """Lets one step run, unless the script is known to end after the last one, and save."""
        if self.has_ended or (self.length is not None and self.taken >= self.length):
            raise OutOfSteps
        return (yield)
