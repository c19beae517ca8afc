"""What the coordinator asks of a worker or a host, and what they reply.

A request's type names its reply's. All are plain dataclasses, which go by pickle.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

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
TOKENS = "/tokens"  # the path of what a generation made, with a row for each prompt
UNREPEATABLE = "/unrepeatable"  # stands in for an output that no other model can be held to
OtherShape = Literal["batch", "length"]


class Request(Generic[Reply]):
    """Something to be done in another process, or in the caller's own."""


class Ask(Protocol):
    """Sends a request to a host, or to the instance there that has the handle."""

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
    shapes: list[str] = field(default_factory=list)  # the inputs that take turns, if any do
    fingerprint: str = ""
    imported: list[str] = field(default_factory=list)  # the modules that building it imported


@dataclass
class Usage:
    """What the whole process used while it recorded one block."""

    wall_ns: int = 0
    cpu_ns: int = 0
    others_cpu_ns: float = 0
    voluntary_switches: int = 0
    involuntary_switches: int = 0
    instructions: int | None = None
    cycles: int | None = None
    resident_bytes: int = 0
    batch: int = 1  # calls in a sample: 1, whatever was asked, if something must be done in between
    # Nanoseconds, by phase. There is one for each sample, except in `next_token`.
    parts: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Findings:
    """What an instance learnt besides its samples."""

    metrics: Metrics = field(default_factory=Metrics)
    notices: list[Notice] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)  # as they were at the end
    page_faults: list[int] = field(default_factory=list)  # for each load
    held_bytes: list[tuple[int, int]] = field(default_factory=list)  # after so many loads


@dataclass
class Rechecked:
    """What a model answers once its timing is over."""

    on_timed_values: Outputs
    on_new_values: Outputs | None  # None if the inputs have none to change, or the call raised
    remembers: bool  # a call is much quicker when it repeats the values of the one before


@dataclass
class ColdPhases:
    """The host's part of a cold start, without its calls."""

    nanoseconds: dict[str, float]  # by phase
    peak_bytes: int | None
    findings: Findings


@dataclass
class Examined:
    """The original of `formats`."""

    fingerprint: str
    flat: bool
    installed: list[str]
    notices: list[Notice]
    input_names: list[str]  # of its tensors
    output_names: list[str]
    parameters: list[str]  # of a Python function that passes its arguments on
    other_shapes: list[OtherShape]  # what each of those that it accepts changes
    data_varies: bool  # in its lengths
    is_module: bool
    signature: list[Declared]  # its tensors, at the timed sizes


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
    usual_count: int  # which is enough for a form in full precision
    digest: str  # of their values
    metric: str  # in words
    are_shares: list[bool]  # for each metric: its score is a share of answers that are equal
    is_one_class: bool  # all the answers are the same


# To a worker.


class Ready(Request[None]):
    """Its reply shows that the interpreter has started."""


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
    """Start a child on the socket that follows. A `fresh` one is a new interpreter."""

    fresh: bool


@dataclass
class Reap(Request[int]):
    """Wait for a child, and give its exit status."""

    child: int


class Tidy(Request[bool]):
    """Delete what children left. The reply says whether nothing that they started still runs."""


# To a worker's child.


@dataclass
class Start(Request[dict[str, int]]):
    """Become a host, and import these instances. A fresh child replies with its time stamps."""

    instances: Sequence[str]  # one for each model that will take turns here


class OpenedFiles(Request[set[str]]):
    """The paths that Python code has opened, since this was first asked."""


class Exit(Request[None]):
    """Reply, and then end as a program does, with all of the interpreter's clean-up."""


@dataclass
class CallFunction(Request[Reply]):
    """Call a function there."""

    function: Callable[[], Reply]


# To a host, and to any instance in it.


@dataclass
class Open(Request[Opened]):
    """Make an instance of the spec's workload, or of its observer."""

    spec: ModelSpec
    log: str | None = None  # a file for whatever is printed meanwhile, if it is not to be shown


class OpenReference(Request[Opened]):
    """Make an instance of the reference workload. Its fingerprint is its name."""


@dataclass
class Record(Request[Usage]):
    """Write samples to the shared buffer: `count`, or as many as start within the budget."""

    count: int
    batch: int
    budget_ns: int | None
    warmup: bool = False


@dataclass
class Finish(Request[Findings]):
    """`first` adds the checks that are worth making only once for a model."""

    first: bool


@dataclass
class GetOutput(Request[Outputs]):
    """What the model returns for one of its shapes, from the code that was timed."""

    turn: int = 0


class Recheck(Request[Rechecked | None]):
    """Call the model on its first inputs, and on new values. None if its calls do not repeat."""


# To one workload or observer.


class ExplainLoad(Request[Metrics]):
    """Find out, from more loads, where a load's time and memory go."""


@dataclass
class ExplainCalls(Request[Metrics]):
    """Find out, from more calls, where their memory goes; with `limits`, what binds them too."""

    limits: bool


@dataclass
class OpenAmongRanks(Request[Opened]):
    """The same training steps, with their gradients averaged over the ranks or not."""

    communicates: bool


@dataclass
class GetFootprint(Request[Footprint | None]):
    """The memory of one call at these sizes. None if it ran out."""

    batch_size: int | None
    seq_len: int | None


@dataclass
class GetFreeMemory(Request[int]):
    """The bytes that are free on an accelerator."""

    device: str


@dataclass
class OpenEagerOrCompiled(Request[Opened]):
    """The same compiled model, with torch.compile's work set aside or not."""

    eager: bool


@dataclass
class PrepareBatches(Request[list[float]]):
    """Warm a call of each batch size up. The reply is the nanoseconds that each takes."""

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
    """Make the model of a cold start ready to be called. None if it cannot be."""


class GetColdPhases(Request[ColdPhases]):
    """Once its calls are over."""


class CountCall(Request[bool]):
    """Count one call. The reply says whether the model's modules can be seen."""


@dataclass
class OpenObserved(Request[Opened]):
    """The same model, with its operators or else its modules timed."""

    operators: bool


class ForgetTimes(Request[None]):
    """Drop the layer times so far, which were the warm-up's."""


@dataclass
class GetTables(Request[Tables]):
    """The rows of a count or a profile. With `limits`, measure the machine's too."""

    limits: bool = False


class RunTrace(Request[Tables]):
    """Run torch.profiler's schedule. The count of samples in the buffer follows the steps."""


@dataclass
class Examine(Request[Examined]):
    """Add more inputs that the model accepts, and say which of these packages are installed."""

    packages: Sequence[str]
    other_shapes: str  # where to save those that have other shapes


@dataclass
class StoreInputs(Request[None]):
    """Save the inputs as this model is fed them, cast and laid out; and as plain tensors."""

    whole: str
    flat: str


@dataclass
class SavePreprocessing(Request[ImageRecipe | None]):
    """Save the model's tokeniser or processor there. The reply names its transform, if any."""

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
    places: Sequence[int]  # in --data
    at_one_shape: bool  # that of the timed input, for a form that takes no other
    with_answers: bool
    metric: str | bytes | None = None  # a name, or a pickled function
    may_stop: bool = False  # before the last place, once there are enough
    for_lossy_forms: bool = False


@dataclass
class Score(Request[list[dict[int, float]]]):
    """For each metric, the agreement with the stored answers, by place, on this many examples."""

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


@dataclass
class Message:
    """A request on its way. Errors name `subject`."""

    request: Request[Any]
    subject: str
    handle: int | None = None
