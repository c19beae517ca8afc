"""OpenVINO's .xml files, and ONNX files, on its CPU device."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchbench_native.errors import UsageError
from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.contents import Settings
from torchbench_native.runtimes.forms import Calibration, Deployment, Form
from torchbench_native.runtimes.interface import (
    Loader,
    OperatorTime,
    OwnProfiler,
    Runtime,
    UnknownFile,
)
from torchbench_native.runtimes.onnx_runtime import EXPORTER, feed_lines

if TYPE_CHECKING:
    from torchbench_native.models.runnable import Runnable

FORMAT = FileFormat(
    "openvino", "OpenVINO", ("openvino",), takes_device=False, form="openvino", library="OpenVINO"
)
# Importing openvino or nncf sends a usage event, unless this package cannot be imported.
_TELEMETRY = "openvino_telemetry"
_HEAD = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<net\s", re.DOTALL)
_HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
_PRECISION = "INFERENCE_PRECISION_HINT"


def _library() -> Any:
    sys.modules.setdefault(_TELEMETRY, None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _config(threads: int, autocast: bool | str) -> dict[str, Any]:
    """Returns the compile settings. The precision is explicit, as the default may be bfloat16."""
    precision = "bfloat16" if autocast is True else autocast or "float32"
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        _PRECISION: _HINTS[precision],
    }


def _asked(options: RuntimeOptions) -> dict[str, Any]:
    import torch

    return _config(torch.get_num_threads(), options.autocast)  # which --threads has set


def _compiled(core: Any, file: ModelFile, config: dict[str, Any]) -> Any:
    with file.plain_path() as path:
        compiled = core.compile_model(core.read_model(path), "CPU", config)
    if compiled.get_property(_PRECISION).get_type_name() != config[_PRECISION]:
        cause = f"OpenVINO cannot compute in {config[_PRECISION]} on this CPU."
        raise UsageError(cause, "Leave --autocast out.")
    return compiled


def _settings(threads: int, hint: str) -> Settings:
    precision = next(name for name, own in _HINTS.items() if own == hint)
    release = _library().__version__.partition("-")[0]
    return {"runtime_version": release, "threads": threads, "precision": precision}


def _name(port: Any, otherwise: str) -> str:
    names, own = port.get_names(), port.get_node().get_friendly_name()
    return str(own if own in names else min(names, default=otherwise))


def _declared(model: Any) -> list[Declared]:
    found = []
    for index, port in enumerate(model.inputs):
        shape = port.partial_shape if port.partial_shape.rank.is_static else ()
        dims = tuple(size.get_length() if size.is_static else None for size in shape)
        found.append(
            Declared(_name(port, f"input{index}"), dims, port.element_type.to_dtype().name)
        )
    return found


def _translate(source: str, path: str) -> None:
    library = _library()
    library.save_model(library.Core().read_model(source), path, compress_to_fp16=False)


def _quantize(source: str, path: str, examples: Calibration) -> None:
    library = _library()
    import nncf

    model = library.Core().read_model(source)
    kinds = Counter(each.get_type_name() for each in model.get_ops())
    if kinds["FakeQuantize"]:
        raise UsageError("The model is already quantised.")
    if not examples:
        raise UsageError(
            "The model must be calibrated, which needs at least two examples from --data."
        )
    attends = kinds["ScaledDotProductAttention"] or (kinds["Softmax"] and kinds["MatMul"] > 3)
    kind = nncf.ModelType.TRANSFORMER if attends else None
    names = [each.name for each in _declared(model)]
    data = nncf.Dataset([dict(zip(names, each, strict=True)) for each in examples])
    quantized = nncf.quantize(model, data, subset_size=len(examples), model_type=kind)
    library.save_model(quantized, path, compress_to_fp16=False)


def _usage(how: Deployment) -> list[str]:
    head, arrays = feed_lines(how)
    config = _config(how.threads, "autocast" in how.extras)
    return [
        f"import sys; sys.modules[{_TELEMETRY!r}] = None",
        "import openvino",
        "config = {",
        *(f"    {key!r}: {value!r}," for key, value in config.items()),
        "}",
        f"model = openvino.Core().compile_model({how.path!r}, 'CPU', config)",
        head,
        f"    return model({arrays}).to_tuple()",
    ]


class _Profiler(OwnProfiler):
    """Profiles operators from OpenVINO's counters, which hold each node's mean over all calls."""

    def __init__(self, file: ModelFile, config: dict[str, Any]) -> None:
        core = _library().Core()
        self.plain = _compiled(core, file, config).create_infer_request()
        self.profiled = _compiled(core, file, config | {"PERF_COUNT": True}).create_infer_request()
        self._forgotten, self._forgotten_ns = 0, dict[str, float]()

    def _nodes(self) -> list[Any]:
        return [each for each in self.profiled.profiling_info if each.status.name == "EXECUTED"]

    def _totals_ns(self, calls: int) -> dict[str, float]:
        totals: dict[str, float] = {}
        for node in self._nodes():
            took = 1e9 * node.real_time.total_seconds() * calls
            totals[node.node_type] = totals.get(node.node_type, 0) + took
        return totals

    def forget(self, calls: int) -> None:
        self._forgotten, self._forgotten_ns = calls, self._totals_ns(calls) if calls else {}

    def operators(self, calls: int) -> list[OperatorTime]:
        counts, earlier = Counter(each.node_type for each in self._nodes()), self._forgotten_ns
        return [
            OperatorTime(name, counts[name], max(0, ns - earlier.get(name, 0)) / calls)
            for name, ns in self._totals_ns(self._forgotten + calls).items()
        ]


class OpenVINO(Runtime):
    """Runs OpenVINO. A load reads the model, compiles it and creates an inference request."""

    name, imports, package, aliases = "openvino", ("openvino",), "openvino", ("ov",)
    reports_operators, follows_torch, has_own_profiler = False, False, True
    has_own_threads = takes_autocast = True
    forms = (
        Form(
            "openvino",
            "onnxruntime",  # made from the ONNX file, as OpenVINO's converter needs TorchScript
            ".xml",
            usage=_usage,
            translate=_translate,
            quantize=_quantize,
            weights_suffix=".bin",
            by_torch=False,
            extras=("autocast", "int8"),
            needs=("openvino", *EXPORTER),
            int8_needs=("nncf",),
        ),
    )

    def import_library(self) -> None:
        _library()

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        return FORMAT if _HEAD.match(file.head) else None

    def weight_files(self, file: ModelFile) -> list[str]:
        return [f"{os.path.splitext(file.path)[0]}.bin"]

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        core, config = _library().Core(), _asked(options)
        return Loader(
            "compile_model(read_model(...))",
            lambda: _compiled(core, file, config).create_infer_request(),
            settings=_settings(config["INFERENCE_NUM_THREADS"], config[_PRECISION]),
        )

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        from torchbench_native.models.runnable import from_declared

        def infer(arrays: dict[str, Any]) -> Any:
            return loaded.infer([*arrays.values()], share_inputs=True).to_tuple()

        assert file is not None
        compiled = loaded.get_compiled_model()
        model = from_declared(infer, _declared(compiled), file.name)
        if loaded.query_state():  # such as a decoder's cache, which would grow with each call
            model.reset = loaded.reset_state
        model.output_names = [_name(port, "") for port in compiled.outputs]
        # OpenVINO caps this at the core count.
        threads = compiled.get_property("INFERENCE_NUM_THREADS")
        model.settings = _settings(threads, compiled.get_property(_PRECISION).get_type_name())
        return model

    def declared_inputs(self, file: ModelFile) -> Sequence[Declared]:
        with file.plain_path() as path:
            return _declared(_library().Core().read_model(path))

    def own_profiler(self, file: ModelFile, options: RuntimeOptions, folder: str) -> OwnProfiler:
        return _Profiler(file, _asked(options))
