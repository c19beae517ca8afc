"""What the names of a trace's events mean."""

import functools
import os
import re
import sys
from typing import NamedTuple

MODULE_PREFIX = "nn.Module: "
_FRAME = re.compile(r"(?P<file>[^<].*)\((?P<line>\d+)\): (?P<function>.+)")
# The profiler strips an environment's folder from each path, so libraries are known by name.
_LIBRARIES = frozenset(
    [
        "accelerate",
        "deepspeed",
        "diffusers",
        "lightning",
        "numpy",
        "pandas",
        "peft",
        "PIL",
        "pytest",
        "_pytest",
        "pluggy",
        "pytorch_lightning",
        "sglang",
        "timm",
        "torchao",
        "torchaudio",
        "torchvision",
        "tqdm",
        "transformers",
        "triton",
        "vllm",
    ]
)
_PLUMBING = sys.stdlib_module_names | {"torchbench_native"}
_STANDARD = os.path.dirname(os.__file__)


class Frame(NamedTuple):
    """A Python function. The line is that of its definition, unless it was already running."""

    file: str
    line: int
    function: str
    owner: str  # "user", "library", "torch" or "python"


@functools.lru_cache(1 << 16)
def frame_of(name: str) -> Frame | None:
    if not (found := _FRAME.fullmatch(name)):
        return None
    _, packages, inside = found["file"].rpartition("-packages/")
    top = inside.partition("/")[0].removesuffix(".py")
    is_package = "/" in inside
    owner = "library" if packages or (is_package and top in _LIBRARIES) else "user"
    is_plumbing = top in _PLUMBING and is_package != os.path.isfile(f"{_STANDARD}/{top}.py")
    is_plumbing |= inside == "typing_extensions.py"
    if top == "torch" or "torchinductor_" in inside:
        owner = "torch"
    elif is_plumbing or re.search(r"/lib/python3[\d.]*/[^-]*$|/torchbench_native/", inside):
        owner = "python"
    return Frame(inside, int(found["line"]), found["function"], owner)


def is_frame_of(owner: str, name: str) -> bool:
    return (frame := frame_of(name)) is not None and frame.owner == owner


def is_operator(name: str) -> bool:
    """Whether it is a dispatched operator or a generated kernel, and not a range around some."""
    is_qualified = "::" in name and " " not in name and not name.startswith("torch::autograd")
    return is_qualified or name.startswith(("triton_", "fused_", "cpp_fused"))


def is_backward_node(name: str) -> bool:
    return name.startswith("autograd::engine::evaluate_function")


def is_step(name: str) -> bool:
    return name.startswith("ProfilerStep#")


def is_optimizer_step(name: str) -> bool:
    return name.startswith("Optimizer.step#")


def is_loading_data(name: str) -> bool:
    return name.startswith(("enumerate(DataLoader)", "[data loading]"))


def is_collective(kernel: str) -> bool:
    return bool(re.match(r"(void )?(nccl|rccl|mscclKernel|oneccl)", kernel, re.IGNORECASE))


def is_c10d_operator(name: str) -> bool:
    return name.startswith("c10d::")


def is_host_collective(name: str) -> bool:
    return name.startswith("gloo:")


def is_synchronising(call: str) -> bool:
    return bool(
        re.fullmatch(r"(cuda|hip)((Device|Stream|Event)Synchronize|Memcpy(WithStream)?)", call)
    )


def is_graph_launch(call: str) -> bool:
    return "GraphLaunch" in call


def is_pageable_upload(copy: str) -> bool:
    return "HtoD" in copy and "Pageable" in copy


def is_plain_float32_product(kernel: str) -> bool:
    """Whether a kernel multiplies float32 matrices without tensor cores."""
    is_product = re.search(
        r"sgemm|scudnn|f32f32_f32f32_f32.*ffma|simt.*gemm|Cijk_\w+?_S_?B_", kernel
    )
    return bool(is_product) and not re.search(r"tf32|tensorop|_MX_", kernel)


def short_kernel_name(name: str) -> str:
    """A kernel's name without its return type, namespaces, parameters and most of its templates."""
    plain = re.sub(r"^void |\(anonymous namespace\)::|\b\w+::", "", name)
    start, templated, rest = plain.partition("<")
    functor = re.search(r"\w*(Functor|_kernel_|Op\b|gemm|Ops\b)\w*", rest) if templated else None
    return f"{start}<{functor[0]}>" if functor else start if templated else plain


def label_of(name: str) -> str:
    """The name to show for an operator or a kernel."""
    return name if is_operator(name) and not re.search("[<(]", name) else short_kernel_name(name)
