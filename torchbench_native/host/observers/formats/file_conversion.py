"""Turns one model file into another, in a worker's child. The coordinator imports this too."""

import contextlib
import os
import time
from collections.abc import Iterator

from torchbench_native.runtimes.forms import Form


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Converters and compilers print whole graphs. What fails is raised too, and reported."""
    with contextlib.ExitStack() as undo, open(os.devnull, "w") as nowhere:
        for stream in (1, 2):
            undo.callback(os.close, kept := os.dup(stream))
            undo.callback(os.dup2, kept, stream)
            os.dup2(nowhere.fileno(), stream)
        yield


@silenced()
def translate(form: Form, source: str, path: str) -> int:
    """Returns the nanoseconds that it took, as `quantize` does."""
    assert form.translate is not None
    began = time.monotonic_ns()
    form.translate(source, path)
    return time.monotonic_ns() - began


@silenced()
def quantize(form: Form, source: str, calibration: str | None, path: str) -> int:
    import torch

    assert form.quantize is not None
    began = time.monotonic_ns()
    batches = torch.load(calibration, weights_only=False).batches if calibration else []
    form.quantize(source, path, [[each.cpu().numpy() for each in b.inputs] for b in batches])
    return time.monotonic_ns() - began
