"""ONNX files, in ONNX Runtime."""

from __future__ import annotations

import functools
import json
import keyword
import mmap
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchbench_native.errors import UsageError
from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.inputs.free_sizes import Declared, Size
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.contents import Settings
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.export import program_of
from torchbench_native.runtimes.forms import Calibration, Deployment, Form, Job
from torchbench_native.runtimes.interface import (
    Loader,
    OperatorTime,
    OwnProfiler,
    Runtime,
    UnknownFile,
)
from torchbench_native.text import listed

if TYPE_CHECKING:
    from torchbench_native.models.runnable import Runnable

FORMAT = FileFormat(
    "onnx",
    "ONNX",
    ("onnxruntime", "openvino"),
    takes_device=False,
    form="onnxruntime",
    library="its runtime",
)
EXPORTER = ("onnx", "onnxscript")  # the packages that torch.onnx.export needs
# Official ONNX Runtime builds send usage events unless this is set before they are imported.
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_CPU = "CPUExecutionProvider"
# A ModelProto starts with its IR version, and then the tag of one of its next fields.
_HEAD = re.compile(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")
# Matches a location entry in a tensor's external_data (field 13), up to the file name's length.
_LOCATION = re.compile(rb"\x6a[\x80-\xff]?[\x00-\x7f]\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
_DTYPES = {"float": "float32", "double": "float64"}
_LARGEST_SINGLE_FILE = 1 << 31
# Operators that providers deliberately leave to the CPU when they compute a tensor's shape.
_ON_SHAPES = frozenset(
    {
        "Shape",
        "Gather",
        "Unsqueeze",
        "Squeeze",
        "Concat",
        "Slice",
        "Reshape",
        "Cast",
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Equal",
        "Where",
    }
)


def _library() -> Any:
    os.environ[_NO_TELEMETRY] = "1"
    import onnxruntime

    return onnxruntime


def _provider(asked: str | None) -> str:
    # The Azure provider is left out: it only runs operators that call a remote service.
    available = [each for each in _library().get_available_providers() if _short(each) != "azure"]
    for name in available:
        if (asked or _CPU).strip().lower() in (name.lower(), _short(name)):
            return str(name)
    cause = f"This build of ONNX Runtime has no provider {asked!r}."
    others = "or install a build that has it, such as onnxruntime-gpu"
    raise UsageError(cause, f"Use {' or '.join(map(_short, available))}, {others}.")


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def _session_options() -> Any:
    import torch

    options = _library().SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # which --threads has set
    options.log_severity_level = 4  # the failures that it would log are also raised
    return options


def _session(file: ModelFile, options: Any, provider: str) -> Any:
    if provider != _CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    with file.plain_path() as path:
        session = _library().InferenceSession(path, options, [provider])
    if provider not in session.get_providers():  # the session would silently run on the CPU
        cause = f"ONNX Runtime could not start {provider} for {file.name}."
        raise UsageError(cause, "Check that provider's libraries and its device.")
    session.disable_fallback()
    return session


def _placement_notices(session: Any, name: str) -> list[Notice]:
    """Reports nodes that silently run on the CPU because the provider has no kernel for them."""
    if (provider := session.get_providers()[0]) == _CPU:
        return []
    if not hasattr(session, "get_provider_graph_assignment_info"):
        message = (
            f"This version of ONNX Runtime does not report which nodes of {name} run on the CPU."
        )
        return [Notice("cpu_fallback", message, "Upgrade it to 1.24 or later.")]
    parts = session.get_provider_graph_assignment_info()
    nodes = [(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()]
    if all(where == _CPU for where, _ in nodes):
        cause = f"{provider} runs no node of {name}, so this would time the CPU."
        raise UsageError(
            cause,
            "Use --provider cpu, or export the model with operators that the provider supports.",
        )
    left = Counter(kind for where, kind in nodes if where == _CPU and kind not in _ON_SHAPES)
    if not left:
        return []
    message = f"{left.total():,} of the {len(nodes):,} nodes of {name} run on the CPU, and not on "
    message += f"{provider}: {listed([kind for kind, _ in left.most_common()])}."
    return [
        Notice(
            "cpu_fallback",
            message,
            "The time includes those nodes, and the copies between the devices.",
        )
    ]


def _settings(options: Any, provider: str) -> Settings:
    return {
        "runtime_version": _library().__version__,
        "provider": provider,
        "threads": options.intra_op_num_threads,
        "precision": "as in the file",
    }


def _size(size: int | str | None) -> Size:
    is_known = size >= 0 if isinstance(size, int) else size not in ("", "?", "-1", "None")
    return size if is_known else None


def _declared(session: Any) -> list[Declared]:
    found = []
    for each in session.get_inputs():
        kinds = each.type.replace(")", "").split("(")  # such as seq(tensor(float))
        is_tensor = kinds[-2:-1] == ["tensor"] and "map" not in kinds
        dtype = _DTYPES.get(kinds[-1], kinds[-1]) if is_tensor else each.type
        found.append(Declared(each.name, tuple(map(_size, each.shape)), dtype, "seq" in kinds))
    return found


def _export(job: Job) -> None:
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    os.environ[_NO_TELEMETRY] = "1"
    names = {"input_names": [*job.input_names], "output_names": [*job.output_names]}
    exported = torch.onnx.export(program_of(job), dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    assert exported is not None
    # The exporter records each node's stack trace, with local paths and lines of source.
    ClearMetadataAndDocStringPass()(exported.model)
    exported.save(job.path)


def _quantize(source: str, path: str, examples: Calibration) -> None:
    """Quantises as ONNX Runtime advises: statically for convolutions, otherwise dynamically."""
    _library()
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    del model.graph.value_info[:]  # these shapes go stale when the quantiser transposes weights
    weights = {each.name for each in model.graph.initializer}
    names = [each.name for each in model.graph.input if each.name not in weights]
    kinds = Counter(node.op_type for node in model.graph.node)
    is_large = sum(len(each.raw_data) for each in model.graph.initializer) > _LARGEST_SINGLE_FILE
    # With one scale for a whole matrix, all-MiniLM-L6-v2's cosine falls from 0.993 to 0.965.
    how = {"per_channel": True, "use_external_data_format": is_large}
    # A CPU without VNNI adds pairs of products in 16 bits, which full-range 8-bit weights saturate.
    # The file may be deployed on such a CPU, whichever CPU builds it.
    how["reduce_range"] = True
    if kinds["QuantizeLinear"] or kinds["DynamicQuantizeLinear"]:
        raise UsageError("The model is already quantised.")
    if kinds["Conv"] <= kinds["MatMul"] + kinds["Gemm"]:
        quantization.quantize_dynamic(model, path, ["MatMul", "LSTM"], **how)
        return
    if not examples:
        raise UsageError(
            "The model's convolutions must be calibrated, which needs at least two examples from "
            "--data."
        )
    feeds = (dict(zip(names, each, strict=True)) for each in examples)
    reader = quantization.CalibrationDataReader.register(_Reader)(feeds)
    unsigned = quantization.QuantType.QUInt8  # the type that x86's fast kernels take
    quantization.quantize_static(model, path, reader, activation_type=unsigned, **how)


class _Reader:
    """Feeds the examples to ONNX Runtime's calibration."""

    def __init__(self, feeds: Any) -> None:
        self.get_next = functools.partial(next, feeds, None)


def feed_lines(how: Deployment) -> tuple[str, str]:
    """Returns the `def run` line and its list of arrays. Input names may not be identifiers."""
    if all(name.isidentifier() and not keyword.iskeyword(name) for name in how.parameters):
        names = ", ".join(how.parameters)
        return f"def run({names}):  # NumPy's arrays", f"[{names}]"
    return "def run(*arrays):  # NumPy's", "list(arrays)"


def _usage(how: Deployment) -> list[str]:
    head, arrays = feed_lines(how)
    return [
        f"import os; os.environ[{_NO_TELEMETRY!r}] = '1'",
        "import onnxruntime",
        "options = onnxruntime.SessionOptions()",
        f"options.intra_op_num_threads = {how.threads}",
        f"providers = [{how.provider or _CPU!r}]",
        f"session = onnxruntime.InferenceSession({how.path!r}, options, providers)",
        "names = [each.name for each in session.get_inputs()]",
        head,
        f"    return session.run(None, dict(zip(names, {arrays})))",
    ]


class _Profiler(OwnProfiler):
    """Profiles operators by reading the trace that the session writes."""

    def __init__(self, file: ModelFile, provider: str, folder: str) -> None:
        options, self._forgotten = _session_options(), 0
        # The two sessions are interleaved, and each one's threads would otherwise spin during the
        # other's calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.plain = _session(file, options, provider)
        options.enable_profiling, options.profile_file_prefix = True, os.path.join(folder, "trace")
        self.profiled = _session(file, options, provider)

    def forget(self, calls: int) -> None:
        self._forgotten = calls

    def operators(self, calls: int) -> list[OperatorTime]:
        events = json.loads(Path(self.profiled.end_profiling()).read_bytes())
        # The profiler stops at a million events, so the trace may hold fewer calls than were made.
        runs = [each for each in events if each["name"] == "model_run"][self._forgotten :]
        if not runs:
            raise UsageError("The warm-up filled ONNX Runtime's profiler.", "Try --warmup 10.")
        start, end = runs[0]["ts"], runs[-1]["ts"] + runs[-1]["dur"]
        nodes = (each for each in events if each["name"].endswith("_kernel_time"))
        counts, microseconds, busy_until = Counter[str](), Counter[str](), start
        for node in sorted(nodes, key=lambda each: (each["ts"], -each["dur"])):
            if busy_until <= node["ts"] <= end:  # otherwise it ran inside an If or a Loop
                counts[node["args"]["op_name"]] += 1
                microseconds[node["args"]["op_name"]] += node["dur"]
                busy_until = node["ts"] + node["dur"] - 1  # both values are rounded
        return [
            OperatorTime(name, count / len(runs), 1e3 * microseconds[name] / len(runs))
            for name, count in counts.items()
        ]


class OnnxRuntime(Runtime):
    """Runs ONNX files. A load is the creation of a session, which optimises the graph."""

    name, imports, package = "onnxruntime", ("onnxruntime",), "onnxruntime"
    aliases = ("ort", "onnx")
    reports_operators, follows_torch, has_own_profiler = False, False, True
    has_own_threads = takes_provider = True
    forms = (
        Form(
            "onnxruntime",
            suffix=".onnx",
            convert=_export,
            usage=_usage,
            quantize=_quantize,
            weights_suffix=".onnx.data",
            by_torch=False,
            tensors_only=True,
            frees="all",
            extras=("int8",),
            needs=("onnxruntime", *EXPORTER),
            int8_needs=("onnx",),
        ),
    )

    def import_library(self) -> None:
        _library()

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        # The header length at the start of a safetensors file could also match _HEAD.
        return FORMAT if _HEAD.match(file.head) and file.head[4:9] != b"\0\0\0\0{" else None

    def weight_files(self, file: ModelFile) -> list[str]:
        """Finds external weight files by scanning, as the coordinator may lack the onnx package."""
        names: dict[str, None] = {}
        with (
            open(file.path, "rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            at = 0
            while (at := content.find(b"\x0a\x08location\x12", at + 1)) > 0:
                if found := _LOCATION.search(near := content[max(at - 3, 0) : at + 4096]):
                    length = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(found[1]))
                    names[os.fsdecode(near[found.end() :][:length])] = None
        return [os.path.join(os.path.dirname(file.path), name) for name in names]

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        how = _session_options(), _provider(options.provider)
        load = functools.partial(_session, file, *how)
        return Loader("onnxruntime.InferenceSession", load, settings=_settings(*how))

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        from torchbench_native.models.runnable import from_declared

        assert file is not None
        model = from_declared(functools.partial(loaded.run, None), _declared(loaded), file.name)
        model.output_names = [each.name for each in loaded.get_outputs()]
        model.settings = _settings(loaded.get_session_options(), loaded.get_providers()[0])
        model.notices = _placement_notices(loaded, file.name)
        return model

    def declared_inputs(self, file: ModelFile) -> Sequence[Declared]:
        options = _session_options()
        options.graph_optimization_level = _library().GraphOptimizationLevel.ORT_DISABLE_ALL
        return _declared(_session(file, options, _CPU))

    def own_profiler(self, file: ModelFile, options: RuntimeOptions, folder: str) -> OwnProfiler:
        return _Profiler(file, _provider(options.provider), folder)
