"""Listens to one call, and adds up arithmetic and memory by module and by operator."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.host.counting.data_flow import DataFlow, memory_of, selects_by_mask
from torchbench_native.host.counting.formulas import (
    Formula,
    Work,
    einsum_without_products,
    formula_for,
)
from torchbench_native.host.counting.memory import Gauge
from torchbench_native.host.counting.operators import Meaning, meaning_of
from torchbench_native.models import trees
from torchbench_native.models.torch_private import compile_internals, tensor_internals

OUTSIDE_TORCH = "code outside torch"  # listed among the uncounted operators
_SHAPES_KEPT = 8
_ONLY_HANDS_OVER = re.compile(r"aten::(lift.*|detach_?|to|resolve_.*|contiguous)")
_LOOKUPS = ("aten::embedding", "aten::index", "aten::index_select", "aten::gather")


@dataclass
class Cost:
    """The costs of one row. All but `peak_bytes` exclude the row's children."""

    calls: int = 0
    macs: int = 0
    activations: int = 0
    uncounted: bool = False
    moved_bytes: int = 0
    allocated_bytes: int = 0
    peak_bytes: int = 0
    output_shapes: list[list[int]] | None = None


@dataclass
class _Span:
    """A module or an operator that is running."""

    cost: Cost
    held_at_start: int


@dataclass
class _Operator:
    """An operator that has begun, with what is needed to count it at its end."""

    name: str
    arguments: Sequence[Any]
    inputs: list[torch.Tensor]
    formula: Formula | None
    writes: bool
    has_products: bool = False
    only_traced: bool = False


def _shapes(output: Any) -> list[list[int]]:
    tensors = itertools.islice(trees.tensors(output), _SHAPES_KEPT)
    return [list(tensor.shape) for tensor in tensors if not tensor.is_nested]


def _bytes(tensor: torch.Tensor) -> int:
    """The bytes that reading the tensor moves. A broadcast tensor is read only once."""
    count, memory = tensor.numel() * tensor.element_size(), memory_of(tensor)
    dense = trees.is_dense(tensor) and isinstance(memory, torch.UntypedStorage)
    return min(count, tensor.untyped_storage().nbytes()) if dense else count


def _moved(operator: _Operator, outputs: list[torch.Tensor]) -> int:
    sources = {id(memory_of(each)) for each in operator.inputs}
    if not operator.writes and all(id(memory_of(each)) in sources for each in outputs):
        return 0  # a view
    read = outputs if operator.name in _LOOKUPS else operator.inputs
    return sum(map(_bytes, [*read, *outputs]))


class CostCounter:
    """Adds up the costs of one call.

    The native recorder calls its methods `entered`, `returned`, `left`, `began` and `ended`.
    """

    def __init__(
        self,
        rows: int,
        gauge: Gauge | None = None,
        before_write: Callable[[torch.Tensor], None] = lambda _: None,
    ) -> None:
        self.modules = [Cost() for _ in range(rows)]
        self.operators: defaultdict[str, Cost] = defaultdict(Cost)
        self.uncounted: Counter[str] = Counter()
        self.data_dependent: dict[str, int] = {}  # operator -> the first row where it read data
        self.parameters_used: dict[int, torch.Tensor] = {}
        self.data = DataFlow()
        self.has_memory = gauge is not None
        self._gauge, self._before_write = gauge, before_write
        self._rows: list[int] = []
        self._spans: list[_Span] = []
        self._open: list[_Operator] = []
        self._allocated = self._held = 0
        self._heard_work = False

    @property
    def complete(self) -> bool:
        """Whether the call ran to its end without raising."""
        return not self._rows

    def _read_memory(self, bill: bool = True) -> None:
        if self._gauge is None:
            return
        before = self._allocated
        self._allocated, self._held, peak = self._gauge()
        if bill and self._rows:
            for cost in self._running():
                cost.allocated_bytes += self._allocated - before
            for span in self._spans:
                span.cost.peak_bytes = max(span.cost.peak_bytes, peak - span.held_at_start)

    def _running(self) -> list[Cost]:
        """The costs that work is charged to: the innermost module and the outermost operator."""
        return [self.modules[self._rows[-1]], *(self.operators[op.name] for op in self._open[:1])]

    def _start(self, cost: Cost, counted: bool) -> None:
        self._read_memory()
        cost.calls += counted
        self._spans.append(_Span(cost, self._held))

    def entered(self, row: int, counted: bool) -> None:
        self._start(self.modules[row], counted)
        self._rows.append(row)

    def returned(self, output: Any) -> None:
        cost = self.modules[self._rows[-1]]
        if not cost.output_shapes:
            cost.output_shapes = _shapes(output)
        if len(self._rows) == 1 and not self._open and self._worked_unseen(output):
            self._not_counted(OUTSIDE_TORCH)

    def _worked_unseen(self, output: Any) -> bool:
        """Whether the output seems to have been computed outside torch.

        The sign is that no multiply-adds were seen, and no operators lead from inputs to output.
        """
        if self.uncounted or any(each.macs for each in self.modules):
            return False
        if "tolist or numpy" in self.data_dependent:
            return True
        results = [*trees.tensors_within(output)]
        if self.data.is_empty or not results:
            returns_arrays = any(map(trees.is_array, trees.leaves(output)))
            return returns_arrays or not self._heard_work
        return not self.data.reaches(results)

    def left(self) -> None:
        self._read_memory()
        self._spans.pop()
        self._rows.pop()

    def began(self, name: str, overload: str, arguments: Sequence[Any]) -> bool:
        meaning, formula = meaning_of(name, overload), formula_for(name)
        inputs = trees.tensors(arguments)
        if (
            compile_internals.is_tracing_for_a_compiler()
        ):  # flex attention does this on its first call
            self._open.append(_Operator(name, (), [], None, False, only_traced=True))
            return False
        self._heard_work |= bool(inputs) and not _ONLY_HANDS_OVER.fullmatch(name)
        if any(map(tensor_internals.is_transformed, inputs)):
            # Under a transform such as vmap, this operator calls other operators that do the work
            # on the whole batch.
            meaning, formula = Meaning(composite=True), None
        if not self._open:
            self._start(self.operators[name], counted=True)
        self._open.append(_Operator(name, arguments, inputs, formula, bool(meaning.writes)))
        for tensor in trees.tensors([arguments[index] for index in meaning.writes]):
            self._before_write(tensor)
        self.parameters_used |= {id(t): t for t in inputs if isinstance(t, torch.nn.Parameter)}
        # tolist() and numpy() are visible only as aten::resolve_neg.
        reads = meaning.reads_values or (name == "aten::resolve_neg" and len(self._open) == 1)
        if self.data.reaches(inputs if reads else selects_by_mask(name, arguments)):
            label = "tolist or numpy" if name == "aten::resolve_neg" else self._open[0].name
            self.data_dependent.setdefault(label, self._rows[-1])
        if formula is None and not meaning.free and not meaning.composite:
            self._not_counted(name)
        return formula is None and not meaning.free and meaning.composite

    def _not_counted(self, name: str) -> None:
        self.uncounted[name] += 1
        for cost in self._running():
            cost.uncounted = True

    def _work(self, operator: _Operator, outputs: Sequence[Any]) -> Work | None:
        assert operator.formula is not None
        try:
            return operator.formula(operator.arguments, outputs)
        except UsageError:
            raise
        except (AttributeError, IndexError, RuntimeError, StopIteration, TypeError):
            return None  # the formula was not written for these arguments

    def ended(self, outputs: Sequence[Any]) -> None:
        operator, tensors = self._open[-1], trees.tensors(outputs)
        if operator.only_traced:
            self._open.pop()
            return
        self._read_memory()
        if operator.name == "aten::einsum" and not operator.has_products:
            operator.formula = einsum_without_products
        if operator.formula is not None and outputs:  # an operator that raised has no outputs
            if (work := self._work(operator, outputs)) is None:
                self._not_counted(operator.name)
            else:
                for cost in self._running():
                    cost.macs += work.macs
                    cost.activations += work.activations
            for outer in self._open:
                outer.has_products = True
            self._read_memory(bill=False)  # a formula may unpack weights
        if operator.formula is not None or self.data.passes_through(operator.name, operator.inputs):
            self.data.add(tensors)
        if len(self._open) == 1:
            moved = _moved(operator, tensors) if self.has_memory else 0
            for cost in self._running():
                cost.moved_bytes += moved
            self._spans.pop()
        self._open.pop()


@functools.cache
def uncompiled_counter() -> type[CostCounter]:
    """Returns a CostCounter subclass whose methods torch.compile skips.

    At a graph break, torch.compile would otherwise compile the counter too, and the memory for that
    would be charged to the current operator. Creating the class imports the compiler, so use it
    only for compiled models.
    """
    names = ("entered", "returned", "left", "began", "ended")
    methods = {name: torch.compiler.disable(getattr(CostCounter, name)) for name in names}
    return type("UncompiledCostCounter", (CostCounter,), methods)
