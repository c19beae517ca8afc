"""Turns one model file into another, in a worker's child. The coordinator imports this too."""

import os
import time

from torchbench_native.runtimes.forms import Form


def silence() -> None:
    """For the rest of this process. What fails is raised too, and reported from there."""
    with open(os.devnull, "w") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)


def translate(form: Form, source: str, path: str) -> int:
    """Returns the nanoseconds that it took, as `quantize` does."""
    assert form.translate is not None
    began = time.monotonic_ns()
    silence()
    form.translate(source, path)
    return time.monotonic_ns() - began


def quantize(form: Form, source: str, calibration: str | None, path: str) -> int:
    import torch

    assert form.quantize is not None
    began = time.monotonic_ns()
    batches = torch.load(calibration, weights_only=False).batches if calibration else []
    silence()
    form.quantize(source, path, [[each.cpu().numpy() for each in b.inputs] for b in batches])
    return time.monotonic_ns() - began
