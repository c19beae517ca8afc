"""Gives each moment of the host, and each kernel, to a module and an operator."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from torchbench_native.traces import arithmetic, names
from torchbench_native.traces.events import ANNOTATION, MEMORY, OPERATOR, RUNTIME, Ints
from torchbench_native.traces.spans import Nest, match, pick
from torchbench_native.traces.steps import Steps

ROOT, OPTIMIZER, LOADER, BACKWARD = "", "(optimiser)", "(data loader)", "(backward, of no module)"
GRAPH_REPLAY, UNLAUNCHED = "(graph replay)", "(launched outside the trace)"
COMMUNICATION = "(communication)"
Key = tuple[str, str, str]  # a module's path, an operator and its shapes; the last two may be empty


@dataclass
class Sums:
    """What all steps together spent under one key."""

    calls: float = 0
    host_ns: float = 0
    device_ns: float = 0
    backward_ns: float = 0  # the part of the device's time, or of the host's if there is no device
    macs: float = 0
    allocated_bytes: float = 0


class Attribution:
    """The sums of a trace by module, operator and shapes."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._trace = steps, steps.trace
        self.paths, self.types = [ROOT], {ROOT: "step"}
        self.module_calls: Counter[str] = Counter()
        self.sums: defaultdict[Key, Sums] = defaultdict(Sums)
        self._shapes = functools.cache(
            lambda e: arithmetic.shapes_in_words(steps.trace.input_texts[e])
        )
        self._label = functools.cache(names.label_of)
        self._find_owners()
        operators = steps.operators.events
        self._operator_rows, self._operator_is_backward = self._owner_of(operators)
        # DistributedDataParallel reduces gradients from a backward node that no module made.
        is_reduction = np.isin(operators, self._trace.named(names.is_c10d_operator, OPERATOR))
        is_reduction &= self._operator_rows == self.paths.index(BACKWARD)
        self._operator_rows[is_reduction] = self._new_row(COMMUNICATION, "")
        self._add_host_time()
        self._add_arithmetic_and_memory()
        self._add_device_time()

    def _new_row(self, path: str, kind: str) -> int:
        self.paths.append(path)
        self.types[path] = kind
        return len(self.paths) - 1

    def _module_rows(self) -> Ints:
        """Returns each call's row. A module stays under the parent that first called it."""
        trace, nest = self._trace, self._steps.modules
        own, by_time = trace.name[nest.events], np.argsort(trace.start[nest.events], kind="stable")
        rows = np.zeros(len(trace.names), np.int64)
        for first in by_time[np.sort(np.unique(own[by_time], return_index=True)[1])].tolist():
            name = trace.names[own[first]].removeprefix(names.MODULE_PREFIX).replace(".", "_")
            above = self.paths[rows[own[nest.parent[first]]]] if nest.parent[first] >= 0 else ""
            rows[own[first]] = self._new_row(f"{above}.{name}".lstrip("."), name.rpartition("_")[0])
        in_a_step = self._steps.step_at(trace.start[nest.events]) >= 0
        self.module_calls.update(self.paths[row] for row in rows[own[in_a_step]].tolist())
        found: Ints = rows[own]
        return found

    def _backward_rows(self, nodes: Ints, module_rows: Ints) -> Ints:
        """Returns the row of each node's forward operator, which has the same sequence number."""
        trace = self._trace
        numbered = np.flatnonzero((trace.kind == OPERATOR) & (trace.link >= 0))
        forward = numbered[Nest(trace, nodes).around(numbered) < 0]
        # Operators that make no node share the number of the next one that does.
        forward = forward[np.argsort(trace.start[forward], kind="stable")]
        rows = pick(module_rows, self._steps.modules.around(forward), 0)
        return pick(
            rows, match(trace.link[forward], trace.link[nodes]), self._new_row(BACKWARD, "")
        )

    def _find_owners(self) -> None:
        trace, steps = self._trace, self._steps
        module_rows, nodes = self._module_rows(), trace.named(names.is_backward_node, OPERATOR)
        updates = trace.named(names.is_optimizer_step, ANNOTATION, OPERATOR)
        rows = np.zeros(len(trace.kind), np.int64)
        rows[steps.modules.events], rows[nodes] = (
            module_rows,
            self._backward_rows(nodes, module_rows),
        )
        rows[updates], rows[steps.loading] = self._new_row(OPTIMIZER, ""), self._new_row(LOADER, "")
        self._owners = Nest(
            trace, np.concatenate([steps.modules.events, nodes, updates, steps.loading])
        )
        self._owner_rows, self._nodes = rows[self._owners.events], Nest(trace, nodes)

    def _owner_of(self, events: Ints) -> tuple[Ints, Ints]:
        """The row that each host event belongs to, and whether it is in the backward pass."""
        rows = pick(self._owner_rows, self._owners.around(events), 0)
        return rows, (self._nodes.around(events) >= 0).astype(np.int64)

    def _add(self, rows: Ints, names_: Ints, inputs: Ints, **amounts: Ints) -> None:
        """Adds amounts, grouped by their row, name and inputs. A name of -1 is no operator."""
        trace = self._trace
        sizes = len(self.paths), len(trace.names) + 1, len(trace.input_texts)
        keys, groups = np.unique(
            np.ravel_multi_index((rows, names_ + 1, inputs), sizes), return_inverse=True
        )
        totals = {
            name: np.bincount(groups, own, len(keys)).tolist() for name, own in amounts.items()
        }
        for index, (row, name, given) in enumerate(
            zip(*np.unravel_index(keys, sizes), strict=True)
        ):
            operator = self._label(trace.names[name - 1]) if name else ""
            sums = vars(self.sums[self.paths[row], operator, self._shapes(int(given))])
            for field, values in totals.items():
                sums[field] += values[index]

    def _add_to_operators(self, positions: Ints, **amounts: Ints) -> None:
        events, trace = self._steps.operators.events[positions], self._trace
        self._add(
            self._operator_rows[positions], trace.name[events], trace.inputs[events], **amounts
        )

    def _in_steps(self, events: Ints) -> Ints:
        return self._steps.on_host.within(self._trace.start[events], self._trace.end[events])

    def _add_host_time(self) -> None:
        trace, steps, operators = self._trace, self._steps, self._steps.operators.events
        is_backward, counts_backward = self._operator_is_backward, not steps.has_device
        kept, took = (
            np.flatnonzero(steps.step_at(trace.start[operators]) >= 0),
            self._in_steps(operators),
        )
        backward = (took * is_backward)[kept] if counts_backward else np.zeros_like(kept)
        self._add_to_operators(
            kept, calls=np.ones_like(kept), host_ns=took[kept], backward_ns=backward
        )
        # The rest of an owner's time is Python, or the autograd engine.
        owners, around = self._owners, self._owners.around(operators)
        own = owners.self_times(self._in_steps(owners.events))
        own = (own - np.bincount(around[around >= 0], took[around >= 0], len(owners))).clip(0)
        backward = own * self._owner_of(owners.events)[1] if counts_backward else np.zeros_like(own)
        nothing = np.zeros(len(owners), np.int64)
        self._add(self._owner_rows, nothing - 1, nothing, host_ns=own, backward_ns=backward)

    def _add_arithmetic_and_memory(self) -> None:
        trace, steps = self._trace, self._steps
        products = Nest(trace, trace.named(arithmetic.FORMULAS.__contains__, OPERATOR)).outermost
        pairs = [*zip(trace.name[products].tolist(), trace.inputs[products].tolist(), strict=True)]
        known = {
            p: arithmetic.macs_of(trace.names[p[0]], trace.input_texts[p[1]]) for p in set(pairs)
        }
        memory = trace.of_kind(MEMORY)
        for field, events, amounts in (
            ("macs", products, np.array([known[each] for each in pairs], float)),
            ("allocated_bytes", memory, trace.link[memory].clip(0)),
        ):
            around = steps.operators.around(events)
            kept = (around >= 0) & (steps.step_at(trace.start[events]) >= 0)
            self._add_to_operators(around[kept], **{field: amounts[kept]})

    def _add_device_time(self) -> None:
        trace, steps = self._trace, self._steps
        kept = steps.step_of_work >= 0 if steps.has_device else np.zeros(0, bool)
        work, launch = steps.on_device[kept], steps.launch[kept]
        took, (rows, is_backward) = trace.duration(work), self._owner_of(launch)
        is_replay = np.isin(launch, trace.named(names.is_graph_launch, RUNTIME))
        operator = np.where((launch < 0) | is_replay, -1, steps.operators.around(launch))
        rows = np.where(is_replay, self._new_row(GRAPH_REPLAY, ""), rows)
        rows = np.where(launch < 0, self._new_row(UNLAUNCHED, ""), rows)
        backward, has = took * is_backward * (launch >= 0).astype(np.int64), operator >= 0
        self._add_to_operators(operator[has], device_ns=took[has], backward_ns=backward[has])
        # A kernel that no operator launched stands for itself.
        count = int((~has).sum())
        amounts = {
            "device_ns": took[~has],
            "backward_ns": backward[~has],
            "calls": np.ones(count, np.int64),
        }
        self._add(rows[~has], trace.name[work[~has]], np.zeros(count, np.int64), **amounts)
