"""Turns a script's steps into samples, with its data loader in a steady state.

N loader workers deliver N batches at once, so only one step in N may have to wait. A sample is then
N steps. Workers also get ahead whenever the script is held, and the steps after that would find
their batches ready, however slow the loader is. Those steps are run, but are not samples.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import torch

from torchbench_native import protocol, system
from torchbench_native._native import sample_buffer
from torchbench_native.host import meters
from torchbench_native.host.observers.lines.workers import LoaderWorkers
from torchbench_native.host.scripts import hooks
from torchbench_native.host.scripts.occasions import Occasions
from torchbench_native.host.scripts.steps import OutOfSteps, Step, Steps, Task
from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics
from torchbench_native.text import counted

_STEPS_TO_DESCRIBE = 3
# A loader that needs less than this share of a step's time keeps up, even on shared cores.
_KEEPS_UP = 1 / 3
_HARMLESS_PAUSE_NS, _HARMLESS_PAUSE_SHARE = 2e6, 0.02
_SLOWEST_CATCHING_UP = 4  # steps for each batch that the workers are ahead by
_KINDS = {
    "optimizer": "an optimiser step",
    "backward": "a backward pass",
    "batch": "a batch from a DataLoader",
    "model": "a call of the model",
    "function": "a call of the function that --step names",
}
Run = Callable[[], Task[Step]]


class ScriptTiming:
    """Answers the requests for samples."""

    def __init__(self, steps: Steps, workers: LoaderWorkers) -> None:
        self.steps, self._workers, self.occasions = steps, workers, Occasions()
        self.buffer = bytearray(sample_buffer.BUFFER_BYTES)
        self._typical = Step()
        self._own_ns = math.inf  # the quickest step, without its wait for data
        self._lead = 0  # how many batches the workers may be ahead by
        self._plain_step_ended = 0

    def ordinary(self, is_timed: bool = True, run: Run | None = None) -> Task[Step]:
        """Runs steps until one has no occasional work. `run` runs a step under an observer."""
        while True:
            step = yield from (run or self.steps.next)()
            if self.occasions.is_ordinary(step, is_timed):
                return step

    def describe(self) -> Task[Settings]:
        """Runs the first few steps, and says what a step consists of."""
        first = []
        with self.steps.reading_sequence_first_batches():
            for _ in range(_STEPS_TO_DESCRIBE):
                first.append((yield from self.steps.next()))
                self.occasions.is_ordinary(first[-1], is_timed=False)
        step = self._typical = min(first, key=lambda each: (each.counts.total(), each.host_ns))
        self._own_ns = step.host_ns - step.host_ns_in(hooks.DATA)
        words, samples = _KINDS[self.steps.anchor.kind], step.samples
        if self.steps.anchor.kind == "optimizer" and step.optimizer_steps > 1:
            words = f"{step.optimizer_steps} optimiser steps"
        elif step.backward_passes > 1:
            words += f", with {counted(step.backward_passes, 'backward pass')}"
            samples *= 1 if step.batches else step.backward_passes
        settings: Settings = {"step": words, "batch_size": samples or None}
        settings["mode"] = "train" if step.backward_passes or self.steps.trains else "inference"
        settings["device"] = str(self.steps.device or "cpu")
        if step.loader:
            settings["workers"], self._lead = step.loader.workers, step.loader.prefetched
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            settings["ranks"] = torch.distributed.get_world_size()
        return settings

    @property
    def _loader_ns(self) -> float:
        """How long the workers take for one step's batches, or 0 if they keep up with ease."""
        step = self._typical
        if not step.loader or not step.loader.workers:
            return 0
        needed = self._workers.last_fetch_ns() * step.batches / step.loader.workers
        return float(needed) if needed > _KEEPS_UP * self._own_ns else 0

    @property
    def _cycle(self) -> int:
        """The fewest steps that take the same number of batches from each worker."""
        workers = self._typical.loader.workers if self._loader_ns else 1
        return int(workers // math.gcd(workers, self._typical.batches))

    def _steps_to_settle(self) -> int:
        paused, needed = time.monotonic_ns() - self._plain_step_ended, self._loader_ns
        if not needed:
            return int(self.steps.device is not None)  # it refills the device's queue
        step, cycle = self._typical, self._cycle
        lead = self._lead
        if paused > max(_HARMLESS_PAUSE_NS, _HARMLESS_PAUSE_SHARE * needed * cycle):
            # Stopped workers still finish a sleep or a read, so each may gain a batch.
            lead = max(lead, step.loader.workers)
        if needed <= self._own_ns:
            return min(lead, cycle)
        slowly = min(needed / (needed - self._own_ns), _SLOWEST_CATCHING_UP)
        return math.ceil(lead * slowly / step.batches)

    def settle(self) -> Task[None]:
        for _ in range(self._steps_to_settle()):
            yield from self.ordinary(is_timed=False)
        self._lead = 0

    def note_slowed_steps(self) -> None:
        """Notes that an observer slowed the script, which let the workers fill their queues."""
        self._lead = self._typical.loader.prefetched if self._typical.loader else 0

    def record(self, request: protocol.Record, run: Run | None = None) -> Task[protocol.Usage]:
        if run is None:
            yield from self.settle()
        cycle, taken = self._cycle if run is None else 1, list[Step]()
        with meters.metered(count_events=False) as usage, suppress(OutOfSteps):
            deadline = time.monotonic_ns() + (request.budget_ns or math.inf)
            while len(taken) < request.count * cycle:
                taken.append((yield from self.ordinary(run is None, run)))
                if len(taken) % cycle == 0 and time.monotonic_ns() > deadline:
                    break
        if not taken:
            raise OutOfSteps
        if run is None:
            self._plain_step_ended = time.monotonic_ns()
            own = (each.host_ns - each.host_ns_in(hooks.DATA) for each in taken)
            self._own_ns = min(self._own_ns, *own)
        else:
            self.note_slowed_steps()
        usage.batch = min(cycle, len(taken))
        usage.parts = self._write(taken, usage.batch)
        return usage

    def _write(self, steps: list[Step], cycle: int) -> dict[str, list[float]]:
        """Writes whole cycles of steps to the buffer, and returns their parts, per step."""
        self.wait_for_the_device()
        parts: dict[str, list[float]] = {name: [] for name in hooks.PART_NAMES}
        samples = []
        for start in range(0, len(steps) - cycle + 1, cycle):
            own = steps[start : start + cycle]
            times = [each.parts() for each in own]
            for name, column in parts.items():
                column.append(sum(each[name] for each in times) / cycle)
            elapsed = sum(sum(each.values()) for each in times)
            samples.append({"elapsed": elapsed, "page_faults": sum(e.page_faults for e in own)})
        sample_buffer.write_samples(self.buffer, samples)
        return parts

    def wait_for_the_device(self) -> None:
        if self.steps.device is not None:
            torch.accelerator.synchronize(self.steps.device)

    def metrics(self) -> Metrics:
        found: Metrics = {"peak_bytes": system.status_bytes("VmHWM")}
        if self._typical.place:
            found["step_place"] = self._typical.place
        if (device := self.steps.device) is not None:
            found["allocated_device_bytes"] = torch.accelerator.max_memory_allocated(device)
            found["reserved_device_bytes"] = torch.accelerator.max_memory_reserved(device)
            free, total = torch.get_device_module(device).mem_get_info(device)
            found["driver_device_bytes"], found["free_device_bytes"] = total - free, free
        return found
