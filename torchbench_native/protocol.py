"""The requests that the coordinator sends to a worker or a host, and their replies.

Each request's type parameter is the type of its reply. All are plain classes, sent by pickle.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from torchbench_native.models.changes import Traits
from torchbench_native.models.inputs.exported_with import ImageRecipe
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.results.contents import Settings, TorchSetup
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.results.layers.tables import Tables
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.forms import Form
from torchbench_native.spec import ModelSpec

Reply = TypeVar("Reply")
# By path, each tensor's shape, NumPy's name for its dtype, and its values.
Outputs = dict[str, tuple[tuple[int, ...], str, bytes]]
TOKENS = "/tokens"  # the path of generated tokens, with a row for each prompt
UNREPEATABLE = "/unrepeatable"  # marks an output that cannot be compared between models
# The ranges that `trace` puts around the parts of a step.
DATA_RANGE, PREPROCESS_RANGE = "[data loading]", "[preprocessing]"
FORWARD_RANGE, BACKWARD_RANGE = "[forward]", "[backward]"
# By kind, such as "losses", what a few steps computed. Each tensor is stored as in Outputs.
Evidence = dict[str, list[tuple[tuple[int, ...], str, bytes]]]
EVIDENCE_STEPS = 3
OtherShape = Literal["batch", "length"]


class Request(Generic[Reply]):
    """Something to be done in another process, or in the caller's own."""


class Ask(Protocol):
    """Sends a request to a host, or to the host's instance with the given handle."""

    def __call__(self, request: Request[Reply], handle: int | None = None) -> Reply: ...


# Replies.


@dataclass
class Opened:
    """An instance that is ready for samples."""

    handle: int = 0
    environment: TorchSetup = field(default_factory=TorchSetup)
    settings: Settings = field(default_factory=Settings)
    clock_ns: int = 0
    notices: list[Notice] = field(default_factory=list)
    # The inputs that calls cycle through, if there are several.
    shapes: list[str] = field(default_factory=list)
    fingerprint: str = ""
    imported: list[str] = field(default_factory=list)  # the modules that building it imported


@dataclass
class Usage:
    """What the whole process used while it recorded one block."""

    wall_ns: int = 0
    cpu_ns: int = 0
    others_cpu_ns: float = 0
    helpers_cpu_ns: int = 0  # the part of `cpu_ns` that was not the calling thread's
    voluntary_switches: int = 0
    involuntary_switches: int = 0
    instructions: int | None = None
    cycles: int | None = None
    resident_bytes: int = 0
    batch: int = 1  # calls per sample; always 1 if each call needs preparation
    # Nanoseconds, by phase. Each list has one value per sample, except for `next_token`.
    parts: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Readings:
    """Times of the reference workload. They are comparable only for one name and thread count."""

    name: str
    threads: int
    nanoseconds: list[float]


@dataclass
class Findings:
    """What an instance reports besides its samples."""

    metrics: Metrics = field(default_factory=Metrics)
    notices: list[Notice] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)  # as they were at the end
    page_faults: list[int] = field(default_factory=list)  # for each load
    held_bytes: list[tuple[int, int]] = field(default_factory=list)  # (loads so far, bytes held)


@dataclass
class Rechecked:
    """A model's outputs after its timing is over."""

    on_timed_values: Outputs
    on_new_values: Outputs | None  # None if no input can be changed, or the call raised
    remembers: bool  # whether a call is much faster when it repeats the previous call's values


@dataclass
class ColdPhases:
    """The host's part of a cold start, without its calls."""

    nanoseconds: dict[str, float]  # by phase
    peak_bytes: int | None
    findings: Findings


@dataclass
class Examined:
    """What `formats` needs to know about the original model."""

    fingerprint: str
    flat: bool
    installed: list[str]
    notices: list[Notice]
    input_names: list[str]  # one for each input tensor
    output_names: list[str]
    parameters: list[str]  # of a Python function that passes its arguments on
    other_shapes: list[OtherShape]  # what differs in each other input shape that it accepts
    data_varies: bool  # whether the examples of --data differ in length
    is_module: bool
    signature: list[Declared]  # its input tensors, at the timed sizes


@dataclass
class Answers:
    """A form's outputs on each input."""

    outputs: list[Outputs]
    first_call_ns: int
    weight_bytes: int | None


@dataclass
class StoredExamples:
    """What was saved of the examples."""

    count: int
    usual_count: int  # enough examples for a form in full precision
    digest: str  # a hash of their values
    metric: str  # the metric, described in words
    are_shares: list[bool]  # for each metric, whether its score is a share of equal answers
    is_one_class: bool  # whether the top class is always the same


# To a worker.


class Ready(Request[None]):
    """Check that the worker's interpreter has started."""


@dataclass
class Survey(Request[dict[str, str]]):
    """What `doctor` shows of torch and the extension."""

    build: bool


@dataclass
class Preload(Request[bool]):
    """Import once what every child needs. The reply says whether forking is still safe."""

    specs: Sequence[ModelSpec] = ()
    modules: Sequence[str] = ()


@dataclass
class Spawn(Request[int]):
    """Start a child on the socket that is sent next. A `fresh` child is a new interpreter."""

    fresh: bool


@dataclass
class Reap(Request[int]):
    """Wait for a child, and return its exit status."""

    child: int


class Tidy(Request[bool]):
    """Delete the children's files. The reply says whether all their processes have ended."""


# To a worker's child.


@dataclass
class Start(Request[dict[str, int]]):
    """Become a host, and import these instance classes. A fresh child returns time stamps."""

    instances: Sequence[str]  # one for each model that this process will hold


class OpenedFiles(Request[set[str]]):
    """Return the paths that Python code has opened since this was first requested."""


class Exit(Request[None]):
    """Reply, and then exit normally, with all of the interpreter's clean-up."""


@dataclass
class CallFunction(Request[Reply]):
    """Call a function in the child."""

    function: Callable[[], Reply]


# To a host, and to any instance in it.


@dataclass
class Open(Request[Opened]):
    """Make an instance of the spec's workload, or of its observer."""

    spec: ModelSpec
    log: str | None = None  # a file for anything printed while opening, to keep it off the terminal


class OpenReference(Request[Opened]):
    """Make an instance of the reference workload."""


@dataclass
class Record(Request[Usage]):
    """Write samples to the shared buffer: `count`, or as many as start within the budget."""

    count: int
    batch: int
    budget_ns: int | None
    warmup: bool = False


@dataclass
class Finish(Request[Findings]):
    """Return the findings. `first` adds the checks that are needed only once per model."""

    first: bool


@dataclass
class GetOutput(Request[Outputs]):
    """Return the model's output for one of its input shapes, from the code that was timed."""

    turn: int = 0


class Recheck(Request[Rechecked | None]):
    """Call the model on its first inputs, and on new values. Returns None if unrepeatable."""


# To one workload or observer.


@dataclass
class ReadReference(Request[Readings]):
    """Time the reference workload this many times."""

    count: int


class ExplainLoad(Request[Metrics]):
    """Break down a load's time and memory, with extra loads."""


@dataclass
class ExplainCalls(Request[Metrics]):
    """Break down a call's memory, with extra calls. `limits` adds the roofline limits."""

    limits: bool


@dataclass
class TimeKernels(Request[float | None]):
    """Time a call's kernels alone, with extra calls. Returns None if that is not possible."""

    seconds: float


@dataclass
class OpenAmongRanks(Request[Opened]):
    """Open the same training steps on all ranks, with or without averaging their gradients."""

    communicates: bool


@dataclass
class GetFootprint(Request[Footprint | None]):
    """Measure the memory of one call at these sizes. Returns None if memory ran out."""

    batch_size: int | None
    seq_len: int | None


@dataclass
class GetFreeMemory(Request[int]):
    """The bytes that are free on an accelerator."""

    device: str


@dataclass
class OpenEagerOrCompiled(Request[Opened]):
    """Open the same compiled model, to run either eagerly or compiled."""

    eager: bool


@dataclass
class PrepareBatches(Request[list[float]]):
    """Warm up a call of each batch size. The reply is the nanoseconds that each takes."""

    max_batch: int


@dataclass
class Serve(Request[Usage]):
    """Take requests from the queue in that file, as csrc/core/request_loop.h describes."""

    queue: str
    start_ns: int
    max_wait_ns: int
    overload_ns: int
    bound_ns: int
    most_misses: int


class OpenCalls(Request[Opened | None]):
    """Make a cold start's model ready to be called. Returns None if that is not possible."""


class GetColdPhases(Request[ColdPhases]):
    """Return the phases of a cold start, once its calls are over."""


class CountCall(Request[bool]):
    """Count one call. The reply says whether the model's modules can be seen."""


@dataclass
class OpenObserved(Request[Opened]):
    """Open the same model, with either its operators or its modules timed."""

    operators: bool


class ForgetTimes(Request[None]):
    """Discard the layer times so far, which are from the warm-up."""


@dataclass
class GetTables(Request[Tables]):
    """Return the rows of a count or a profile. With `limits`, measure the machine's limits."""

    limits: bool = False
    stretches: int = 0  # into how many stretches to divide the calls, for a paired comparison


@dataclass
class ObserveLines(Request[Metrics]):
    """Sample the user's lines in extra steps. `explains` adds the other evidence for findings."""

    seconds: float
    most_steps: float = math.inf
    explains: bool = False
    is_starved: bool = False  # whether other work took the cores that the model's threads need


class RunTrace(Request[Tables]):
    """Run torch.profiler's schedule. The buffer's sample count reports the finished steps."""


@dataclass
class Examine(Request[Examined]):
    """Add more inputs that the model accepts, and say which of these packages are installed."""

    packages: Sequence[str]
    other_shapes: str  # where to save the inputs that have other shapes


@dataclass
class StoreInputs(Request[None]):
    """Save the inputs exactly as this model receives them, and also as plain tensors."""

    whole: str
    flat: str


@dataclass
class SavePreprocessing(Request[ImageRecipe | None]):
    """Save the model's tokeniser or processor in `folder`. Returns its transform, if any."""

    folder: str


class GetAnswers(Request[Answers]):
    """Call the model on each input."""


@dataclass
class GetAnswerOnShape(Request[Outputs]):
    """Call the model on one of the inputs of other shapes."""

    other_shapes: str
    index: int


@dataclass
class StoreExamples(Request[StoredExamples]):
    """Save examples of --data, or else the model's own inputs."""

    path: str
    places: Sequence[int]  # indices of examples in --data
    at_one_shape: bool  # use only the timed input's shape, for a form that takes no other
    with_answers: bool
    metric: str | bytes | None = None  # a name, or a pickled function
    may_stop: bool = False  # whether to stop early once there are enough examples
    for_lossy_forms: bool = False


@dataclass
class Score(Request[list[dict[int, float]]]):
    """Score `count` examples against the stored outputs, by metric and by example index."""

    path: str
    count: int


@dataclass
class Convert(Request[int]):
    """Write a form. The reply is the nanoseconds that it took."""

    form: Form
    path: str
    flatten: bool
    any_threads: bool
    original: Examined
    other_shapes: str


class GetTraits(Request[Traits]):
    """Describe the model and the process, as they are after tuning."""


class GetEvidence(Request[Evidence]):
    """Return what the steps so far have computed."""


@dataclass
class GetBuildingCode(Request[list[str]]):
    """Return lines of plain torch that build `model`. They may need it saved in this file."""

    file: str


@dataclass
class Message:
    """A request, with the instance that it is for. Errors name `subject`."""

    request: Request[Any]
    subject: str
    handle: int | None = None
