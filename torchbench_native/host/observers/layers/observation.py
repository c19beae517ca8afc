"""One model under observation: its recorders, and the tables built from them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.host.counting import weights
from torchbench_native.host.counting.costs import CostCounter
from torchbench_native.host.counting.memory import Gauge
from torchbench_native.host.counting.outline import Marks, Outline
from torchbench_native.host.counting.recorders import counter_class
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.observers.layers.breakdown import Breakdown
from torchbench_native.host.observers.layers.times import Times
from torchbench_native.models.torch_private import (
    module_internals,
)
from torchbench_native.results.layers.tables import Row, Tables
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice

# The reasons why a model may have no module paths, each with its advice.
NO_PATHS = {
    "lite": ("the lite interpreter does not keep them", "Use --runtime jit to see its modules."),
    "frozen": (
        "freezing has inlined its modules",
        "Its parameter count is that of its constants, which include buffers and may be folded "
        "or merged.",
    ),
    "compiled": (
        "it was compiled outside this profile, or not by Inductor",
        "Generated kernels are included in the root's self time. Use the eager model to see "
        "modules and MACs.",
    ),
    "function": (
        "it is a function, and no module of its was seen",
        "Pass the module, if it has one.",
    ),
    "flat": ("it has no submodules", ""),
}


class Observation:
    """A model's outline, the costs of its counted call, and the tables made of them."""

    def __init__(
        self,
        name: str,
        module: torch.nn.Module | None,
        program: torch.export.ExportedProgram | None = None,
        hidden: str | None = None,
        call_root: Callable[..., Any] | None = None,
        marks: Marks = "never",
        method: str = "forward",
        kernels: Outline | None = None,
        is_a_function: bool = False,
    ) -> None:
        """Builds the outline of `module`, which holds the weights.

        If the module's own code is not what runs, `hidden` is the key of NO_PATHS that says why.
        A compiled model's `kernels` are then its rows. For a function, `module` holds its callees.
        """
        self.name, self.module, self._is_a_function = name, module, is_a_function
        self._is_compiled = hidden == "compiled"
        own = None if hidden else module
        self.outline = kernels or Outline(own, program, call_root, marks, method)
        if module is not None and hidden:
            self.outline.types[0] = module_internals.type_name(module)
        self.no_paths = None if kernels else hidden
        if not hidden and module is None:
            self.no_paths = "function"
        elif not hidden and len(self.outline.paths) == 1:
            self.no_paths = "flat" if hasattr(module, "training") else "frozen"
        self.counter = CostCounter(len(self.outline.paths))

    def listen(
        self,
        recorder: core.LayerRecorder,
        inputs: Iterable[torch.Tensor],
        gauge: Gauge | None = None,
        before_write: Callable[[torch.Tensor], None] = lambda _: None,
    ) -> None:
        self.counter = counter_class()(len(self.outline.paths), gauge, before_write)
        self.counter.data.add(inputs)
        recorder.listen_to_next_call(self.counter)

    def _held(self) -> list[weights.Held] | None:
        held = None if self.module is None else weights.once_each(weights.held_by(self.module))
        if self._is_compiled or not (self._is_a_function or self.no_paths == "function"):
            return held
        paths, used = {id(e.tensor): e.path for e in held or ()}, self.counter.parameters_used
        return weights.once_each(
            weights.Held(paths.get(key, ""), tensor, True) for key, tensor in used.items()
        )

    def tables(
        self,
        recorders: Iterable[core.LayerRecorder],
        modules: core.LayerRecorder | None = None,
        operators: core.LayerRecorder | None = None,
        alike: bool = True,
        limits: Limits | None = None,
        warmup: int = 0,
        summed: bool = False,
        stretches: int = 0,
    ) -> Tables:
        """Builds the tables. `modules` and `operators` are the `recorders` that timed each kind."""
        if self._is_a_function and not any(each.calls for each in self.counter.modules[1:]):
            self.no_paths = self.no_paths or "function"
        breakdown = Breakdown(
            self.outline,
            self.counter,
            self._held(),
            Times.of(modules, False, warmup, summed) if modules else None,
            Times.of(operators, True, warmup, summed) if operators else None,
            operators.operator_names if operators else (),
            alike,
            counts_hold=alike and not self._is_compiled,
            limits=limits,
        )
        by_operator = breakdown.operators()
        layers: list[Row] = by_operator if self.no_paths else breakdown.modules
        notices = breakdown.notices(self.name) + self._notices(list(recorders))
        metrics: Metrics = {"rows": "operators" if self.no_paths else "modules"}
        if operators:
            root = by_operator[0]
            metrics["between_operators_ns"] = root.get("device_self_ns", root.get("self_ns"))
        if limits:
            metrics["limits"] = limits.stored()
        types = [] if self.no_paths else breakdown.types()
        counts = breakdown.counts(layers[0])
        tables = Tables(layers, by_operator[1:], types, counts, metrics, notices)
        tables.stretches = breakdown.stretches(stretches) if stretches else {}
        return tables

    def _notices(self, recorders: list[core.LayerRecorder]) -> list[Notice]:
        found = []
        if self.no_paths:
            cause, advice = NO_PATHS[self.no_paths]
            message = f"The rows are operators: {self.name} has no module paths, since {cause}."
            found.append(Notice("no_module_paths", message, advice))
        elif self._is_compiled:
            message = f"{self.name} is compiled, so its rows are kernels, and `calls` counts those."
            advice = "A row such as (bn1+relu) is one kernel that fuses several modules."
            found.append(Notice("compiled_layers", message, advice))
        if any(recorder.calls_on_other_threads for recorder in recorders):
            message = f"Modules of {self.name} ran on other threads, where nothing is recorded."
            advice = (
                "Their work is missing from the counts. Time spent waiting for them is charged "
                "to the calling module."
            )
            found.append(Notice("other_threads", message, advice))
        if any(recorder.full for recorder in recorders):
            message = (
                f"The rows of {self.name} cover only the calls that the recorder had room for."
            )
            found.append(
                Notice("recorder_full", message, "The recorder holds at most 4 million timings.")
            )
        return found
