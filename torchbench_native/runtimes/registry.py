"""The runtimes. To add one, write its file and name it here."""

from torchbench_native.runtimes import (
    aoti,
    eager,
    executorch,
    export,
    lite,
    safetensors,
    torch_load,
    torchscript,
)
from torchbench_native.runtimes.interface import Runtime

# `formats` tries them in this order. Files are shown to the last first, since a later format often
# holds all that marks an earlier one.
RUNTIMES: list[Runtime] = [
    eager.Eager(),
    torch_load.TorchLoad(),
    safetensors.Safetensors(),
    torchscript.TorchScript(),
    lite.Lite(),
    export.Export(),
    aoti.AOTInductor(),
    executorch.ExecuTorch(),
]


def runtime_named(name: str) -> Runtime | None:
    return next((each for each in RUNTIMES if name in (each.name, *each.aliases)), None)
