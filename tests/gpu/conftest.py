import pytest
import torch


@pytest.fixture(autouse=True)
def gpu_in_use():
    """A process that times a GPU holds tensors there."""
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    yield torch.ones(1, device="cuda")
