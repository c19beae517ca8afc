"""The host's side of timing calls: every call sees the same inputs, and nothing is left changed."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native._native.tape import Tape, lengthen_last_sample
from torchbench_native.errors import UsageError
from torchbench_native.measure import devices, meters
from torchbench_native.measure.sampler import Findings, Recorded
from torchbench_native.measure.training import with_backward
from torchbench_native.models import diagnosis, outputs, state, torch_private, trees
from torchbench_native.models.feeding import choose_feed
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.runnable import Runnable, fixed_mode_notices, make_runnable
from torchbench_native.models.spec import ModelSpec
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted

_AOTI_CHECKS = "AOTI_RUNTIME_CHECK_INPUTS"
_THOROUGH_BLOCKS = 3


class ForwardSubject:
    def __init__(
        self, spec: ModelSpec, loaded: Any, undo: contextlib.ExitStack, cold: bool, protect: bool
    ) -> None:
        """`cold` leaves the model's state unwatched: copying it would page a mapped file in.

        `protect` says that the model outlives the measurement, and must be put back as it was.
        """
        self._spec, self._cold, self._undo = spec, cold, undo
        began = time.monotonic_ns()
        self._model = model = make_runnable(loaded, spec)
        converts = spec.dtype or spec.channels_last or spec.compile
        self.converting_ns = time.monotonic_ns() - began if converts else 0
        self.notices = fixed_mode_notices(model, spec)
        self.feed = choose_feed(spec, model)
        self.notices += self.feed.notices
        self._threads = spec.threads or torch.get_num_threads()
        holding = [tensor.device for tensor in model.tensors]
        if not (spec.device or holding or trees.tensors(self.feed.turns[0])):
            holding = devices.in_use()  # a closure shows no tensors, and may well run there
            self.feed.device = holding[0] if holding else self.feed.device
        self._device = devices.accelerator_for(self.feed.device, holding, spec.flush_l2, undo)
        self._watch_state(model, undo, protect)
        if spec.runtime == "aoti" and _AOTI_CHECKS not in os.environ:
            # Unchecked, a wrong shape segfaults or gives wrong output. Read at the first call.
            os.environ[_AOTI_CHECKS] = "1"
            undo.callback(os.environ.pop, _AOTI_CHECKS, None)
        self._call = self._make_call(model)
        turns = self.feed.turns
        self._renews_inputs = len(turns) > 1 or any(
            map(trees.has_mutable_parts, [*turns[0].args, *turns[0].kwargs.values()])
        )
        self._restores_state = False
        self._turn = self._blocks = 0
        self._graphs_compiled_later = 0
        self._metrics: dict[str, Any] = {}
        self.first_output: dict[str, torch.Tensor] = {}
        fed = self._feed(turns[0])
        pairs = zip(trees.tensors(fed), trees.tensors(turns[0]), strict=True)
        self._inputs = state.TensorWatch(pairs)

    def _watch_state(self, model: Runnable, undo: contextlib.ExitStack, protect: bool) -> None:
        module, self._weights = model.module, model.tensors
        if module is not None:
            undo.enter_context(state.module_kept(module))
            state.set_mode(module, self._spec.train)
        watched = [] if self._cold else [t for t in self._weights if not is_parameter(t)]
        self._buffers = state.TensorWatch.copying(watched)
        self._bindings = state.TensorBindings(module)
        # Few models write to their parameters, so those are copied only to protect the caller's.
        # A count hears every operator, and copies one only when it is about to be written to.
        copied = self._weights if protect and self._spec.job != "count" else ()
        self._parameters = state.TensorWatch.copying(filter(is_parameter, copied))

        def restore() -> None:
            self._bindings.restore_all()
            for watch in (self._buffers, self._parameters):
                watch.changed(thorough=True)
                watch.restore()

        if protect:
            undo.callback(restore)

    def _make_call(self, model: Runnable) -> core.Call:
        self._native = model.runner is not None and not self._spec.train
        if model.runner is not None and self._native:
            return model.runner.calls()
        return core.python_call(self._step(model))

    def _step(self, model: Runnable) -> Callable[..., Any]:
        """One call, as Python would make it."""
        function = model.runner if model.function is None else model.function
        assert function is not None
        if self._spec.train:
            return with_backward(function, self._spec.name, required=model.module is not None)
        return function

    @property
    def settings(self) -> dict[str, Any]:
        spec, first = self._spec, self.feed.turns[0]
        leading = next(
            (tensor.shape for tensor in trees.tensors(first) if not tensor.is_nested), ()
        )
        return {
            "runtime": spec.runtime,
            "called_from": "C++" if self._native else "Python",
            "mode": "train" if spec.train else "inference",
            "threads": self._threads,
            "device": str(self.feed.device),
            "device_name": self._device and self._device.name,
            "dtype": spec.dtype,
            "optimize": spec.optimize,
            "compile": spec.compile,
            "flush_l2": spec.flush_l2,
            "seed": spec.seed,
            "inputs": str(first),
            "batch_size": spec.batch_size
            or (leading[0] if len(leading) > 1 and len(self.feed.turns) == 1 else None),
        }

    def _feed(self, original: Arguments) -> Arguments:
        fed: Arguments = trees.private_copy(original)
        self._hand_over(fed)
        return fed

    def _hand_over(self, arguments: Arguments) -> None:
        self._given = arguments
        self._fed = adapted = self._model.adapt(arguments)
        try:
            if self._model.checked_signature is not None:
                self._model.checked_signature.bind(*adapted.args, **adapted.kwargs)
            self._call.feed(adapted.args, adapted.kwargs)
        except (TypeError, RuntimeError) as error:
            raise self._mismatch(error) from None

    def _mismatch(self, error: Exception) -> UsageError:
        return UsageError(
            f"{self._spec.name} takes {self._model.signature}, and was given {self._given}: "
            f"{diagnosis.gist(error, 200)}.",
            "Give inputs that match.",
        )

    @property
    def _peaks_by_call(self) -> bool:
        """Neither new inputs nor the last call's gradients may count in a call's peak."""
        return self._renews_inputs or self._spec.train

    def _before_call(self) -> None:
        if self._device is not None and self._peaks_by_call:
            self._device.end_calls()
        if self._restores_state:
            self._bindings.restore()
            self._buffers.restore()
        if self._renews_inputs:
            self._feed(self.feed.turns[self._turn % len(self.feed.turns)])
            self._turn += 1
        if self._spec.train and self._model.module is not None:
            self._model.module.zero_grad()
        if self._device is not None:
            if self._peaks_by_call:
                self._device.start_calls()
            self._device.flush_l2()

    @contextlib.contextmanager
    def _conditions(self) -> Iterator[None]:
        """Set for every block, because another model may have run in this process since."""
        spec, module = self._spec, self._model.module
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        if module is not None and getattr(module, "training", spec.train) != spec.train:
            state.set_mode(module, spec.train)
        with (
            torch.inference_mode(not spec.train),
            torch.set_grad_enabled(spec.train),
            torch_private.graph_optimizer(spec.optimize),
        ):
            try:
                yield
            except (RuntimeError, ValueError, AssertionError) as error:
                if self._model.rejection and re.search(self._model.rejection, str(error)):
                    raise self._mismatch(error) from None
                if not spec.train and "does not require grad" in str(error):
                    raise UsageError(
                        f"{spec.name} runs a backward pass, which inference mode does not allow.",
                        "Add --train (in Python, train=True).",
                    ) from error
                raise

    def record(self, tape: Tape, count: int, batch: int, budget_ns: int | None) -> Recorded:
        spec, device = self._spec, self._device
        prepares = self._renews_inputs or self._restores_state or spec.train or spec.flush_l2
        before, batch = (self._before_call, 1) if prepares else (None, batch)
        if self._blocks == 0:
            torch.default_generator.manual_seed(spec.seed)
            if device is not None:
                device.seed(spec.seed)
            self._call.keep_next_output()
        graphs = torch_private.compiled_graphs()
        lookout = None if device or spec.device else devices.Lookout()
        if device is not None and not self._peaks_by_call:
            device.start_calls()
        with self._conditions(), meters.metered(count_events=not prepares) as usage:
            core.record(
                self._call, tape, count, batch, budget_ns, before, device.timer if device else None
            )
            returned = time.monotonic_ns()
            if lookout:
                lookout.glance()
        graphs = torch_private.compiled_graphs() - graphs
        # torch.compile touches a GPU even for a model on the CPU.
        if lookout and not graphs and (used := lookout.wait()):
            lengthen_last_sample(tape, time.monotonic_ns() - returned)
            self._follow(used)
        if device is not None:
            device.end_calls()
        if self._blocks == 0:
            output = self._call.take_output()
            outputs.refuse_unfinished(output, spec)
            if spec.print_output:
                self._metrics["output"] = str(output)
            self.first_output = {} if self._cold else outputs.numbers_in(output)
        else:
            self._graphs_compiled_later += graphs
        self._blocks += 1
        if not self._cold:
            self._look_for_writes(thorough=self._blocks <= _THOROUGH_BLOCKS)
        return Recorded(usage, batch)

    def _follow(self, used: list[torch.device]) -> None:
        self.feed.device = used[0]
        self._device = devices.Accelerator(used[0], used, False, self._undo)
        if self._blocks:
            message = f"{self._spec.name} was seen to use {used[0]} only after its first call."
            advice = f"The calls before that were not waited for. Add --device {used[0]}."
            self.notices.append(Notice("late_device", message, advice))

    def _look_for_writes(self, thorough: bool) -> None:
        if self._spec.job == "count":  # there is no next call to protect
            return
        inputs = not self._renews_inputs and self._inputs.changed(thorough)
        buffers = self._buffers.changed(thorough) | self._bindings.changed()
        newly = inputs or (buffers and not self._restores_state)
        self._renews_inputs |= inputs
        self._restores_state |= buffers
        if newly and self._blocks > 1:
            message = (
                f"{self._spec.name} began to write to its inputs or buffers after its first call."
            )
            advice = (
                "They were restored from then on, so some calls before that saw changed values."
            )
            self.notices.append(Notice("late_write", message, advice))

    def finish(self, thorough: bool) -> Findings:
        name = self._spec.name
        self._look_for_writes(thorough=True)
        notices = list(self.notices)
        if thorough:
            inputs = trees.tensors(self.feed.turns[0])
            notices += outputs.value_notices(
                name, list(self.first_output.values()), inputs, self._weights
            )
        if self._graphs_compiled_later:
            again = counted(self._graphs_compiled_later, "time")
            message = f"{name} was compiled {again} more after its first call."
            advice = "Each new shape may cost that in service too; try torch.compile(dynamic=True)."
            notices.append(Notice("recompiled", message, advice))
        if self._device is not None and self._device.peak_bytes is not None:
            self._metrics["peak_device_bytes"] = self._device.peak_bytes
        return Findings(self._metrics, notices, self.settings)


def is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad
