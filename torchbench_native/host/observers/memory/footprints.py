"""Finds the footprint of one call for `memory`, at any size, by prediction or by a real run."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import torch

from torchbench_native import system
from torchbench_native.errors import BenchmarkError, CannotPredictError, UsageError
from torchbench_native.host import opening
from torchbench_native.host.counting import memory
from torchbench_native.host.devices import accelerators
from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.observers.interface import handling_for
from torchbench_native.host.observers.memory.fake_memory import FakeMemory
from torchbench_native.host.workloads.calls import Calls
from torchbench_native.models import diagnosis, trees
from torchbench_native.models.inputs.input_values import torch_dtype
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.protocol import GetFootprint, GetFreeMemory, Request
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.results.workloads import GENERATE
from torchbench_native.sources.factory import Factory
from torchbench_native.spec import ModelSpec
from torchbench_native.text import size

# A heap fragments over the first calls, so a real run makes several.
_FEWEST_CALLS, _MOST_CALLS, _SECONDS_OF_CALLS = 2, 8, 30
_LEAST_UNTOUCHED = 0.05  # a smaller share of the process may be an error in the libraries' size


def _described(footprint: Footprint, calls: Calls) -> Footprint:
    work, first = calls.model.spec.work, calls.model.feed.turns[0]
    footprint.settings, footprint.notices = calls.settings, calls.model.all_notices
    if "input_ids" in first.kwargs and not work.inputs.given and work.data is None:
        footprint.length, footprint.longest = (
            first.kwargs["input_ids"].size(-1),
            calls.workload.longest_input,
        )
    return footprint


class _Footprints(Instance):
    """Base class of the memory observers, which open the workload again for each request."""

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        self._spec, self._context = spec, context

    def _footprint(self, spec: ModelSpec, context: Context) -> Footprint | None:
        raise NotImplementedError

    def answer(self, request: Request[Any]) -> object:
        if not isinstance(request, GetFootprint):
            return super().answer(request)
        spec = self._spec.changed(batch_size=request.batch_size, seq_len=request.seq_len)
        context = Context(self._context.buffer, shared=False, callers=False)
        with context.undo:
            return self._footprint(spec, context)


class RealRun(_Footprints):
    """Measures a footprint by running the model.

    It needs its own process, which asks the kernel to kill it first if memory runs out.
    """

    def _footprint(self, spec: ModelSpec, context: Context) -> Footprint | None:
        system.volunteer_for_oom_killer()
        try:
            with memory.gauge_for(torch.device("cpu")) as on_cpu:  # starts before the weights exist
                calls = Calls(spec, context, handling=handling_for(spec))
                return calls.with_retries(lambda: self._measured(calls, on_cpu))
        except (MemoryError, torch.OutOfMemoryError):
            return None
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):
                return None
            raise

    def _measured(self, calls: Calls, on_cpu: memory.Gauge | None) -> Footprint:
        device, began = calls.model.feed.device, time.monotonic()
        if (gauge := on_cpu if device.type == "cpu" else memory.device_gauge(device)) is None:
            raise UsageError(f"The allocator of {device} cannot be read.", "Use --device cpu.")
        with calls.workload.conditions():
            found = [calls.workload.footprint(gauge) for _ in range(_FEWEST_CALLS)]
            while len(found) < _MOST_CALLS and time.monotonic() - began < _SECONDS_OF_CALLS:
                found.append(calls.workload.footprint(gauge))
        footprint = _described(found[1], calls)  # the first call also allocates libraries' buffers
        # Memory-mapped weights bypass the allocator.
        held = max(gauge()[1], calls.workload.weight_bytes)
        whole, libraries = _on_cpu(held) if device.type == "cpu" else _on_device(device)
        whole -= _spare_input_bytes(calls)
        allocator = max(0, whole - libraries - footprint.peak_bytes)
        footprint.overheads = {"libraries": libraries, "workspaces": 0, "allocator": allocator}
        # Pages that are never written take no memory, such as a quarter of what oneDNN allocates
        # for an LSTM. Mapped weights are left out, since other inputs may read more of them.
        untouched = libraries + footprint.peak_bytes - whole - calls.workload.weight_bytes
        is_clear = device.type == "cpu" and untouched > _LEAST_UNTOUCHED * whole
        footprint.overheads["untouched"] = -untouched if is_clear else 0
        return footprint

    def answer(self, request: Request[Any]) -> object:
        if not isinstance(request, GetFreeMemory):
            return super().answer(request)
        opening.start_device(self._spec.changed(device=request.device), self._context)
        return torch.get_device_module(request.device).mem_get_info(request.device)[0]


def _spare_input_bytes(calls: Calls) -> int:
    """The size of our own second copy of the inputs, which the user's program would not hold."""
    turns, fed = calls.model.feed.turns, calls.model.inputs.fed
    return memory.tensor_bytes([turns, fed]) - max(map(memory.tensor_bytes, (turns[0], fed)))


def _on_cpu(tensor_bytes: int) -> tuple[int, int]:
    """Returns the process's peak memory, and what it holds besides tensors and freed heap."""
    peak = system.status_bytes("VmHWM")
    system.give_freed_memory_back()
    return peak, max(0, system.status_bytes("VmRSS") - tensor_bytes)


def _on_device(device: torch.device) -> tuple[int, int]:
    """Returns the device memory in use, and the part that torch's allocator has not reserved."""
    backend = torch.get_device_module(device)
    free, total = backend.mem_get_info(device)
    return total - free, max(0, total - free - backend.memory_reserved(device))


class Prediction(_Footprints):
    """Predicts a footprint with fake tensors, or raises CannotPredictError if it cannot."""

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        super().__init__(spec, context)
        self._module = module = compile_internals.uncompiled(self._without_weights())
        if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
            raise CannotPredictError("it is not an eager module")
        held = [*module.parameters(), *module.buffers()]
        is_quantised = getattr(getattr(module, "config", None), "quantization_config", None)
        if is_quantised or not all(map(_is_plain, held)):
            raise CannotPredictError("its weights are not plain tensors")
        places = (each.device for each in held if accelerators.is_accelerator(each.device))
        try:
            self._device = torch.device(spec.runtime_options.device or next(places, "cpu"))
        except RuntimeError:
            cause = f"{spec.runtime_options.device!r} is not a valid device."
            raise UsageError(cause, "Use a device such as cpu or cuda.") from None

    def _without_weights(self) -> Any:
        """Loads the model, on the meta device if possible."""
        spec, source = self._spec.changed(device=None), self._spec.source
        if source.file is not None and not source.format.runs_code:
            raise CannotPredictError("it is not an eager module")
        if isinstance(source, Factory):
            bare = dataclasses.replace(source, checkpoint=None)
            with contextlib.suppress(RuntimeError, ValueError, TypeError):
                return opening.load(spec.changed(source=bare, device="meta"), self._context).model
        return opening.load(spec, self._context).model

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BenchmarkError:
            raise
        except Exception as error:  # a real run will show whether it is the model's own fault
            reason = f"it does not run on fake tensors ({diagnosis.gist(error, 100)})"
            if (weights := memory.weight_bytes(self._module)) > system.available_bytes() / 2:
                cause = f"The memory of {self._spec.name} cannot be predicted, since {reason}. "
                cause += f"With {size(weights)} of weights, it cannot be measured here either."
                raise UsageError(cause, "Check its inputs, or use a larger machine.") from error
            raise CannotPredictError(reason) from error

    def _footprint(self, spec: ModelSpec, context: Context) -> Footprint:
        as_on_gpu = accelerators.is_accelerator(self._device)
        fake = FakeMemory(as_on_gpu, picks_tokens=spec.workload == GENERATE)
        spec = spec.changed(device="cpu")
        if as_on_gpu and spec.runtime_options.autocast is True:
            spec = spec.changed(autocast="float16")
        with self._explained():
            twin = fake.twin_of(self._module, torch_dtype(spec.runtime_options.dtype))
            with fake.running(bool(spec.runtime_options.autocast)):
                calls = Calls(spec, context, opening.Loaded(twin), handling_for(spec))
                # In inference mode, a composite operator would hide what its parts allocate.
                with (
                    calls.workload.conditions(),
                    torch.inference_mode(False),
                    torch.set_grad_enabled(spec.trains),
                ):
                    predicted = calls.workload.predicted_footprint(fake.gauge, as_on_gpu)
                    footprint = _described(predicted, calls)
        footprint.settings["device"] = str(self._device)
        return footprint


def _is_plain(tensor: torch.Tensor) -> bool:
    is_bare = tensor.is_meta and type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_bare or trees.is_dense(tensor)
