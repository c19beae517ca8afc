"""Starts the native layer recorder, and counts the arithmetic of a call with it."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch.autograd import set_multithreading_enabled

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.host.counting.costs import CostCounter, uncompiled_counter
from torchbench_native.host.counting.outline import Outline
from torchbench_native.models.torch_private import compile_internals, dispatch_internals


def make_recorder(outline: Outline, operators: bool, device: torch.device) -> core.LayerRecorder:
    accelerator = None if device.type in ("cpu", "meta") else str(device)
    return core.LayerRecorder(outline.parents, operators, outline.follows_script, accelerator)


@contextlib.contextmanager
def recording(recorder: core.LayerRecorder) -> Iterator[None]:
    if not recorder.start():
        raise UsageError("Another model is already being profiled.", "Finish that profile first.")
    try:
        with dispatch_internals.custom_operators_dispatched():
            yield
    finally:
        recorder.stop()


@contextlib.contextmanager
def one_call(recorder: core.LayerRecorder) -> Iterator[None]:
    """Context manager whose whole body is one call of the recorder's root."""
    # The recorder sees one thread, and a device's backward pass would run on another.
    with recording(recorder), set_multithreading_enabled(False):
        with torch.enable_grad():  # otherwise the recorder would not listen for a backward pass
            core.enter_layer(0, True)
        yield
        core.leave_layer(None)


def counter_class() -> type[CostCounter]:
    """The cost counter to use. Once anything is compiled, it must be hidden from the compiler."""
    return uncompiled_counter() if compile_internals.has_tried_to_compile() else CostCounter


def flops_of(call: Callable[[], object]) -> int | None:
    """The FLOPs of one call, or None if some of its arithmetic cannot be counted."""
    outline = Outline(None)
    recorder = make_recorder(outline, False, torch.device("cpu"))
    counter = counter_class()(len(outline.paths))
    recorder.listen_to_next_call(counter)
    with (
        recording(recorder),
        compile_internals.running_eagerly(),
        set_multithreading_enabled(False),
    ):
        core.observed(0, call)()
    return None if counter.uncounted else 2 * counter.modules[0].macs or None
