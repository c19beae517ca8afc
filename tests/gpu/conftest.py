import os

import pytest
import torch
from on_gpu import DEVICE, IS_REHEARSAL


@pytest.fixture(autouse=True)
def gpu_in_use(request):
    """A process that times a GPU holds tensors there."""
    if IS_REHEARSAL:
        if not request.node.get_closest_marker("any_device"):
            pytest.skip("cannot be rehearsed on a CPU")
    elif not torch.cuda.is_available() and "TORCHBENCH_CHECK_DEVICE" not in os.environ:
        pytest.skip("needs a CUDA device")
    yield torch.ones(1, device=DEVICE)
