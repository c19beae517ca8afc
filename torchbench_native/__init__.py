"""Load time, latency and A/B verdicts for PyTorch models, timed from C++."""

import importlib

__version__ = "0.1.0"
# Imported on first use, so that the command line starts quickly and `parse` needs no torch.
_NAMES_IN = {
    "api.comparing": "Variant bisect compare compare_formats run_suite tune",
    "api.inspecting": "count load_weights predict_memory profile trace",
    "api.timing": "benchmark benchmark_generation benchmark_load benchmark_training capacity",
    "compat.easycv": "benchmark_torch_function profile_time time_synchronized",
    "errors": "BenchmarkError BuildError CheckError ModelError UsageError",
    "host.counting.formulas": "register_formula",
    "api.sweeps": "Sweep",
    "profiler": "Profiler",
    "report.outputs": "write",
    "report.terminal": "show",
    "results.model": "Result",
    "results.logs.parsing": "parse_observer",
    "sources.command": "Command",
    "workflows.reading": "read",
}
_HOMES = {name: home for home, names in _NAMES_IN.items() for name in names.split()}

TYPE_CHECKING = False  # importing typing would slow every worker's start
if TYPE_CHECKING:  # the same names, where `as` tells a type checker that they are public
    from torchbench_native.api.comparing import Variant as Variant
    from torchbench_native.api.comparing import bisect as bisect
    from torchbench_native.api.comparing import compare as compare
    from torchbench_native.api.comparing import compare_formats as compare_formats
    from torchbench_native.api.comparing import run_suite as run_suite
    from torchbench_native.api.comparing import tune as tune
    from torchbench_native.api.inspecting import count as count
    from torchbench_native.api.inspecting import load_weights as load_weights
    from torchbench_native.api.inspecting import predict_memory as predict_memory
    from torchbench_native.api.inspecting import profile as profile
    from torchbench_native.api.inspecting import trace as trace
    from torchbench_native.api.sweeps import Sweep as Sweep
    from torchbench_native.api.timing import benchmark as benchmark
    from torchbench_native.api.timing import benchmark_generation as benchmark_generation
    from torchbench_native.api.timing import benchmark_load as benchmark_load
    from torchbench_native.api.timing import benchmark_training as benchmark_training
    from torchbench_native.api.timing import capacity as capacity
    from torchbench_native.compat.easycv import benchmark_torch_function as benchmark_torch_function
    from torchbench_native.compat.easycv import profile_time as profile_time
    from torchbench_native.compat.easycv import time_synchronized as time_synchronized
    from torchbench_native.errors import BenchmarkError as BenchmarkError
    from torchbench_native.errors import BuildError as BuildError
    from torchbench_native.errors import CheckError as CheckError
    from torchbench_native.errors import ModelError as ModelError
    from torchbench_native.errors import UsageError as UsageError
    from torchbench_native.host.counting.formulas import register_formula as register_formula
    from torchbench_native.profiler import Profiler as Profiler
    from torchbench_native.report.outputs import write as write
    from torchbench_native.report.terminal import show as show
    from torchbench_native.results.logs.parsing import parse_observer as parse_observer
    from torchbench_native.results.model import Result as Result
    from torchbench_native.sources.command import Command as Command
    from torchbench_native.workflows.reading import read as read
else:  # a type checker that saw __getattr__ would take any misspelt name to be valid
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
