"""Small real models, and their files in every format. `zoo:NAME` also serves as a MODEL."""

import io
import os
import signal
import subprocess
import sys
import time
import zipfile

import torch
from torch import nn
from torch.jit._script import script
from torch.jit._serialization import save_jit_module_to_flatbuffer
from torch.jit._trace import trace


class Net(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.first = nn.Linear(8, width)
        self.norm = nn.BatchNorm1d(width)
        self.drop = nn.Dropout(0.5)
        self.last = nn.Linear(width, 4)

    def forward(self, x):
        return self.last(self.drop(self.norm(self.first(x)).relu()))


class Counter(nn.Module):
    """Writes to a buffer and to its input."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.total.add_(1)
        if bool(self.total > 1) or bool(x[0] != 1):
            raise RuntimeError("state leaked from an earlier call")
        return x.mul_(2)


class Popper(nn.Module):
    def forward(self, xs: list[torch.Tensor], scale: float = 1.0):
        return xs.pop() * scale


class Repeater(nn.Module):
    """TorchScript's optimiser merges the two products."""

    def forward(self, x):
        return torch.cat([torch.mm(x, x), torch.mm(x, x)])


class Mixed(nn.Module):
    def forward(self, x, n: int, y):
        return {"out": x.sin() * n + y}


class Branching(nn.Module):
    """A trace of it is right on its example, and wrong on the other side of the branch."""

    def forward(self, x):
        return x * 2 if x.sum() > 0 else x - 1


def gated(log, wait_for=None):
    """Notes each build in `log`, and its one call waits for a file, if one is named."""
    with open(log, "a") as stream:
        print(os.getppid(), *sorted(os.sched_getaffinity(0)), file=stream)

    def call():
        while wait_for and not os.path.exists(wait_for):
            time.sleep(0.02)

    return call


def jealous(milliseconds):
    """Two of these cannot be in one process."""
    _builds.append(None)
    if _builds[1:]:
        raise MemoryError
    return napping(milliseconds)


def napping(milliseconds):
    return lambda: time.sleep(milliseconds / 1000)


def leaving_a_process(log):
    with open(log, "w") as stream:
        stream.write(str(subprocess.Popen(["sleep", "600"]).pid))
    return lambda: None


def net():
    torch.manual_seed(0)
    return Net().eval()


def example():
    return torch.randn(2, 8, generator=torch.Generator().manual_seed(1))


def traced():
    return trace(net(), example())


def failing_after(calls, how):
    """A callable that works `calls` times, and then fails in the given way."""
    made = []

    def call():
        if len(made) == calls:
            if how == "raise":
                raise ZeroDivisionError("planted")
            if how == "hang":
                print("hanging", flush=True)
                time.sleep(600)
            os.kill(os.getpid(), getattr(signal, how))
        made.append(1)

    return call


_builds = []


def fragile(builds, how):
    """A factory that works `builds` times in a process."""
    if not _builds:
        _builds.append(failing_after(builds, how))
    _builds[0]()
    return Net()


def leaky(megabytes):
    _builds.append(torch.ones(megabytes * 250_000))
    return Net()


def chatty():
    print("printed by the model")
    return Net()


def rewritten(source, change):
    """A zip archive's bytes, with `change(name, data)` applied to each member."""
    output = io.BytesIO()
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(output, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return output.getvalue()


def _aoti(path):
    program = torch.export.export(Mixed(), (example(), 3), {"y": example()})
    quick = {"cpp.vec_isa_ok": False, "aot_inductor.precompile_headers": False}
    torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs=quick)


def _safetensors(path):
    from safetensors.torch import save_file

    save_file(net().state_dict(), path)


def _bundled(path):
    class Bundled(nn.Module):
        def forward(self, x):
            return x + 1

        @torch.jit.export
        def get_all_bundled_inputs(self):
            return [(torch.ones(3),), (torch.ones(5, 2),)]

    script(Bundled()).save(path)


def _executorch(path):
    from executorch.exir import to_edge

    with open(path, "wb") as file:
        file.write(to_edge(torch.export.export(net(), (example(),))).to_executorch().buffer)


def onnx_file(path, **saving):
    """x @ WEIGHTS, then a ReLU, on any number of rows."""
    import onnx
    from onnx import helper

    sides = {"x": ["rows", 8], "y": ["rows", 64]}
    x, y = (helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, v) for k, v in sides.items())
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    weights = [onnx.numpy_helper.from_array(WEIGHTS.numpy(), "w")]
    graph, versions = (
        helper.make_graph(nodes, "net", [x], [y], weights),
        [helper.make_opsetid("", 17)],
    )
    onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=9), path, **saving)


def _openvino(path):
    onnx_file(f"{path}.onnx")
    code = "import sys; sys.modules['openvino_telemetry'] = None; import openvino as ov\n"
    code += "ov.save_model(ov.Core().read_model(sys.argv[1] + '.onnx'), sys.argv[1], False)"
    subprocess.run([sys.executable, "-c", code, path], check=True)


def like_the_onnx_file():
    return lambda x: (x @ WEIGHTS).relu()


WEIGHTS = torch.randn(8, 64, generator=torch.Generator().manual_seed(2))
MAKERS = {
    "net.onnx": onnx_file,
    "net.xml": _openvino,
    "traced.pt": lambda path: traced().save(path),
    "scripted.pt": lambda path: script(net()).save(path),
    "lite.ptl": lambda path: traced()._save_for_lite_interpreter(path),
    "flat.ff": lambda path: save_jit_module_to_flatbuffer(traced(), path),
    "export.pt2": lambda path: torch.export.save(torch.export.export(net(), (example(),)), path),
    "aoti.pt2": _aoti,
    "state.pth": lambda path: torch.save(net().state_dict(), path),
    "legacy.pth": lambda path: torch.save(
        net().state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "module.pth": lambda path: torch.save(net(), path),
    "weights.safetensors": _safetensors,
    "counter.pt": lambda path: script(Counter()).save(path),
    "counter.ptl": lambda path: script(Counter())._save_for_lite_interpreter(path),
    "counter.ff": lambda path: save_jit_module_to_flatbuffer(script(Counter()), path),
    "popper.pt": lambda path: script(Popper()).save(path),
    "popper.ptl": lambda path: script(Popper())._save_for_lite_interpreter(path),
    "bundled.pt": _bundled,
    "program.pte": _executorch,
}
