"""What a torch.profiler trace shows, besides the usual tables. Figures are per step."""

from msgspec import Struct

from torchbench_native.results.layers.rows import Layer


class Cell(Struct):
    """The time of one operator with one set of shapes, in one module."""

    module: str  # empty outside any module
    operator: str  # empty for the module's time outside operators
    shapes: str
    calls: float
    host_ns: float
    device_ns: float
    flops: float


class Gap(Struct):
    """A stretch in which the device was idle."""

    ns: int
    step: int  # counted from 1
    host: str  # what the host was doing
    file: str | None = None
    line: int | None = None  # where the function is defined, since a trace records only that
    function: str = ""


class Cause(Struct):
    """The time that one cause takes, and where it lies. It is the evidence for a finding."""

    code: str
    ns: float
    count: float = 0  # of the gaps, calls, operators or other ranks concerned
    file: str | None = None
    line: int | None = None
    function: str = ""


class Lane(Struct):
    """One thread or stream in the overview of a step."""

    name: str
    spans: list[tuple[int, int, str, str]]  # each one's start, end, name and kind


class TraceDetails(Struct):
    """The analysis of one process's trace."""

    cells: list[Cell]
    kernels: list[Layer]
    gaps: list[Gap]  # the longest, in all steps
    causes: list[Cause]
    overview_ns: int = 0  # the length of the overview, which is of the median step
    overview: list[Lane] = []
    is_cut_off: bool = False  # events are missing then, so it has no gaps or causes
