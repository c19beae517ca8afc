"""Converts one model file into another, in a worker's child. The coordinator imports this too."""

import time

from torchbench_native.host.redirection import output_sent_to
from torchbench_native.runtimes.forms import Form


# Output is discarded, because converters and compilers print whole graphs. Failures are still
# reported, since they raise exceptions.
@output_sent_to()
def translate(form: Form, source: str, path: str) -> int:
    """Converts the file, and returns the time taken in nanoseconds, as `quantize` does."""
    assert form.translate is not None
    began = time.monotonic_ns()
    form.translate(source, path)
    return time.monotonic_ns() - began


@output_sent_to()
def quantize(form: Form, source: str, calibration: str | None, path: str) -> int:
    import torch

    assert form.quantize is not None
    began = time.monotonic_ns()
    batches = torch.load(calibration, weights_only=False).batches if calibration else []
    form.quantize(source, path, [[each.cpu().numpy() for each in b.inputs] for b in batches])
    return time.monotonic_ns() - began
