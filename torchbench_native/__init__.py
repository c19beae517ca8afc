"""Load time, latency and A/B verdicts for PyTorch models, timed from C++."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # importing typing would slow every worker's start
if TYPE_CHECKING:
    from torchbench_native.api import (
        Variant,
        benchmark,
        benchmark_load,
        compare,
        compare_formats,
        count,
        load_weights,
        profile,
        run_suite,
        trace,
    )
    from torchbench_native.compat.easycv import (
        benchmark_torch_function,
        profile_time,
        time_synchronized,
    )
    from torchbench_native.errors import BenchmarkError, BuildError, ModelError, UsageError
    from torchbench_native.host.analysis.formulas import register_formula
    from torchbench_native.profiler import Profiler
    from torchbench_native.report.outputs import write
    from torchbench_native.report.terminal import show
    from torchbench_native.results.files import read
    from torchbench_native.results.model import Result
    from torchbench_native.results.observer import parse_observer

__version__ = "0.1.0"
__all__ = [
    "BenchmarkError",
    "BuildError",
    "ModelError",
    "Profiler",
    "Result",
    "UsageError",
    "Variant",
    "benchmark",
    "benchmark_load",
    "benchmark_torch_function",
    "compare",
    "compare_formats",
    "count",
    "load_weights",
    "parse_observer",
    "profile",
    "profile_time",
    "read",
    "register_formula",
    "run_suite",
    "show",
    "time_synchronized",
    "trace",
    "write",
]
# Imported on first use, so that the command line starts quickly and `parse` needs no torch.
_HOMES = {
    "host.analysis.formulas": ("register_formula",),
    "api": (
        "Variant",
        "benchmark",
        "benchmark_load",
        "compare",
        "compare_formats",
        "count",
        "load_weights",
        "profile",
        "run_suite",
        "trace",
    ),
    "compat.easycv": ("benchmark_torch_function", "profile_time", "time_synchronized"),
    "errors": ("BenchmarkError", "BuildError", "ModelError", "UsageError"),
    "profiler": ("Profiler",),
    "report.outputs": ("write",),
    "report.terminal": ("show",),
    "results.files": ("read",),
    "results.model": ("Result",),
    "results.observer": ("parse_observer",),
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name to be valid

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
