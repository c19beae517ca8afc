"""One sample is a training step: data, forward, backward and optimiser. The weights do change."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from torchbench_native import protocol
from torchbench_native._native import sample_buffer
from torchbench_native.errors import UsageError
from torchbench_native.host.counting import memory
from torchbench_native.host.counting.recorders import flops_of
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.inputs import batches, feeding
from torchbench_native.host.inputs.steady_loader import SteadyLoader
from torchbench_native.host.instance import Instance
from torchbench_native.host.model_state import ModelState
from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.outputs.reading import Numbers, OutputReader
from torchbench_native.host.workloads import explaining
from torchbench_native.host.workloads.interface import Implementation, Preparation, TimeBlock
from torchbench_native.host.workloads.train import optimizers, ranks
from torchbench_native.host.workloads.train.clock import StepClock
from torchbench_native.host.workloads.train.loss_watch import LossWatch
from torchbench_native.host.workloads.train.peak import PeakWatch
from torchbench_native.host.workloads.train.pipeline import Pipeline
from torchbench_native.host.workloads.train.snapshot import Snapshot
from torchbench_native.host.workloads.train.steps import NextBatch, OurStep, OwnStep, Step
from torchbench_native.models import state
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.torch_private import tensor_internals
from torchbench_native.results.contents import Settings
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.results.metrics import Metrics
from torchbench_native.syntax.inputs import Inputs

_TOO_FEW_FOR_BATCH_NORM = "Expected more than 1 value per channel"  # torch's error
_BATCHES_LOOKED_AT = 4  # loader batches used to measure arithmetic and memory


def _always(batch: Any) -> NextBatch:
    return lambda: batch


class Train(Implementation):
    """Times training steps. With a loader, a step takes no arguments and fetches its own batch."""

    _step: Step

    def __init__(self, model: OpenedModel) -> None:
        super().__init__(model)
        feeding.allow_forwarded_keywords(model.runnable)
        self._clock, self._is_prepared = StepClock(), False
        self._loader: SteadyLoader | None = None
        self._next_batch: NextBatch = None
        self._losses = LossWatch(model.spec.name)
        self._ranks_network: Any = None
        self._meets_ranks = False
        self._pipeline: Pipeline | None = None  # during a block of steps on an accelerator
        self._sample_ns = math.inf  # the duration of a recent sample
        self._is_repeatable = True  # whether the first loss can be compared with another model's

    def choose_feed(self) -> feeding.Feed:
        spec, work = self.model.spec, self.model.spec.work
        has_own_step = work.step is not None
        if has_own_step or work.loader is not None:
            self.model.runnable.checked_signature = None
        if work.loader is None and (work.inputs.given or work.data or not has_own_step):
            return super().choose_feed()
        if work.loader is not None:
            if work.inputs.given or work.seq_len or work.target is not None:
                cause = "Both a loader and fixed inputs were given."
                raise UsageError(cause, "Leave --input, --seq-len and the target out.")
            data = batches.open_loader(work.loader, work.batch_size)
            self._loader = SteadyLoader(data, self._step_off_the_clock, work.accumulate or 1)
            self._next_batch = self._loader.next
            self.model.context.undo.callback(self._loader.close)
        unfed = spec.changed(inputs=Inputs(given=True), batch_size=None)
        return feeding.choose_feed(unfed, self.model.runnable)

    def protect_state(self) -> None:
        """Steps do change the weights, so only a caller's model is restored, once, at the end."""
        spec, model = self.model.spec, self.model.runnable
        kept = Snapshot(self.model.context.undo) if self.model.belongs_to_caller else None
        if model.module is not None:
            if kept:
                kept.add_module(model.module)
            state.set_mode(model.module, True)
        self.model.state = ModelState(model, copies_buffers=False, copies_parameters=False)
        self._versions = [*map(tensor_internals.version, model.tensors)]
        if spec.work.step is None and model.module is not None:
            self._step = OurStep(self._clock, spec, model, self.model.feed, kept)
        else:
            self._step = OwnStep(self._clock, spec, model, kept)

    def recovers_from(self, error: Exception) -> bool:
        """Batch norm cannot train on one value, so inputs that we chose get a second row."""
        if not isinstance(error, ValueError) or _TOO_FEW_FOR_BATCH_NORM not in str(error):
            return False
        model, work = self.model, self.model.spec.work
        if work.inputs.given or work.batch_size or work.loader is not None or work.data:
            cause = f"{model.spec.name} has a batch norm layer that cannot train at batch size 1."
            raise UsageError(cause, "Give a larger batch, such as --batch-size 2.") from error
        model.spec = model.spec.changed(batch_size=2)
        model.notices = [each for each in model.notices if each.code != "carried_inputs"]
        return True

    def step(self) -> Callable[..., Any]:
        def step(*args: Any, **kwargs: Any) -> torch.Tensor:
            if self._pipeline:
                return self._pipeline.run(lambda: self._step_on(self.model.inputs.fed))
            return self._step_on(Arguments(args, kwargs))

        return step

    def _step_on(self, fixed: Arguments) -> torch.Tensor:
        return self._losses.add(self._step.run(fixed, self._next_batch))

    @contextlib.contextmanager
    def _on_network(self, network: Any) -> Iterator[None]:
        step = self._step
        if not isinstance(step, OurStep):
            yield
            return
        before, step.network = step.network, network
        try:
            yield
        finally:
            step.network = before

    def _step_off_the_clock(self) -> None:
        """Runs an untimed step without DDP, because ranks may run different numbers of these."""
        self._clock.pause()
        with self._on_network(self.model.runnable.function):
            self._step_on(self.model.inputs.fed)

    def settings(self) -> Settings:
        found = self.model.settings | self._step.settings()
        if self._ranks_network is not None:
            found["find_unused_parameters"] = self._ranks_network.find_unused_parameters
        if self._loader is not None and (batch := self._step.first_batch) is not None:
            found |= {"inputs": str(batch), "workers": self._loader.workers}
            found["batch_size"] = self._loader.batch_size or self._step.usual_rows
        elif found["batch_size"] is None and not self.model.spec.work.step:
            found["batch_size"] = batches.rows_in(self.model.feed.turns[0])
        return found

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        with self.model.conditions(), self._step.conditions():
            if not self._is_prepared:
                self._step.prepare(self.model.inputs.fed, self._next_batch)
                self._is_prepared = True
            yield

    def _prepare_sample(self) -> None:
        if self._loader is not None and self.model.blocks:
            self._loader.settle()
        self.model.prepare_call(drops_gradients=False)  # the step itself clears the gradients

    def _meet_ranks(self) -> None:
        if self._meets_ranks:
            # Otherwise one rank's late start would count as communication.
            torch.distributed.barrier()

    def _before_call(self) -> None:
        self._prepare_sample()
        self._meet_ranks()
        self._clock.start_sample(self.model.feed.device if self.model.accelerator else None)

    def _before_pipeline(self) -> None:
        turn = self.model.inputs.turn
        self._prepare_sample()
        # The step that fills the queue is not a sample, so it must not use up an input.
        self.model.inputs.turn = turn
        self._meet_ranks()

    def _steps_in_sample(self) -> int:
        steps = 1
        if (
            self._loader is not None
            and self.model.blocks
            and not self.model.handling.keeps_calls_apart
        ):
            with self.conditions():
                steps = self._loader.plan(whole_cycles=bool(self._ranks_network))
        return ranks.as_on_rank_0(steps) if self._meets_ranks else steps

    @property
    def part(self) -> str:
        return self._clock.part

    def plan_steady_data(self) -> None:
        if self._loader is not None:
            self._loader.plan()

    def preparation(self) -> Preparation:
        return self._before_pipeline if self._pipeline else self._before_call

    def _pipelined_block(self, request: protocol.Record, time_block: TimeBlock) -> protocol.Usage:
        """Times a block of queued steps.

        The host runs ahead of the device, so a time budget is converted to a count beforehand.
        """
        count, steps, buffer = request.count, self._steps_in_sample(), self.model.context.buffer
        if request.budget_ns is not None:
            count = min(count, 1 + int(request.budget_ns / self._sample_ns))
        device, inputs = self.model.feed.device, self.model.inputs
        self._pipeline = pipeline = Pipeline(
            self._clock, device, count, steps, self._prepare_sample
        )
        inputs.call_is_running = True
        try:
            usage = time_block(protocol.Record(1, pipeline.steps, None, request.warmup))
            pipeline.write_samples(buffer)
        except BaseException:
            buffer[:8] = bytes(8)  # otherwise the whole block would be read as one step
            raise
        finally:
            self._pipeline, inputs.call_is_running = None, False
        usage.batch = steps
        return usage

    def _first_block(self, request: protocol.Record, time_block: TimeBlock) -> protocol.Usage:
        """Times the first block, and notes whether its loss can be compared with another model's.

        It cannot if another candidate has already trained the model, or if dropout was compiled.
        """
        is_as_opened = self._versions == [
            *map(tensor_internals.version, self.model.runnable.tensors)
        ]
        modules = self.model.module.modules() if self.model.module is not None else ()
        drops_out = any(isinstance(each, torch.nn.Dropout) and each.p for each in modules)
        usage = time_block(request)
        compiles_dropout = drops_out and self.model.compiles.compiled_in_block
        self._is_repeatable = is_as_opened and not compiles_dropout
        return usage

    def record(self, request: protocol.Record, time_block: TimeBlock) -> protocol.Usage:
        if not self.model.blocks:
            usage = self._first_block(request, time_block)
        elif self.model.accelerator and not self.model.handling.keeps_calls_apart:
            usage = self._pipelined_block(request, time_block)
        else:
            usage = time_block(dataclasses.replace(request, batch=self._steps_in_sample()))
        elapsed = sample_buffer.read_samples(self.model.context.buffer, usage.batch)["elapsed"]
        self._sample_ns = max(1, fmean(elapsed) * usage.batch)
        usage.parts = self._clock.parts(elapsed, usage.batch)
        if self._loader is not None:
            self._loader.pause()
            for whole, waiting in zip(elapsed, usage.parts["data"], strict=True):
                self._loader.saw_step(whole - waiting)
        self.model.notices += self._losses.look()
        return usage

    def output(self, turn: int, reader: OutputReader) -> Numbers:
        """The first loss. Later ones come from weights that the steps have changed."""
        if turn or not self._is_repeatable:
            return {protocol.UNREPEATABLE: torch.zeros((), device="cpu")}
        return reader.first

    def finish(self, findings: protocol.Findings) -> None:
        findings.notices = [each for each in findings.notices if each.code != "nan_output"]
        findings.notices += self._step.notices
        if self._loader is not None:
            findings.notices += self._loader.notices()

    @property
    def weight_bytes(self) -> int:
        return memory.weight_bytes(*self._step.modules)

    def machine_limits(self) -> Limits:
        weights = (each for module in self._step.modules for each in module.parameters())
        with self.conditions():
            return Limits.for_tensors(self.model.feed.device, weights, self._step.autocast_dtype)

    def _fetched_ahead(self) -> list[Any]:
        """Fetches a few batches in advance, so that the loader's work is not measured.

        A short batch, such as an epoch's last, is left out.
        """
        assert self._next_batch is not None
        fetched = [self._next_batch() for _ in range(_BATCHES_LOOKED_AT)]
        rows = [batches.rows_in(Arguments((each,), {})) or 0 for each in fetched]
        if rows.count(max(rows)) < len(rows) - 1:  # the batch size varies anyway
            return fetched
        return [each for each, count in zip(fetched, rows, strict=True) if count == max(rows)]

    def footprint(self, gauge: memory.Gauge) -> Footprint:
        step, next_batch = self._step, None
        inputs = memory.tensor_bytes([self.model.inputs.fed, self.model.spec.work.target])
        if self._next_batch is not None:
            largest = max(self._fetched_ahead(), key=memory.tensor_bytes)
            # On an accelerator the step copies the batch, so the allocator already counts it.
            is_copied = self.model.accelerator is not None
            next_batch, inputs = _always(largest), 0 if is_copied else memory.tensor_bytes(largest)
        if not self._losses.steps:  # the optimiser creates its state in its first step
            step.run(self.model.inputs.fed, next_batch)
        every = (each for module in step.modules for each in module.parameters())
        parameters = [each for each in dict.fromkeys(every) if each.requires_grad]
        for module in step.modules:
            module.zero_grad()
        states = [step.master_weights, *([*each.state.values()] for each in step.optimizers)]
        to_come = sum(map(optimizers.state_bytes_to_come, step.optimizers))
        lasting = {"weights": self.weight_bytes}
        lasting["optimizer_state"] = memory.tensor_bytes(states) + to_come
        buckets = memory.tensor_bytes(parameters) if self._ranks_network else 0
        watch = PeakWatch(gauge, parameters)
        with watch.watching(self._clock):
            step.run(self.model.inputs.fed, next_batch)
            # A custom step may keep its gradients into the next forward pass.
            if isinstance(step, OwnStep):
                step.run(self.model.inputs.fed, next_batch)
        for parts in watch.moments.values():
            parts["activations"] += inputs
            parts["gradients"] += buckets
        return Footprint({name: lasting | parts for name, parts in watch.moments.items()})

    def predicted_footprint(self, gauge: memory.Gauge, as_on_gpu: bool) -> Footprint:
        if as_on_gpu:
            for optimizer in self._step.optimizers:
                optimizers.update_all_at_once(optimizer)
        return self.footprint(gauge)

    def explain(self, limits: bool) -> Metrics:
        return explaining.memory_and_work(self, self._work, limits)

    def _work(self) -> Metrics:
        def count(fixed: Arguments, next_batch: NextBatch) -> int | None:
            return flops_of(functools.partial(self._step.run, fixed, next_batch))

        if self._next_batch is None:
            counts = [
                count(self.model.inputs.feed_copy_of(turn), None)
                for turn in explaining.representative_turns(self.model)
            ]
        else:
            fetched = self._fetched_ahead()
            is_uniform = len(set(map(memory.tensor_bytes, fetched))) == 1
            counts = [
                count(self.model.inputs.fed, _always(e))
                for e in (fetched[:1] if is_uniform else fetched)
            ]
        return {"flops": round(fmean(filter(None, counts)))} if all(counts) else {}

    def _join_ranks(self) -> None:
        if not isinstance(self._step, OurStep) or not isinstance(
            self.model.runnable.function, torch.nn.Module
        ):
            cause = (
                f"Under torchrun, {self.model.spec.name} is wrapped in DDP, so it must be a module."
            )
            raise UsageError(cause, "Give the module and its loss, with no step or method.")
        ranks.check_can_run_alone(self.model.runnable.function, self.model.spec.name)
        with self.conditions():
            may_skip = self._step.may_skip_weights(self.model.inputs.fed, self._next_batch)
        self._ranks_network = ranks.among_ranks(
            self.model.runnable.function, self.model.feed.device, may_skip
        )

    @contextlib.contextmanager
    def among_ranks(self, communicates: bool) -> Iterator[None]:
        self._meets_ranks = True
        try:
            with self._on_network(
                self._ranks_network if communicates else self.model.runnable.function
            ):
                yield
        finally:
            self._meets_ranks = False

    def answer(self, request: protocol.Request[Any], calls: Instance) -> object:
        if isinstance(request, protocol.OpenAmongRanks):
            if self._ranks_network is None:
                self._join_ranks()
            return self.model.context.add(_AmongRanks(self, calls, request.communicates))
        return super().answer(request, calls)


@dataclass
class _AmongRanks(Instance):
    """The same training steps, started by every rank at the same moment."""

    workload: Train
    calls: Instance
    communicates: bool

    def opened(self) -> protocol.Opened:
        return self.calls.opened()

    def answer(self, request: protocol.Request[Any]) -> object:
        with self.workload.among_ranks(self.communicates):
            return self.calls.answer(request)
