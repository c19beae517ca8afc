"""A model that takes a known time, by the device's own clock. `doctor --device` times it."""

import time
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models.torch_private import device_internals

# %globaltimer counts nanoseconds, whatever the GPU's clock is doing.
SOURCE = """template <typename T> T spin_for(T length) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < static_cast<unsigned long long>(length));
  return length;
}"""


class KnownKernel(torch.nn.Module):
    """A kernel that spins for a given time. On a CPU, a loop that reads the clock replaces it."""

    length: torch.Tensor

    def __init__(self, nanoseconds: int) -> None:
        super().__init__()
        self.register_buffer("length", torch.tensor([float(nanoseconds)]))
        self._nanoseconds = nanoseconds
        self._kernel: Any = None

    def forward(self) -> torch.Tensor:
        end = time.monotonic_ns() + self._nanoseconds
        if self.length.is_cpu:
            while time.monotonic_ns() < end:
                pass
            return self.length
        if not self.length.is_cuda or torch.version.hip:
            raise UsageError("The known kernel runs only on NVIDIA GPUs.", "Leave --device out.")
        self._kernel = self._kernel or device_internals.elementwise_kernel(SOURCE)
        return self._kernel(self.length)  # type: ignore[no-any-return]
