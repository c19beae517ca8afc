"""Keeps freed memory in the process, so that each step does not fault its pages in again."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step

_LINES = """\
ctypes.CDLL(None).mallopt(-1, -1)  # M_TRIM_THRESHOLD: keep freed memory
ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX: large blocks too"""


def offer(traits: Traits) -> Iterator[Step]:
    if traits.has_glibc and traits.device == "cpu":
        yield Step("malloc", _LINES, ("import ctypes",), findings=("page_faults",))
