"""EasyCV's timers. Unlike the originals, they work without CUDA."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchbench_native._native.sample_buffer import BUFFER_BYTES, read_samples
from torchbench_native.syntax.checks import MOST_ITERATIONS, whole


@contextlib.contextmanager
def profile_time(
    trace_name: str,
    name: str,
    enabled: bool = True,
    stream: torch.Stream | None = None,
    end_stream: torch.Stream | None = None,
) -> Iterator[None]:
    """Context manager that prints the host time of its body.

    With an accelerator, it also prints the time between events recorded on the two streams.
    """
    if not enabled:
        yield
        return
    on_device = torch.accelerator.is_available()
    if on_device:
        stream = stream or torch.accelerator.current_stream()
        start, end = (torch.Event(stream.device, enable_timing=True) for _ in range(2))
        start.record(stream)
    began = time.monotonic_ns()
    try:
        yield
    finally:
        line = f"{trace_name} {name} cpu_time {(time.monotonic_ns() - began) / 1e6:.2f} ms"
        if on_device:
            end.record(end_stream or stream)
            start.synchronize()  # on a different stream, the start event may finish after the end
            end.synchronize()
            line += f" gpu_time {start.elapsed_time(end):.2f} ms stream {stream}"
        print(line)


def benchmark_torch_function(iters: int, f: Callable[..., Any], *args: Any) -> float:
    """Returns the seconds per call, after one warm-up call.

    If there is an accelerator, the calls are timed with device events.
    """
    from torchbench_native._native import core
    from torchbench_native.host import tracers

    whole(1, MOST_ITERATIONS)("iters", iters)
    f(*args)
    call = core.python_call(f)
    call.feed(args, {})
    device = torch.accelerator.current_accelerator(check_available=True)
    buffer = bytearray(BUFFER_BYTES)
    timer = core.event_timer(str(device)) if device else None
    with tracers.paused():
        core.record(call, buffer, 1, iters, device=timer)
    return read_samples(buffer, iters)["device" if device else "elapsed"][0] / 1e9


def time_synchronized() -> float:
    """Waits for the device, then returns the wall-clock time in seconds."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.time()
