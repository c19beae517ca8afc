"""Decides which of a script's recurring events separates its steps."""

import contextlib
import re
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torchbench_native.host.scripts import hooks
from torchbench_native.host.scripts.messages import Anchor, Kind
from torchbench_native.models.torch_private import module_internals

_REPEATS = 2
# Set-up code calls a model a few times too, to check or to warm it up.
_REPEATS_OF_INFERENCE = 4
# How long to wait for a rarer optimiser or model to repeat, in repeats of the commonest.
_MOST_STEPS, _MOST_CALLS = 12, 100
_MOST_ACCUMULATED = 1024
_COMPILED_CALLS = 8
# Many scripts evaluate before they train. This is how long such a loop may take, in a script that
# has made an optimiser, and in one whose text only suggests that it will.
_PATIENCE_SECONDS, _PATIENCE_FOR_A_HINT_SECONDS = 300, 30
_ONLY_EVALUATES = re.compile(r"--?(eval|evaluate|test|validate|predict)([-_]only)?(=True)?")
_TRAINS = re.compile(rb"\.backward\(|\.fit\(|trainer\.train\(")


def _main_file_trains() -> bool:
    with contextlib.suppress(AttributeError, OSError, TypeError):
        return bool(_TRAINS.search(Path(sys.modules["__main__"].__file__ or "").read_bytes()))
    return False


class Indices:
    """Numbers the optimisers and the models by their first use, as every process does alike."""

    def __init__(self) -> None:
        self._known = weakref.WeakKeyDictionary[Any, Anchor | None]()
        self.counts: Counter[Kind] = Counter()

    def of(self, kind: Kind, subject: object) -> Anchor | None:
        """Returns the anchor that a subject would be, or None for a loss."""
        if subject not in self._known:
            if kind == "model" and not hooks.is_model(subject):
                self._known[subject] = None
            else:
                self._known[subject] = Anchor(kind, self.counts[kind])
                self.counts[kind] += 1
        return self._known[subject]


class Events(hooks.Listener):
    """Turns the parts that the hooks report into the events that could separate steps."""

    def __init__(self, occurred: Callable[[Anchor], None]) -> None:
        self.occurred, self.indices = occurred, Indices()
        self._model_ran = False  # since the last batch; a pass that only reads data is no loop

    def began(self, part: int, subject: Any, arguments: tuple[Any, ...]) -> None:
        if part == hooks.FORWARD and (anchor := self.indices.of("model", subject)):
            self._model_ran = True
            self.occurred(anchor)
        elif part == hooks.DATA and self._model_ran and module_internals.is_iterator(subject):
            self._model_ran = False
            self.occurred(_BATCH)

    def ended(self, part: int, subject: Any, result: Any) -> None:
        if part == hooks.OPTIMIZER and (anchor := self.indices.of("optimizer", subject)):
            self.occurred(anchor)
        elif part == hooks.BACKWARD:
            self.occurred(_BACKWARD)

    def step_function_returned(self) -> None:
        self.occurred(FUNCTION)


_BATCH, _BACKWARD, FUNCTION = Anchor("batch"), Anchor("backward"), Anchor("function")


class Finder(Events):
    """Counts events until the loop is clear, and then calls `found` between two steps."""

    def __init__(
        self, hooked: hooks.Hooks, given: Anchor | None, found: Callable[[Anchor], None]
    ) -> None:
        super().__init__(self._count)
        self.hooks, self._given, self._found = hooked, given, found
        self._counts: Counter[Anchor] = Counter()
        self.first_ns: dict[Anchor, int] = {}
        self.on_training: Callable[[], None] = lambda: None
        self._compiled_calls_with_gradients = 0
        self._main_file_trains = _main_file_trains()

    def began(self, part: int, subject: Any, arguments: tuple[Any, ...]) -> None:
        is_compiled = part == hooks.FORWARD and not isinstance(subject, torch.nn.Module)
        if is_compiled and torch.is_grad_enabled():
            self._compiled_calls_with_gradients += 1
        super().began(part, subject, arguments)

    def _count(self, event: Anchor) -> None:
        self._counts[event] += 1
        if event == _BACKWARD:
            self.on_training()
        self.first_ns.setdefault(event, time.monotonic_ns())
        if event == (self._given or self._choice()) and self._counts[event] >= _REPEATS:
            self._found(event)

    def _of_kind(self, kind: Kind) -> dict[Anchor, int]:
        return {event: count for event, count in self._counts.items() if event.kind == kind}

    def _rarest(self, kind: Kind) -> Anchor | None:
        """The rarest event that repeats, since a whole step holds one of it.

        Of equals, a step ends with the last optimiser, and starts with the first model.
        """
        counts = {event: n for event, n in self._of_kind(kind).items() if n >= _REPEATS}
        rare = [event for event, count in counts.items() if count <= min(counts.values()) + 1]
        return rare[-1 if kind == "optimizer" else 0] if rare else None

    def _training(self, optimizers_made: int) -> Anchor | None:
        if steps := [*self._of_kind("optimizer").values()]:
            have_all_repeated = len(steps) >= optimizers_made and min(steps) >= _REPEATS
            if have_all_repeated or max(steps) >= _MOST_STEPS:
                return self._rarest("optimizer")
            return None
        enough = _MOST_ACCUMULATED if optimizers_made else _REPEATS_OF_INFERENCE
        return _BACKWARD if self._counts[_BACKWARD] >= enough else None

    def _inference(self) -> Anchor | None:
        if self._counts[_BATCH]:
            return _BATCH if self._counts[_BATCH] >= _REPEATS else None
        calls = [*self._of_kind("model").values()] or [0]
        if min(calls) >= _REPEATS_OF_INFERENCE or max(calls) >= _MOST_CALLS:
            return self._rarest("model")
        return None

    def _choice(self) -> Anchor | None:
        if self._counts[_BACKWARD] or self._of_kind("optimizer"):
            return self._training(self.hooks.optimizers_made)
        waited = (time.monotonic_ns() - min(self.first_ns.values())) / 1e9
        # A compiled function may hold a whole training step, which no hook sees.
        is_hidden = self._compiled_calls_with_gradients >= _COMPILED_CALLS
        if not is_hidden and not any(map(_ONLY_EVALUATES.fullmatch, sys.argv)):
            if self.hooks.optimizers_made and waited < _PATIENCE_SECONDS:
                return None
            if self._main_file_trains and waited < _PATIENCE_FOR_A_HINT_SECONDS:
                return None
        return self._inference()

    def best_in_hindsight(self) -> Anchor | None:
        """The loop of a script that has ended, if it had one of more than a few steps."""
        for event in (self._rarest("optimizer"), _BACKWARD, _BATCH, self._rarest("model")):
            if event and self._counts[event] > _REPEATS + _REPEATS_OF_INFERENCE:
                return event
        return None

    @property
    def first_call_ns(self) -> int | None:
        return min(self.first_ns.values(), default=None)
