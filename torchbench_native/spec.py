"""Describes what to measure: a source, a runtime and a workload, with their options.

A worker in any environment can run a spec. The workflow chooses the executor and the stopping rule.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torchbench_native import options, system
from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.models.changes import Changes
from torchbench_native.models.checkouts import checkout_files
from torchbench_native.models.checkouts.checkout import Checkout
from torchbench_native.models.inputs import data_files
from torchbench_native.redaction import redacted
from torchbench_native.results.workloads import FORWARD, GENERATE, TRAIN, Workload
from torchbench_native.runtimes.interface import Loader, Runtime
from torchbench_native.runtimes.registry import runtime_named
from torchbench_native.sources.command import Command
from torchbench_native.sources.factory import Factory
from torchbench_native.sources.file import FileSource
from torchbench_native.sources.hugging_face.diffusers_pipeline import DiffusersPipeline
from torchbench_native.sources.hugging_face.transformers_model import TransformersModel
from torchbench_native.sources.interface import Source
from torchbench_native.sources.live import Live
from torchbench_native.sources.mmengine_config import Config
from torchbench_native.sources.published import Published
from torchbench_native.sources.timm_model import TimmModel
from torchbench_native.sources.torchvision_model import TorchvisionModel
from torchbench_native.syntax.inputs import File, leaves, with_files_in
from torchbench_native.text import storable

# The first source that recognises MODEL is used.
SOURCES: list[type[Source]] = [
    *(DiffusersPipeline, TransformersModel, TimmModel, TorchvisionModel),
    *(Command, Factory, Config, FileSource, Live),
]
_MAY_NAME_CODE = ("loader", "optimizer", "loss")
_FOR_A_COMMAND, _FOR_BOTH = ("step_function", "allow_writes"), ("threads", "seed")
CALLS = "torchbench_native.host.workloads.calls:Calls"
MANY_MODULES = 50  # enough for their import to take a noticeable time


@dataclass(frozen=True)
class ObserverSpec:
    """Describes an observer, which wraps a workload and inspects its calls of the model."""

    name: str  # as results store it
    instance: str  # an Instance subclass, as `module:Class`
    only_counts: bool = False  # the observer makes one call, and tensor values do not matter
    trace: options.TraceOptions | None = None
    allocates: bool = True  # if False, inputs may be larger than the available memory


@dataclass(frozen=True)
class ModelSpec:
    """One model, and how it is to be opened and called."""

    name: str
    source: Source
    runtime: Runtime
    runtime_options: options.RuntimeOptions
    work: options.WorkloadOptions
    process: options.ExecutorOptions
    workload: Workload = FORWARD
    observer: ObserverSpec | None = None
    carriers: tuple[Source, ...] = ()  # sources of default inputs, tried before the model's own
    checkout: Checkout | None = None  # the version of the project's code that it is to import
    tuning: Changes | None = None  # if set, it has rivals, and needs a process of its own

    def __post_init__(self) -> None:
        observer = self.observer.name if self.observer else None
        object.__setattr__(self, "workload", self.source.workload_for(self.workload, observer))

    def changed(self, **changes: Any) -> ModelSpec:
        """A copy with other fields or options."""
        own = {key: changes.pop(key) for key in changes.keys() & vars(self).keys()}
        for name in ("runtime_options", "work", "process"):
            group = getattr(self, name)
            if keys := changes.keys() & vars(group).keys():
                own[name] = replace(group, **{key: changes.pop(key) for key in keys})
        return replace(self, **own, **changes)  # raises on any unknown key that is left

    @property
    def option_values(self) -> dict[str, Any]:
        return vars(self.runtime_options) | vars(self.work) | vars(self.process)

    @property
    def instance(self) -> str:
        """The class that opens it in a host, as `module:Class`."""
        if self.observer is not None:
            return self.observer.instance
        return CALLS if self.workload.calls_model else self.workload.implementation

    @property
    def trains(self) -> bool:
        """Whether the model runs in training mode, with gradients."""
        return self.work.train or self.workload.trains

    @property
    def only_counts(self) -> bool:
        return self.observer is not None and self.observer.only_counts

    @property
    def allocates(self) -> bool:
        """Whether its tensors hold values. If not, they may be larger than the memory."""
        return self.observer is None or self.observer.allocates

    @property
    def reads_all_examples(self) -> bool:
        """Whether it needs every stored example. A timing needs only the first."""
        return self.observer is not None

    @property
    def live_part(self) -> str | None:
        """Names the part of the spec that exists only in the caller's process, if there is one."""
        if self.source.is_live:
            return self.name
        given = ((name, getattr(self.work, name)) for name in (*_MAY_NAME_CODE, "step", "target"))
        own = (name for name, value in given if not isinstance(value, str | Factory | None))
        return next((f"its {name}" for name in own), None)

    @property
    def other_code(self) -> dict[str, Factory]:
        """The code that is named as file.py:NAME besides the model, by option."""
        given = {name: getattr(self.work, name) for name in _MAY_NAME_CODE}
        return {name: value for name, value in given.items() if isinstance(value, Factory)}

    @property
    def mapped(self) -> bool:
        return self.runtime_options.mmap or self.source.mapped

    @property
    def dependencies(self) -> tuple[object, ...]:
        """A key that is equal for models that need the same imports."""
        if self.checkout:  # a worker imports only the libraries, which all revisions share
            return self.checkout.working_tree, self.source.name
        source, process, compiles = self.source, self.process, self.runtime_options.compile
        checkpoint_format = source.weights and source.weights.format
        # The key includes the factory's name, because a factory may import more when called.
        factory = source.code and (source.code, source.name, checkpoint_format)
        return factory, self.runtime.imports, compiles, process.imports, process.libraries

    @property
    def files(self) -> list[str]:
        """The files that the spec names: weights, code, libraries and inputs."""
        source, inputs = self.source, self.work.inputs
        paths = [each.path for each in source.weights.parts] if source.weights else []
        paths += [self.work.data] if self.work.data else []
        paths += [source.code] if source.code and source.code.endswith(".py") else []
        if inputs.from_text:
            nodes = leaves([inputs.args, inputs.kwargs])
            paths += [node.path for node in nodes if isinstance(node, File)]
        folder = self.process.folder or ""
        return [os.path.join(folder, path) for path in (*paths, *self.process.libraries)]

    @property
    def turns(self) -> int:
        """The number of different inputs that the calls cycle through."""
        if self.work.data is None:
            return self.work.inputs.turns
        if self.observer is not None and self.observer.trace is None:
            return 1  # an observer's rows describe a single call
        return len(self.examples().batches(self.work.batch_size or 1))

    def examples(self) -> data_files.Examples:
        assert self.work.data is not None
        return data_files.read(self.work.data, self.process.folder)

    def loader(self) -> Loader:
        return self.source.loader(self.runtime, self.runtime_options, self.work)

    def flag_given_for(self, use: str) -> str | None:
        """Returns the first given flag that applies only to `use` ("calls" or "loads")."""
        values = self.option_values
        if not self.work.inputs.given and self.work.inputs.bundled is None:
            values["inputs"] = None
        for each in options.options_in(*options.MODEL_GROUPS):
            if each.only_for == use and values[each.name] not in (None, each.default):
                return f"--{each.flag}"
        return None

    def require_runnable(self) -> None:
        if self.source.runs_itself:
            check_for_a_command(self, options.SourceOptions())
        if self.source.format.weights_only:
            raise NoInputsError(
                f"{self.name} holds weights ({self.source.format.title}), but no code to run.",
                f"Name what builds the model: package.module:callable --checkpoint {self.name}.",
            )
        kind = self.workload.kind
        if self.work.loader is not None and kind != TRAIN.kind:
            advice = "Use `train` or `trace`, or give --data the path of a file of examples."
            raise UsageError("A data loader is for training steps and traces.", advice)
        for each in options.options_in(options.WorkloadOptions):
            if each.workload not in (None, kind) and getattr(self.work, each.name) is not None:
                advice = f"Use that command, add --phase {each.workload}, or leave the flag out."
                raise UsageError(f"--{each.flag} is for `{each.workload}`.", advice)
        if self.work.train and kind == GENERATE.kind:
            raise UsageError("A generation has no backward pass.", "Leave --train out.")


def source_of(model: object, given: options.SourceOptions | None = None) -> Source:
    for kind in SOURCES:
        if source := kind.recognise(model, given or options.SourceOptions()):
            return source
    advice = "Pass a module, a callable, an exported program or the path of a model file. "
    advice += "Inputs go in --input."
    raise UsageError(f"An object of type {type(model).__name__} cannot be timed.", advice)


def _runtime(source: Source, name: str, asked: str | None) -> Runtime:
    allowed = source.format.runtimes
    runtime = runtime_named(allowed[0] if asked is None or asked == "auto" else asked)
    if runtime is None or runtime.name not in allowed:
        asked, kind = runtime.name if runtime else asked, source.format.name
        cause = f"The runtime {asked!r} cannot load {name}, whose format is {kind}."
        raise UsageError(cause, f"Use --runtime {' or '.join(allowed)}, or leave the flag out.")
    return runtime


def check_for_a_command(spec: ModelSpec, given: options.SourceOptions) -> None:
    """Refuses the settings of a model for a command, and those of a command for a model."""
    values = spec.option_values | vars(given)
    if not spec.work.inputs.given and spec.work.inputs.bundled is None:
        values["inputs"] = None
    for each in options.options_in(*options.MODEL_GROUPS):
        if values[each.name] in (None, each.default):
            continue
        if spec.source.runs_itself and each.name not in _FOR_A_COMMAND + _FOR_BOTH:
            cause = (
                f"--{each.flag} does not apply to a command, which builds and feeds its own model."
            )
            raise UsageError(cause, "Give the script its own flags inside the command.")
        if not spec.source.runs_itself and each.name in _FOR_A_COMMAND:
            cause = f"--{each.flag} is for a command, and {spec.name} is a model."
            raise UsageError(cause, "Leave it out, or give a command, as in `-- python train.py`.")


def _check(spec: ModelSpec, given: options.SourceOptions) -> None:
    source = spec.source
    check_for_a_command(spec, given)
    if source.code is None and (given.arguments or given.checkpoint is not None):
        advice = "They apply to a model named as package.module:callable or file.py:callable."
        raise UsageError(f"--arg and --checkpoint do not apply to {spec.name}.", advice)
    if given.checkpoint_key is not None and given.checkpoint is None:
        raise UsageError("--checkpoint-key needs --checkpoint.", "Add it, or leave the key out.")
    if not isinstance(source, Published) and (given.random_weights or given.hub_revision):
        flag = "--random-weights" if given.random_weights else "--hub-revision"
        advice = "It applies to a model named as hf://, timm:// or torchvision://."
        raise UsageError(f"{flag} does not apply to {spec.name}.", advice)
    if spec.work.data is not None:
        spec.examples()
    if source.format.runs_code and not spec.runtime_options.allow_pickle:
        raise UsageError(
            f"{spec.name} is a whole pickled module, and loading it can run arbitrary code.",
            "If you trust it, add --allow-pickle.",
        )
    if spec.runtime_options.provider is not None and not spec.runtime.takes_provider:
        cause = f"--provider is for ONNX Runtime, which does not run {spec.name}."
        raise UsageError(cause, "Leave it out. In `compare`, write model.onnx@provider=NAME.")
    is_zip = source.weights and source.weights.is_zip
    takes_mmap = spec.runtime.takes_mmap and not getattr(source, "wants_pretrained", False)
    if spec.runtime_options.mmap and not (is_zip and takes_mmap):
        cause = f"--mmap does not apply to {spec.name}."
        raise UsageError(cause, "It is for files that torch.save wrote in its zip format.")
    for library in spec.process.libraries:
        if not os.path.isfile(library):
            raise UsageError(f"The library {storable(library)} does not exist.", "Check the path.")


def _with_code_recognised(settings: dict[str, Any]) -> dict[str, Any]:
    """Turns settings that name code into a Factory, and moves a loader to `loader`."""
    found = dict(settings)
    for name in {"data", *_MAY_NAME_CODE} & found.keys():
        if isinstance(text := found[name], str):
            found[name] = Factory.recognise(text, options.SourceOptions()) or text
    if isinstance(found.get("data"), Factory) or is_loader(found.get("data")):
        found["loader"] = found.pop("data")
    return found


def is_loader(value: object) -> bool:
    """Whether `value` is a data loader. A list is not, because many models take one as input."""
    if isinstance(value, str | bytes | list | tuple | Mapping) or hasattr(value, "__array__"):
        return False
    torch = sys.modules.get("torch")
    return isinstance(value, (Iterable, torch.utils.data.Dataset) if torch else Iterable)


def make_spec(model: object, name: str | None = None, **settings: Any) -> ModelSpec:
    """Checks the settings, and fills in what follows from the model."""
    system.require_linux()
    settings = _with_code_recognised(settings)
    source = source_of(model, given := options.take(options.SourceOptions, settings))
    name = redacted(name or source.name, is_a_name=True)
    runtime_options = options.take(options.RuntimeOptions, settings)
    work = options.take(options.WorkloadOptions, settings)
    process = options.take(options.ExecutorOptions, settings)
    runtime = _runtime(source, name, runtime_options.runtime)
    spec = ModelSpec(name, source, runtime, runtime_options, work, process, **settings)
    _check(spec, given)
    return spec


def in_checkout(spec: ModelSpec, checkout: Checkout) -> ModelSpec:
    """Returns the same model in another revision of its project, with the working tree's inputs."""
    folder = os.path.abspath(spec.process.folder or os.curdir)

    def move(path: str) -> str:
        moved = checkout.counterpart(os.path.join(folder, os.path.expanduser(path)))
        checkout_files.supply_named(checkout, [moved])
        if not os.path.exists(moved):
            name = storable(os.path.relpath(moved, checkout.root))
            advice = (
                "Name a later revision, or a file that git does not track, which all revisions "
                "share."
            )
            raise UsageError(f"{name} does not exist {checkout.label}.", advice)
        return moved

    # Shards and external weights are not named, but they are read as the model is recognised.
    parts = spec.source.weights.parts if spec.source.weights else ()
    checkout_files.supply_named(checkout, (checkout.counterpart(each.path) for each in parts))
    texts = (e for e in getattr(spec.source, "arguments", {}).values() if isinstance(e, str))
    named = (os.path.join(folder, each) for each in texts)
    checkout_files.fetch_named(checkout, map(checkout.counterpart, filter(os.path.exists, named)))
    source, process, data = spec.source.moved(move), spec.process, spec.work.data
    moved = spec.changed(
        source=source,
        runtime=_runtime(source, spec.name, spec.runtime_options.runtime),
        checkout=checkout,
        imports=tuple(move(each) if each.endswith(".py") else each for each in process.imports),
        libraries=tuple(map(move, process.libraries)),
        inputs=with_files_in(folder, spec.work.inputs),
        data=data and os.path.join(folder, os.path.expanduser(data)),
        **{name: code.moved(move) for name, code in spec.other_code.items()},
    )
    _check(moved, options.SourceOptions())
    return moved
