"""Declares every setting. Flags, `@flag=`, keywords, suite keys and stored settings derive from it.

A group is a dataclass. A field made by `option` is a user setting; other fields are internal.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

from torchbench_native import redaction
from torchbench_native.errors import UsageError
from torchbench_native.syntax import checks, quantities
from torchbench_native.syntax.inputs import Inputs, dtype_named, parse_inputs

DEFAULT_LOADS = 10
MOST_PROCESSES, MOST_ROWS = 1000, 1 << 24
RUN_SECONDS, COMPARE_SECONDS, PROFILE_SECONDS, TUNE_SECONDS = 4, 10, 3, 600
# Memory placement alone can make one instance of a model this much slower than another.
INSTANCE_MARGIN = 0.05
USUAL_OPTIMIZER, USUAL_NEW_TOKENS = "adamw", 32
MIN_AGREEMENT, METRICS = 0.99, ("cosine", "top1", "relative")

_MODEL_COMMANDS = "load run compare bisect count profile trace formats capacity memory tune"
_ANY_WORKLOAD = "run compare bisect profile memory tune"
_LIKE_RUN = ("generate", "train")  # each is `run` with a workload of that name
_TIMING = "run compare bisect profile formats"
_CONVERTING = "load run compare bisect profile trace capacity"
_OF_SCRIPTS = "run compare bisect profile trace tune"
_METRIC_HELP = "agreement metric: cosine, top1, relative, or your own function of two outputs"
_HALF_PRECISIONS = ("bfloat16", "float16", "bf16", "fp16")
_COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


# A callback that receives the fraction done and the result so far. It runs only between samples.
Progress = Callable[[float, str], None]


@dataclass(frozen=True)
class Option:
    """The declaration of one setting. A setting whose default is True or False is a switch."""

    default: Any
    help: str
    commands: str = _MODEL_COMMANDS  # the commands (and their Python functions) that accept it
    metavar: str | None = None
    read: Callable[[str], Any] = str  # parses the text of a flag or a suite key
    check: checks.Check | None = None
    choices: Sequence[str] | None = None
    words: Collection[str] = ()  # values that a switch accepts besides true and false
    flag: str = ""  # the flag, if it differs from the name
    gather: Callable[[list[str]], Any] | None = None  # combines the values of a repeatable flag
    only_for: Literal["calls", "loads"] | None = None
    unused_by: Collection[str] = ()  # further suite measures that ignore it
    workload: str | None = None  # the kind of workload that uses it, if only one does
    alias: str | None = None  # another name for it
    swept_by: Collection[str] = ()  # commands that take a list of its values
    takes_a_list: bool = False  # in the commands that sweep, it takes one value or a list
    only_a_flag: bool = False  # True if it is neither a Python keyword nor a suite key
    stored: bool = False  # True if a benchmark of calls stores it in its settings
    differs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # overrides, by command
    name: str = ""
    is_list: bool = False  # whether the command at hand takes a list of its values

    def suits(self, kind: str) -> bool:
        """Whether the given workload kind or suite measure uses this setting."""
        return kind not in self.unused_by and self.workload in (None, kind)


def option(default: Any, help: str, commands: str = _MODEL_COMMANDS, /, **facts: Any) -> Any:
    described = {"option": Option(default, help, commands, **facts)}
    if isinstance(default, dict | Inputs):  # a dataclass rejects mutable defaults
        return field(default_factory=type(default), metadata=described)
    return field(default=default, metadata=described)


def _count(least: int, most: int) -> dict[str, Any]:
    return {"metavar": "N", "read": quantities.integer, "check": checks.whole(least, most)}


def _autocast(_name: str, value: object) -> bool | str:
    if isinstance(value, bool):
        return value
    if (word := str(value).lower().removeprefix("torch.")) not in _HALF_PRECISIONS:
        raise UsageError(f"autocast is {value!r}.", "Give True, False, bfloat16 or float16.")
    return dtype_named(word)


def _arguments(name: str, value: Any) -> Mapping[str, Any]:
    arguments: Mapping[str, Any] = checks.keywords(name, value)
    redaction.remember(arguments)
    return arguments


def _memory_size(name: str, value: object) -> int:
    if isinstance(value, str):
        value = quantities.byte_count(checks.written(quantities.byte_count, "8GiB")(name, value))
    if not 1000 <= (count := checks.number(name, value)) < 1e18:
        raise UsageError(f"{name} is {count:g} bytes.", "Give it with its unit, as in 8GiB.")
    return int(count)


_SECONDS = {"metavar": "SECONDS", "read": quantities.seconds, "check": checks.seconds}
_PERCENT = {"metavar": "PERCENT", "read": quantities.percentage}
_REPEATED = {"gather": tuple, "check": checks.names}
_SWEPT = {"read": quantities.integers, "default": [None], "metavar": "N[,N...]"}


@dataclass(frozen=True)
class Options:
    """Base class for a group of related settings, which are validated on construction."""

    def __post_init__(self) -> None:
        for each in (each for each in fields(self) if each.metadata):
            name, known, value = each.name, each.metadata["option"], getattr(self, each.name)
            if known.choices and value not in (*known.choices, known.default):
                cause = f"{value!r} is not a valid {name.removesuffix('_mode')} mode."
                raise UsageError(cause, f"Use one of {', '.join(known.choices)}.")
            if isinstance(known.default, bool) and value not in (True, False) and not known.words:
                raise UsageError(f"{name} is {value!r}.", "Give True or False.")
            if known.check and (value is not None or known.default is not None):
                object.__setattr__(self, name, known.check(name, value))


# fmt: off
@dataclass(frozen=True)
class SourceOptions(Options):
    """How the model is built, and where its weights come from."""

    arguments: Mapping[str, Any] = option({},
        "an argument for the callable that builds the model; repeatable",
        metavar="NAME=VALUE", flag="arg", gather=quantities.keyword_arguments, check=_arguments)
    checkpoint: str | None = option(None, "weights for the model that the callable builds",
        metavar="FILE", check=checks.path)
    checkpoint_key: str | None = option(None, "which of the checkpoint's state dicts to use",
        metavar="KEY", check=checks.text)
    hub_revision: str | None = option(None, "a branch, tag or commit of an hf:// or timm:// model",
        metavar="REVISION", check=checks.text)
    random_weights: bool = option(False, "build a named model from its config, without weights")
    trust_remote_code: bool = option(False, "run the Python code in a model's repository")
    step_function: str | None = option(None, "the function that a script calls once for each step",
        _OF_SCRIPTS, metavar="FILE.py:FUNCTION", flag="step", check=checks.text,
        unused_by=_LIKE_RUN)
    allow_writes: bool = option(False, "let a script overwrite and delete existing files",
        _OF_SCRIPTS, unused_by=_LIKE_RUN)


@dataclass(frozen=True)
class RuntimeOptions(Options):
    """What executes the model, and in which form."""

    runtime: str | None = option(None,
        "force a runtime, or openvino for an ONNX file (default: chosen by the file's content)",
        metavar="jit|lite")
    device: str | None = option(None, "cpu, cuda, cuda:1, ... (default: where the model was saved)",
        check=lambda _, device: str(device), takes_a_list=True)
    mmap: bool = option(False, "memory-map a torch.save file instead of reading it")
    allow_pickle: bool = option(False, "allow a torch.save file to run arbitrary code")
    dtype: str | None = option(None, "cast the model and its inputs: float16, bfloat16, ...",
        f"count memory {_CONVERTING}", only_for="calls", stored=True, takes_a_list=True,
        check=lambda _, dtype: dtype_named(str(dtype), floating=True))
    optimize: bool = option(True, "use TorchScript's graph optimiser (default: true)",
        "run compare bisect profile trace capacity", only_for="calls", unused_by=["count"],
        stored=True, takes_a_list=True)
    compile: bool = option(False, "apply torch.compile",
        _CONVERTING, only_for="calls", unused_by=["count"], stored=True, takes_a_list=True)
    compile_mode: str | None = option(None, "apply torch.compile in this mode",
        _CONVERTING, only_for="calls", unused_by=["count"], choices=_COMPILE_MODES,
        takes_a_list=True)
    autocast: bool | str = option(False, "mixed precision: bfloat16 on a CPU, float16 on a GPU",
        f"memory {_CONVERTING}", only_for="calls", unused_by=["count"], words=_HALF_PRECISIONS,
        check=_autocast, takes_a_list=True)
    provider: str | None = option(None, "ONNX Runtime's execution provider (default: cpu)",
        "load run compare bisect profile capacity", metavar="NAME", check=checks.text)
    method: str | None = option(None, "call this method in place of forward",
        metavar="NAME", only_for="calls", check=checks.text)
    channels_last: bool = False
    int8: bool = False  # quantised by torchao
    dynamic: bool = False  # compiled with dynamic shapes

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.compile_mode is not None:
            object.__setattr__(self, "compile", True)


@dataclass(frozen=True)
class WorkloadOptions(Options):
    """What one sample does, and what the model is fed."""

    inputs: Inputs = option(Inputs(),
        "a model input: 1x3x224x224, ids=1x128:int64:0..30521, cat.jpg, ...; repeatable",
        metavar="SPEC", flag="input", gather=parse_inputs, only_for="calls")
    batch_size: int | None = option(None, "the first dimension of the inputs",
        only_for="calls", swept_by=["run", "compare"], **_count(1, MOST_ROWS))
    seq_len: int | None = option(None, "sequence length of generated inputs (default: 128)",
        only_for="calls", swept_by=["run", "compare"], alias="prompt_len", **_count(1, 1 << 24),
        differs={"generate": {"flag": "prompt-len", "alias": "seq_len", "help":
            "prompt length in tokens (default: 128); give a list to measure each"}})
    data: str | None = option(None, "real examples: text, JSON, a folder of images or sounds, .npz",
        metavar="PATH", only_for="calls", check=checks.path, differs={"trace": {
            "metavar": "MODULE:CALLABLE", "help":
            "a callable that returns a DataLoader, Dataset or iterable; or a PATH of examples"},
            "train": {"metavar": "FILE.py:NAME", "help":
            "a callable that returns a DataLoader, Dataset or iterable; or a PATH of examples"},
            "generate": {"help": "prompts: lines of text, or JSONL"}})
    loader: object = None  # a Factory or the caller's loader, if `data` was not a path
    train: bool = option(False, "forward plus backward, in train mode, with no optimiser",
        "run compare bisect count profile trace memory", only_for="calls", unused_by=_LIKE_RUN,
        differs={"memory": {"help": "predict for a whole training step"}})
    optimizer: Any = option(None,
        f"a torch optimiser, as in sgd,momentum=0.9, or FILE.py:NAME (default: {USUAL_OPTIMIZER})",
        _ANY_WORKLOAD, metavar="NAME", only_for="calls", workload="train")
    loss: Any = option(None,
        "a torch loss, as in cross_entropy or mse, or FILE.py:NAME (default: the model's own)",
        _ANY_WORKLOAD, metavar="NAME", only_for="calls", workload="train",
        check=checks.text_or_function)
    accumulate: int | None = option(None, "gradient accumulation: batches per step (default: 1)",
        _ANY_WORKLOAD, only_for="calls", workload="train", takes_a_list=True, **_count(1, 10_000))
    target: object = None  # the loss target for the caller's own inputs
    step: Callable[..., Any] | None = None  # the caller's own training step
    new_tokens: int | None = option(None,
        f"tokens to generate per request (default: {USUAL_NEW_TOKENS})",
        _ANY_WORKLOAD, only_for="calls", workload="generate", **_count(2, 1 << 20),
        takes_a_list=True,
        differs={"memory": {"help": "predict a generation of this many tokens"}})
    cache: str | None = option(None,
        "the kind of KV cache (default: dynamic, or static with --compile)",
        _ANY_WORKLOAD, only_for="calls", workload="generate", choices=("dynamic", "static"),
        takes_a_list=True)
    flush_l2: bool = option(False, "empty the accelerator's L2 cache before each call",
        "run compare bisect profile", only_for="calls", unused_by=["count", "cold"], stored=True)
    seed: int = option(0, "seed for random inputs and weights", stored=True, **_count(0, 2**63 - 1))
    print_output: bool = option(False, "print the first call's output", "run", only_a_flag=True)
    allocator: str = option("default",
        "fix malloc's behaviour between loads: trim resembles a first load, keep is the best case",
        "load compare bisect", choices=("default", "trim", "keep"), only_for="loads")


@dataclass(frozen=True)
class ExecutorOptions(Options):
    """The process that the model runs in."""

    threads: int | None = option(None, "the threads that one call may use",
        unused_by=["load", "count"], swept_by=["run", "formats"], takes_a_list=True,
        **_count(1, 4096))
    imports: tuple[str, ...] = option((),
        "import this module first, for custom operators; repeatable",
        metavar="MODULE", flag="import", **_REPEATED)
    libraries: tuple[str, ...] = option((), "load custom operators from this library; repeatable",
        metavar="FILE.so", flag="library", **_REPEATED)
    python: str | None = option(None, "measure in this other interpreter or environment",
        metavar="PATH", check=checks.path)
    folder: str | None = None  # the worker's working folder, if it differs from the caller's
    search_path: tuple[str, ...] = ()  # the caller's sys.path, for a model that it pickled


@dataclass(frozen=True)
class StoppingOptions(Options):
    """How much to measure, and what counts as an answer."""

    iterations: int | None = option(None, "make exactly this many timed calls per benchmark",
        f"load {_TIMING} capacity", flag="iter", metavar="N", read=quantities.integer,
        check=checks.runs("main"),
        differs={"load": {"default": DEFAULT_LOADS, "help": "number of loads (default: {default})"},
            "capacity": {"help": "send exactly this many requests at each --rate"}})
    warmup: int | None = option(None,
        "make exactly this many warm-up calls per process (default: until times are steady)",
        f"{_TIMING} capacity", metavar="N", read=quantities.integer, check=checks.runs("warm up"))
    processes: int | None = option(None, "measure in exactly this many processes",
        "run compare bisect formats", unused_by=["profile"], **_count(1, MOST_PROCESSES))
    max_time: float | None = option(None,
        "stop timing after this long (default: {budget}, more for a slow or large model)",
        f"{_TIMING} capacity tune", **_SECONDS, differs={"compare": {"help":
            "stop timing after this long, once there is a confidence interval "
            "(default: {budget}, up to 60 if that may decide it)"},
            "tune": {"help": "time limit for the search and its proof (default: {budget})"},
            "capacity": {"help": "time limit for each --rate, or for each search with --within"},
            "bisect": {"help": "time limit per comparison (default: {budget}, or up to 60)"}})
    precision: float = option(0.01,
        "stop once the median's sampling error is this small (default: {default:.0%})",
        "run compare formats", check=checks.share, **_PERCENT)
    margin: float = option(0.01, "treat smaller differences as equal (default: {default:.0%})",
        "compare bisect formats", check=checks.share,
        differs={"formats": {"default": INSTANCE_MARGIN}}, **_PERCENT)
    fail_if_slower: float | None = option(None,
        "exit with 1 if slower than this, or on new NaN or stale outputs; 4 if undecided",
        "compare suite", only_a_flag=True, **_PERCENT)
    timeout: float | None = option(600.0,
        "give up on a load, call, build or trace that takes this long (default: {default:g})",
        **_SECONDS)
    progress: Progress | None = None
    family: int = 1  # the number of verdicts that share the 5% false-positive rate

    def __post_init__(self) -> None:
        super().__post_init__()
        least = min(self.margin, StoppingOptions.margin)
        if self.fail_if_slower is not None and self.fail_if_slower < least:
            cause = f"A limit of {self.fail_if_slower * 100:g}% is below the margin of "
            cause += f"{least * 100:g}%, so two copies of one model could fail it."
            raise UsageError(cause, f"Give at least {least * 100:g}%, or lower --margin too.")


@dataclass(frozen=True)
class RevisionOptions(Options):
    """Which versions of the project's code are compared, and how they are built."""

    against: str | None = option(None,
        "compare the working tree with this git revision; or two revisions, as A..B",
        "compare suite", metavar="REV", check=checks.text)
    good: str | None = option(None, "a revision in which the model was still fast",
        "bisect", metavar="REV", check=checks.text)
    bad: str = option("HEAD", "a revision in which the model is slow (default: {default})",
        "bisect", metavar="REV", check=checks.text)
    setup: str | None = option(None, "a shell command that builds each revision, in its own folder",
        "compare suite bisect", metavar="CMD", check=checks.text)


def _steps(default: int, least: int, help: str) -> Any:
    return option(default, f"{help} (default: {default})", "trace", **_count(least, 100_000))


@dataclass(frozen=True)
class TraceOptions(Options):
    """torch.profiler's schedule, and where the batches come from."""

    log_dir: str = option("traces", "where the traces go (default: traces)", "trace",
        metavar="DIR", flag="tb-log-dir", check=checks.path)
    data: object = None  # a Factory, or the caller's own loader
    wait: int = _steps(1, 0, "steps before the profiler starts")
    warmup: int = _steps(1, 0, "profiler warm-up steps, which are discarded")
    active: int = _steps(3, 1, "steps that are recorded")
    repeat: int = _steps(1, 1, "wait/warm-up/active cycles, each with its own file")
    nvtx: bool = option(False, "emit NVTX ranges for Nsight instead of a trace", "trace")

    @property
    def steps(self) -> int:
        return (self.wait + self.warmup + self.active) * self.repeat


@dataclass(frozen=True)
class FormatsOptions(Options):
    """Which forms `formats` builds, and how it checks them."""

    only: Sequence[str] = option((), "try only these forms (runtimes): {forms}",
        "formats", metavar="A[,B...]", **_REPEATED)
    also: Sequence[str] = option((), "also try each form in these variants: {extras}",
        "formats", metavar="A[,B...]", **_REPEATED)
    keep: str | None = option(None, "save the built files here, and reuse them",
        "formats", metavar="DIR", check=checks.path)
    tolerance: float | None = option(None,
        "how far outputs may differ (default: 0.1% in float32, 1% with TF32 or float16)",
        "formats", **_PERCENT)
    starts: int | None = option(None, "cold starts per form (default: 1 to 3)",
        "formats", **_count(1, 1000))
    min_agreement: float = option(MIN_AGREEMENT,
        "never recommend a form whose agreement is lower (default: {default})", "formats",
        metavar="NUMBER", read=quantities.fraction, check=checks.number)
    metric: str | Callable[..., Any] | None = option(None, _METRIC_HELP, "formats",
        metavar="FILE.py:NAME", check=checks.text_or_function)
    examples: int | None = option(None, "number of --data examples to check (default: 32 to 1,000)",
        "formats", **_count(1, 10_000))
    provider: str | None = option(None, "execution provider for ONNX Runtime forms (default: cpu)",
        "formats", metavar="NAME", check=checks.text)


@dataclass(frozen=True)
class TuneOptions(Options):
    """Which steps `tune` tries, and how it checks them."""

    exact: bool = option(False, "leave out the steps that lower the precision", "tune")
    only: Sequence[str] = option((), "try only the steps of these names",
        "tune", metavar="A[,B...]", **_REPEATED)
    keep: str | None = option(None, "write DIR/tuned.py, whose build() returns the tuned model",
        "tune", metavar="DIR", check=checks.path)
    min_agreement: float = option(MIN_AGREEMENT,
        "the least agreement for a step that lowers the precision (default: {default})", "tune",
        metavar="NUMBER", read=quantities.fraction, check=checks.number)
    metric: str | Callable[..., Any] | None = option(None, _METRIC_HELP, "tune",
        metavar="FILE.py:NAME", check=checks.text_or_function)


def _several(most: int) -> dict[str, Any]:
    check = checks.one_or_several(checks.whole(1, most))
    return {"metavar": "N[,N...]", "read": quantities.integers, "check": check}


@dataclass(frozen=True)
class MemoryOptions(Options):
    """What `memory` should report besides the peak."""

    generate: bool = option(False, "predict for generation (implied by --new-tokens)", "memory")
    limit: float | None = option(None,
        "find the largest batch size and length that fit, as in 8GiB",
        "memory", metavar="SIZE", read=quantities.byte_count, check=_memory_size)
    verify: bool = option(True,
        "confirm the prediction with real runs; --no-verify skips them", "memory")


@dataclass(frozen=True)
class CapacityOptions(Options):
    """The arrival rate, latency bound and serving set-up for `capacity`."""

    rate: Sequence[float] = option((), "mean requests per second, arriving at random", "capacity",
        metavar="R[,R...]", read=quantities.rates,
        check=checks.one_or_several(lambda name, rate: checks.share(name, rate, 10_000_000)))
    within: str | None = option(None,
        "find the highest rate within a latency bound, as in p99=50ms",
        "capacity", metavar="pNN=TIME",
        check=checks.written(quantities.bound, "p99=50ms"))
    replicas: Sequence[int] = option((),
        "model copies that share the cores; give a list to measure each",
        "capacity", **_several(MOST_PROCESSES))
    max_batch: Sequence[int] = option((), "serve up to this many waiting requests in one call",
        "capacity", **_several(64))
    max_wait: str | None = option(None, "how long a batch waits to fill, as in 5ms (default: 0)",
        "capacity", metavar="TIME", check=checks.written(quantities.nanoseconds, "5ms"))
# fmt: on


MODEL_GROUPS = (SourceOptions, RuntimeOptions, WorkloadOptions, ExecutorOptions)
# In the order of --help.
GROUPS = (
    RevisionOptions,
    FormatsOptions,
    TuneOptions,
    CapacityOptions,
    MemoryOptions,
    TraceOptions,
    StoppingOptions,
    *MODEL_GROUPS,
)
AnyGroup = TypeVar("AnyGroup", bound=Options)


def options_in(*groups: type[Options], command: str = "") -> list[Option]:
    """Returns the groups' options, or only those that `command` takes, with its overrides."""
    found, like = [], "run" if command in _LIKE_RUN else command
    for each in (each for group in groups for each in fields(group) if each.metadata):
        known = each.metadata["option"]
        own: dict[str, Any] = {"name": each.name, "flag": known.flag or each.name.replace("_", "-")}
        if like in known.swept_by:
            own |= {**_SWEPT, "help": f"{known.help}; give a list to measure each"}
        elif known.takes_a_list and like in ("run", "compare"):
            own |= {"is_list": True, "help": f"{known.help}; or a list"}
        is_idle = command in _LIKE_RUN and not known.suits(command)
        if not command or (like in known.commands.split() and not is_idle):
            found.append(replace(known, **own | known.differs.get(command, {})))
    return found


def take(group: type[AnyGroup], values: dict[str, Any]) -> AnyGroup:
    """Builds a group from the entries of `values` that belong to it, and removes those entries."""
    own = [each.name for each in fields(group) if each.name in values]
    return group(**{name: values.pop(name) for name in own})
