"""Says what the host was doing at given moments, and in which of the user's functions."""

import functools
from collections import Counter

import numpy as np

from torchbench_native.text import storable
from torchbench_native.traces import names
from torchbench_native.traces.events import ANNOTATION, OPERATOR, PYTHON, RUNTIME, Ints
from torchbench_native.traces.spans import Nest, pick
from torchbench_native.traces.steps import Steps


class HostActivity:
    """Looks up moments of the host's threads."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._trace = steps, steps.trace
        trace = steps.trace
        marks = trace.named(names.is_step, ANNOTATION, OPERATOR)
        busy = next(
            (e for e in (marks, steps.operators.events, trace.of_kind(RUNTIME)) if len(e)), [0]
        )
        self.main_thread = int(np.bincount(trace.thread[busy]).argmax())
        owners = (functools.partial(names.is_frame_of, each) for each in ("user", "library"))
        self.users_frames, self._library_frames = (
            Nest(trace, trace.named(e, PYTHON)) for e in owners
        )

    def frames_at(self, threads: Ints, times: Ints) -> Ints:
        """The innermost frame of the user's, or else of a library, as an event of the trace."""
        found, main = np.full(len(times), -1), np.full(len(times), self.main_thread)
        # The backward pass's thread has no frames of its own.
        for nest in (self.users_frames, self._library_frames):
            for own in (threads, main):
                found = np.where(found < 0, pick(nest.events, nest.at(own, times)), found)
        return found

    def commonest_frame(self, threads: Ints, times: Ints, weights: Ints) -> names.Frame | None:
        frames = self.frames_at(threads, times)
        if not (known := frames >= 0).any():
            return None
        name = np.bincount(self._trace.name[frames[known]], weights[known] + 1).argmax()
        return names.frame_of(self._trace.names[name])

    @functools.cached_property
    def _ranges(self) -> list[Nest]:
        """Kinds of host event, the most telling first."""
        trace, steps = self._trace, self._steps
        annotations = trace.named(lambda name: not names.is_step(name), ANNOTATION)
        nodes = trace.named(names.is_backward_node, OPERATOR)
        groups = (
            trace.of_kind(RUNTIME),
            nodes,
            trace.named(lambda e: e.startswith("<built-in"), PYTHON),
        )
        nests = (Nest(trace, each) for each in (*groups, annotations, trace.of_kind(PYTHON)))
        return [Nest(trace, steps.loading), steps.operators, *nests]

    def doing(self, threads: Ints, times: Ints) -> str:
        """The commonest activity at these moments, in words."""
        found = np.full(len(times), -1)
        for nest in self._ranges:
            found = np.where(found < 0, pick(nest.events, nest.at(threads, times)), found)
        seen = Counter(self._trace.name_of(each) if each >= 0 else "" for each in found.tolist())
        name, count = seen.most_common(1)[0]
        if 3 * count < len(times):
            return "many short calls"
        if names.is_loading_data(name):
            return "waiting for the DataLoader"
        if frame := names.frame_of(name):
            return storable(f"Python, in {frame.function}()")
        name = name.removeprefix("autograd::engine::evaluate_function: ").removeprefix(
            names.MODULE_PREFIX
        )
        return (
            storable(name.removeprefix("<built-in function ").removesuffix(">"))
            or "nothing that the trace records"
        )
