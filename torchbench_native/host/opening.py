"""Turns a spec into a callable model: imports, starts the device, loads and converts."""

from __future__ import annotations

import importlib
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.host.devices import accelerators
from torchbench_native.host.instance import Context
from torchbench_native.models import diagnosis, imports
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.torch_private import torch_modules
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.registry import runtime_named
from torchbench_native.spec import MANY_MODULES, ModelSpec

if TYPE_CHECKING:
    from torchbench_native.host.tuning.tuner import Tuner


@dataclass
class Loaded:
    """A loaded model, with the notices and imports that loading it caused."""

    model: Any
    notices: list[Notice] = field(default_factory=list)
    imported: list[str] = field(default_factory=list)
    tuner: Tuner | None = None


def import_dependencies(spec: ModelSpec) -> None:
    """Imports in advance everything that loading the model would import."""
    sys.path += [folder for folder in spec.process.search_path if folder not in sys.path]
    checkpoint = None if spec.source.file else spec.source.weights
    parts = checkpoint.parts if checkpoint else ()
    readers = (runtime_named(each.format.runtimes[0]) for each in parts)
    for runtime in (spec.runtime, *filter(None, readers)):
        try:
            runtime.import_library()
        except ImportError as error:
            cause = f"{spec.name} needs a package that cannot be imported ({error})."
            release = (
                (", choosing a release that matches your torch") if runtime.follows_torch else ""
            )
            raise UsageError(cause, f"Run `pip install {runtime.package}`{release}.") from error
    if spec.runtime_options.compile:
        for module in torch_modules.COMPILE_IMPORTS:
            importlib.import_module(module)
    for module in spec.process.imports:
        imports.import_module(module)
    for library in spec.process.libraries:
        imports.load_library(library)
    spec.source.import_dependencies()


def start_device(spec: ModelSpec, context: Context) -> None:
    if (name := spec.runtime_options.device) is None or (name == "meta" and spec.only_counts):
        return
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(
            f"{name!r} is not a valid device.", "Use a device such as cpu, cuda or cuda:1."
        ) from None
    if device.type == "cpu":
        return
    if not spec.source.format.takes_device:
        cause = f"{spec.name} cannot be moved to {name}: its format is {spec.source.format.name}."
        if spec.runtime.takes_provider:
            raise UsageError(cause, "Choose where it runs with --provider.")
        raise UsageError(cause, "Leave --device out, or use a TorchScript, lite or exported file.")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    if accelerator is None or accelerator.type != device.type or (device.index or 0) >= count:
        found = f"{count} of type {accelerator.type}" if accelerator else "no accelerator"
        cause = f"The device {name} is not available: torch {torch.__version__} sees {found}."
        raise UsageError(cause, "Use --device cpu, or a build of torch for that device.")
    context.undo.enter_context(accelerators.as_current(device))
    torch.empty(1, device=device)  # initialises the device before any timing


def prepare(spec: ModelSpec, context: Context) -> None:
    import_dependencies(spec)
    start_device(spec, context)
    if (threads := spec.process.threads or context.usual_threads) != torch.get_num_threads():
        torch.set_num_threads(threads)


def first_load_notices(spec: ModelSpec, modules_before: int, had_device: bool) -> list[Notice]:
    notices = []
    if (count := len(sys.modules) - modules_before) >= MANY_MODULES:
        message = f"The first load of {spec.name} also imported {count:,} Python modules."
        advice = "The first load's time includes these imports, and later loads do not."
        notices.append(Notice("load_imports", message, advice))
    if not had_device and accelerators.started():
        message = f"{spec.name} loads onto an accelerator, "
        message += "so its first load includes initialising the device."
        advice = "Name the device with --device, which also makes each load wait for it."
        notices.append(Notice("load_starts_device", message, advice))
    return notices


def _global_switches() -> dict[str, object]:
    return {
        "the default dtype": torch.get_default_dtype(),
        "mkldnn.enabled": torch.backends.mkldnn.enabled,
        "cudnn.enabled": torch.backends.cudnn.enabled,
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "matmul precision": torch.backends.cuda.matmul.fp32_precision,
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "the attention fast path": torch.backends.mha.get_fastpath_enabled(),
    }


def _tuner_for(spec: ModelSpec) -> Tuner | None:
    if spec.tuning is None:
        return None
    from torchbench_native.host.tuning.tuner import Tuner

    return Tuner(spec.tuning)


def load(spec: ModelSpec, context: Context) -> Loaded:
    """Loads the model once, untimed."""
    prepare(spec, context)
    switches, known = _global_switches(), set(sys.modules)
    if not context.callers:  # for weights that a factory initialises on the device
        accelerators.seed_all(spec.work.seed)
    loader, tuner = spec.loader(), _tuner_for(spec)
    with diagnosis.explained(spec.source.file):
        loaded = Loaded(loader.load(), [*loader.notices()])
    loaded.imported = [name for name in list(sys.modules) if name not in known]
    if tuner:
        loaded.tuner = tuner
        tuner.apply(loaded.model)
    changed = [name for name, value in _global_switches().items() if switches[name] != value]
    if changed and context.shared:
        message = f"Building {spec.name} changed {', '.join(changed)} for every candidate."
        loaded.notices.append(Notice("shared_process", message, "Add --isolate."))
    return loaded


def make_runnable(loaded: Any, spec: ModelSpec) -> Runnable:
    options = spec.runtime_options
    model = spec.runtime.runnable(loaded, spec.source.file, options)
    frozen_in = model.module is None and spec.source.file is not None
    is_compiled = frozen_in or model.runner is not None
    for flag, asked, impossible in (
        ("--dtype", options.dtype, frozen_in),
        ("--train", spec.trains, frozen_in),
        ("--compile", options.compile, is_compiled),
        ("--autocast", options.autocast, is_compiled and not spec.runtime.takes_autocast),
    ):
        if asked and impossible:
            cause = f"{flag} cannot be applied to {spec.name}, which is already compiled."
            advice = "Use it with the eager model."
            if flag == "--autocast" and "openvino" in spec.source.format.runtimes:
                advice = "Add --runtime openvino, which can compute in bfloat16."
            raise UsageError(cause, advice)
    if options.method and frozen_in and model.method != options.method:
        cause = f"{spec.name} has only one method, since its format is {spec.source.format.name}."
        raise UsageError(cause, "Leave --method out.")
    if options.compile:
        dynamic = options.dynamic or None
        model.function = torch.compile(model.function, mode=options.compile_mode, dynamic=dynamic)
    return model
