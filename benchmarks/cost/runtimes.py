"""Our time for a call in ONNX Runtime and OpenVINO, beside a bare loop in each."""

import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import torch

import torchbench_native as tb
from benchmarks.support import models
from benchmarks.support.common import report_paired, rounds, seconds_of

os.environ["ORT_DISABLE_TELEMETRY"], sys.modules["openvino_telemetry"] = "1", None
ROUNDS, WARM_UP, CALLS = 30, 3, 12


def _onnxruntime(path: Path, arrays: list[Any]) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feed)


def _openvino(path: Path, arrays: list[Any]) -> Callable[[], object]:
    """A bare loop that, like OpenVINO's benchmark_app, sets inputs once and copies no outputs."""
    import openvino

    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    request.set_input_tensors([openvino.Tensor(each) for each in arrays])
    return lambda: request.infer(share_outputs=True)


def _compare(path: Path, arrays: list[Any], bare: Callable[..., Any]) -> None:
    def ours() -> float:
        return tb.benchmark(path, tuple(arrays), CALLS, warmup=WARM_UP).summary.p50 / 1e6

    def theirs() -> float:
        call = bare(path, arrays)
        return 1e3 * statistics.median([seconds_of(call) for _ in range(WARM_UP + CALLS)][WARM_UP:])

    took = rounds(ROUNDS, **{"ours": ours, "a bare loop": theirs})
    report_paired(f"ResNet-18, {path.name}", took, "a bare loop", "ms", within=0.03)


def main(folder: Path) -> None:
    array = numpy.random.rand(1, 3, 224, 224).astype("float32")
    how = {"only": ["onnxruntime", "openvino"], "starts": 1, "iterations": 6}
    tb.compare_formats(models.eager_resnet18(), torch.from_numpy(array), keep=folder, **how)
    _compare(folder / "onnxruntime.onnx", [array], _onnxruntime)
    _compare(folder / "openvino.xml", [array], _openvino)
