"""A description of what to measure, which a worker in any environment can act on."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.models.formats import FORMATS, detect
from torchbench_native.models.input_syntax import Inputs, dtype_named
from torchbench_native.text import storable

DEMO = Path(__file__).resolve().parent.parent / "samples" / "demo.pt"
ALLOCATORS = ("default", "trim", "keep")
LIMITS = {"threads": (1, 4096), "batch_size": (1, 1 << 24), "seed": (0, 2**63 - 1)}
DEVICE = re.compile(r"(cpu|cuda|xpu|mps|mtia|hpu|npu|meta)(:\d+)?")
MANY_MODULES = 50  # enough for their import to take a noticeable time
_MOST_STEPS = 100_000
SECRET_NAME = "(?i:token|secret|password|passwd|credentials?|key|auth)"
_FACTORY = re.compile(r"(?P<module>.+\.py|[^\W\d][\w.]*):(?P<attribute>[^\W\d][\w.]*)")
_CONFIG = re.compile(r"^(_base_ *=|with read_base\(|model *= *(dict\(|\{))", re.MULTILINE)
_CONFIG_HEAD = 1 << 20
_RUNTIME_ALIASES = {"full": "jit", "torchscript": "jit", "mobile": "lite"}


@dataclass(frozen=True)
class ModelFile:
    path: str
    name: str
    format: str
    size: int
    is_zip: bool

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> ModelFile:
        text = os.path.expanduser(path)
        kind = detect(text)
        with open(text, "rb") as stream:
            is_zip = stream.read(2) == b"PK" and kind not in ("flatbuffer", "safetensors")
        name = "demo" if text == str(DEMO) else storable(path)
        return cls(os.path.abspath(text), name, kind, os.path.getsize(text), is_zip)

    @contextlib.contextmanager
    def plain_path(self) -> Iterator[str]:
        """A path for loaders that need UTF-8, or that go by the suffix."""
        misleads = self.path.endswith(".safetensors") and self.format != "safetensors"
        if storable(self.path) == self.path and not misleads:
            yield self.path
        else:
            with open(self.path, "rb") as stream:
                yield f"/dev/fd/{stream.fileno()}"


@dataclass(frozen=True)
class Factory:
    """`package.module:callable` or `file.py:callable`."""

    name: str
    module: str
    attribute: str

    @property
    def home(self) -> str:
        """The folder in which its own imports are looked for first."""
        return os.path.dirname(self.module) if self.module.endswith(".py") else os.getcwd()


@dataclass(frozen=True)
class Config(Factory):
    """An mmengine config, whose path is `module`."""


@dataclass(frozen=True)
class Live:
    """An object in the caller's process."""

    name: str
    model: Any


def _is_secret(name: str, value: object) -> bool:
    """Results get posted, and `--arg token=$HF_TOKEN` is how a gated model is opened."""
    return isinstance(value, str) and bool(re.search(rf"{SECRET_NAME}$", name))


Source = ModelFile | Factory | Live


def factory_named(text: str) -> Factory | None:
    if not (found := _FACTORY.fullmatch(text)):
        return None
    module = found["module"]
    if module.endswith(".py"):
        module = os.path.abspath(os.path.expanduser(module))
        if not os.path.isfile(module):
            raise UsageError(f"{found['module']} does not exist.", "Check the path.")
    return Factory(storable(text), module, found["attribute"])


def _config(name: str, path: str) -> Config:
    with open(path, encoding="utf-8-sig", errors="replace") as stream:
        if _CONFIG.search(stream.read(_CONFIG_HEAD)):
            return Config(name, path, "model")
    raise UsageError(
        f"{name} is Python code, and no mmengine config.",
        f"Name what builds the model in it: {name}:NAME.",
    )


def source_of(model: object) -> Source:
    if isinstance(model, str | os.PathLike):
        text = os.fspath(model)
        if not os.path.lexists(text) and (factory := factory_named(text)):
            return factory
        if text.endswith(".py") and os.path.isfile(path := os.path.expanduser(text)):
            return _config(storable(text), os.path.abspath(path))
        return ModelFile.at(text)
    if not callable(model) and type(model).__name__ != "ExportedProgram":
        raise UsageError(
            f"An object of type {type(model).__name__} cannot be timed.",
            "Pass a module, a callable, an exported program or the path of a model file.",
        )
    name = getattr(model, "original_name", None) or getattr(model, "__name__", None)
    return Live(name if isinstance(name, str) else type(model).__name__, model)


@dataclass(frozen=True)
class Tracing:
    """torch.profiler's schedule, and where the batches come from."""

    folder: str
    data: object = None  # a Factory, or the caller's own loader
    batch_size: int | None = None
    wait: int = 1
    warmup: int = 1
    active: int = 3
    repeat: int = 1
    nvtx: bool = False

    def __post_init__(self) -> None:
        for name, least in (("wait", 0), ("warmup", 0), ("active", 1), ("repeat", 1)):
            whole_number(name, getattr(self, name), least, _MOST_STEPS)
        if self.batch_size is not None:
            whole_number("The batch size", self.batch_size, *LIMITS["batch_size"])

    @property
    def steps(self) -> int:
        return (self.wait + self.warmup + self.active) * self.repeat


@dataclass(frozen=True)
class ModelSpec:
    source: Source
    name: str = ""
    inputs: Inputs = field(default_factory=Inputs)
    # Files whose example inputs to use when none are given; by default, the model's own.
    carriers: tuple[ModelFile, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: ModelFile | None = None
    runtime: str | None = None
    device: str | None = None
    dtype: str | None = None
    threads: int | None = None
    batch_size: int | None = None
    channels_last: bool = False
    train: bool = False
    optimize: bool = True
    compile: bool = False
    flush_l2: bool = False
    print_output: bool = False
    seed: int = 0
    mmap: bool = False
    allow_pickle: bool = False
    allocator: str = "default"
    imports: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    python: str | None = None
    folder: str | None = None  # the worker's working folder, if not ours
    search_path: tuple[str, ...] = ()  # the caller's sys.path, for a model that it pickled
    job: Literal["time", "count", "profile", "trace", "check"] = "time"
    tracing: Tracing | None = None

    @property
    def file(self) -> ModelFile | None:
        """Where the weights are read from."""
        return self.source if isinstance(self.source, ModelFile) else self.checkpoint

    @property
    def format(self) -> str:
        return self.source.format if isinstance(self.source, ModelFile) else "python"

    @property
    def mapped(self) -> bool:
        return self.mmap or (self.format in FORMATS and FORMATS[self.format].mapped)

    @property
    def dependencies(self) -> tuple[object, ...]:
        """Equal for models that need the same imports."""
        # Not just its module, since a factory may import more when it is called.
        factory = self.source if isinstance(self.source, Factory) else None
        runtime = None if self.runtime in ("jit", "lite", "aoti") else self.runtime
        weights = self.checkpoint and self.checkpoint.format
        return factory, runtime, weights, self.compile, self.imports, self.libraries

    @property
    def construction(self) -> dict[str, Any]:
        """What a factory was given, for the result's settings."""
        if not isinstance(self.source, Factory):
            return {}
        arguments = ", ".join(
            f"{name}=(hidden)" if _is_secret(name, value) else f"{name}={value!r:.80}"
            for name, value in self.arguments.items()
        )
        return {"arguments": storable(arguments), "checkpoint": self.file and self.file.name}

    def require_runnable(self) -> None:
        if self.format in FORMATS and FORMATS[self.format].weights_only:
            raise NoInputsError(
                f"{self.name} holds weights ({FORMATS[self.format].title}), but no code to run.",
                f"Name what builds the model: package.module:callable --checkpoint {self.name}.",
            )


def whole_number(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise UsageError(f"{name} is {value!r}.", "Give a whole number.")
    if not least <= value.__index__() <= most:
        raise UsageError(f"{name} is {value}.", f"Give a number from {least} to {most:,}.")


def check_limits(**settings: int | None) -> None:
    for setting, value in settings.items():
        if value is not None:
            whole_number(setting.replace("_", " "), value, *LIMITS[setting])


def _runtime(spec: ModelSpec) -> str:
    allowed = FORMATS[spec.format].runtimes if spec.format in FORMATS else ("python",)
    if spec.runtime in (None, "auto"):
        return allowed[0]
    runtime = _RUNTIME_ALIASES.get(str(spec.runtime), str(spec.runtime))
    if runtime not in allowed:
        raise UsageError(
            f"The runtime {runtime!r} cannot load {spec.name}, whose format is {spec.format}.",
            f"Use --runtime {' or '.join(allowed)}, or leave the flag out.",
        )
    return runtime


def _check(spec: ModelSpec) -> None:
    check_limits(**{setting: getattr(spec, setting) for setting in LIMITS})
    if spec.allocator not in ALLOCATORS:
        raise UsageError(f"{spec.allocator!r} is no allocator mode.", f"Use one of {ALLOCATORS}.")
    if not isinstance(spec.source, Factory) and (spec.arguments or spec.checkpoint):
        raise UsageError(
            f"--arg and --checkpoint do not apply to {spec.name}.",
            "They go with a model named as package.module:callable or file.py:callable.",
        )
    if spec.format == "pickled_module" and not spec.allow_pickle:
        raise UsageError(
            f"{spec.name} is a whole pickled module, and loading it runs whatever code it names.",
            "If you trust it, add --allow-pickle.",
        )
    if spec.mmap and not (
        spec.file and spec.file.is_zip and spec.runtime in ("torch_load", "python")
    ):
        raise UsageError(
            f"--mmap does not apply to {spec.name}.",
            "It is for files that torch.save wrote in its zip format.",
        )
    for library in spec.libraries:
        if not os.path.isfile(library):
            raise UsageError(f"The library {storable(library)} does not exist.", "Check the path.")


def make_spec(model: object, **settings: Any) -> ModelSpec:
    """Checks the settings, and fills in what follows from the model."""
    source = source_of(model)
    if settings.get("checkpoint") is not None:
        settings["checkpoint"] = ModelFile.at(settings["checkpoint"])
    if settings.get("device") is not None:
        settings["device"] = str(settings["device"])
    if settings.get("dtype") is not None:
        settings["dtype"] = dtype_named(str(settings["dtype"]), floating=True)
    for plural in ("imports", "libraries"):
        given = settings.get(plural) or ()
        names = [given] if isinstance(given, str | os.PathLike) else given
        settings[plural] = tuple(map(os.fspath, names))
    settings["name"] = settings.get("name") or source.name
    spec = ModelSpec(source, **settings)
    spec = dataclasses.replace(spec, runtime=_runtime(spec))
    _check(spec)
    return spec
