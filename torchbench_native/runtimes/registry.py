"""The runtimes. To add one, write its file and name it here."""

from torchbench_native.runtimes.aoti import AOTInductor
from torchbench_native.runtimes.eager import Eager
from torchbench_native.runtimes.executorch import ExecuTorch
from torchbench_native.runtimes.export import Export
from torchbench_native.runtimes.interface import Runtime
from torchbench_native.runtimes.lite import Lite
from torchbench_native.runtimes.onnx_runtime import OnnxRuntime
from torchbench_native.runtimes.openvino import OpenVINO
from torchbench_native.runtimes.torchscript import TorchScript
from torchbench_native.runtimes.weights.safetensors import Safetensors
from torchbench_native.runtimes.weights.torch_load import TorchLoad

# `formats` tries the runtimes in this order. Files are recognised in reverse order, because a later
# format often has all the markers of an earlier one.
RUNTIMES: list[Runtime] = [
    Eager(),
    TorchLoad(),
    Safetensors(),
    TorchScript(),
    Lite(),
    Export(),
    AOTInductor(),
    ExecuTorch(),
    OnnxRuntime(),
    OpenVINO(),
]


def runtime_named(name: str) -> Runtime | None:
    return next((each for each in RUNTIMES if name in (each.name, *each.aliases)), None)
