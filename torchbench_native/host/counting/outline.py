"""A model's tree of modules, and the `forward` wrappers that report to the recorder.

Wrappers are used because hooks cost more, and switch the transformer fast path off.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Literal

import torch

from torchbench_native._native import core
from torchbench_native.host.counting import exported, weights
from torchbench_native.host.counting.weights import joined
from torchbench_native.models.torch_private import jit_internals, module_internals

# When to find TorchScript's module boundaries with inserted marks instead of call stacks.
Marks = Literal["never", "unless_fusing", "always"]


def _script_forward(
    script: torch.ScriptModule, rows: dict[str, int], marks: bool, method: str
) -> Callable[..., Any]:
    heard = core.observed_script(script, rows, marks=True, outputs=True, method=method)
    timed = core.observed_script(script, rows, marks, outputs=False, method=method)

    def forward(*args: Any, **kwargs: Any) -> Any:
        if not core.listening():
            return timed(*args, **kwargs)
        # Count the model as it was written, before any fusion.
        with jit_internals.graph_optimizer(False):
            return heard(*args, **kwargs)

    return forward


def _first_names(kinds: Mapping[str, str], root: torch.nn.Module) -> dict[str, str]:
    """Maps each module path to the first path under which the same module appears.

    A saved file lists a shared module under each of its names, so sharing can be detected only from
    its weights.
    """
    contents: defaultdict[str, list[Hashable]] = defaultdict(list)
    for table in (root.named_parameters, root.named_buffers):
        for name, tensor in table(remove_duplicate=False):
            owner, _, own = name.rpartition(".")
            contents[owner].append((own, weights.identity(tensor)))
    numbers: dict[Hashable, int] = {}
    numbered, stateful = {}, set(contents)
    for path in reversed(list(kinds)[1:]):
        parent, _, name = path.rpartition(".")
        numbered[path] = numbers.setdefault((kinds[path], *contents[path]), len(numbers))
        contents[parent].append((name, numbered[path]))
        if path in stateful:
            stateful.add(parent)
    first: dict[int, str] = {}
    names = {"": ""}
    for path in list(kinds)[1:]:
        parent, _, name = path.rpartition(".")
        if names.get(parent, parent) != parent:
            names[path] = names.get(joined(names[parent], name), path)
        else:
            names[path] = first.setdefault(numbered[path], path) if path in stateful else path
    return names


class Outline:
    """A model's modules as rows, and the wrappers that observe them.

    Rows are in the order of named_modules(), so a parent comes before its children.
    """

    def __init__(
        self,
        root: torch.nn.Module | None,
        program: torch.export.ExportedProgram | None = None,
        call_root: Callable[..., Any] | None = None,
        marks: Marks = "never",
        method: str = "forward",
    ) -> None:
        """Builds the rows for `root`.

        If `call_root` is given, `call_root(forward, *args)` replaces the root's forward. Otherwise
        the root itself is not observed.
        """
        self.paths: list[str] = []
        self.types: list[str] = []
        self.parents: list[int] = []
        self.rows: dict[str, int] = {}  # includes the other names of a shared module
        # Rows for which an exported graph cannot show whether they ran.
        self.traceless: set[int] = set()
        self.hidden_operators: list[str] = []
        self.follows_script = False
        self._stand_ins: list[tuple[torch.nn.Module, str, Callable[..., Any]]] = []
        self._program, self._call_root = program, call_root
        self._marks, self._method = marks, method
        self._seen: set[int] = set()
        if root is None:
            self._add_row("", "")
        else:
            self._add(root, "")

    def row_of(self, path: str) -> int:
        """Returns the row of a path, or of its nearest ancestor that has one."""
        while path not in self.rows:
            path = path.rpartition(".")[0]
        return self.rows[path]

    def _add_row(self, path: str, kind: str) -> int:
        self.parents.append(self.row_of(path) if path else 0)
        self.rows[path] = len(self.paths)
        self.paths.append(path)
        self.types.append(kind)
        return self.rows[path]

    def _observe(
        self, module: torch.nn.Module, row: int, forward: Callable[..., Any], name: str = "forward"
    ) -> None:
        stand_in: Any = core.observed(row, forward)
        if row == 0:
            root = self._call_root
            stand_in = functools.partial(root, stand_in) if root else functools.partial(forward)
        stand_in.__wrapped__ = getattr(module, name)  # some models read their own signature
        # If the model is copied while it is observed, the copy gets its own unwrapped forward.
        stand_in.__reduce_ex__ = lambda _protocol: (getattr, (module, name))
        self._stand_ins.append((module, name, stand_in))

    def _add(self, module: torch.nn.Module, path: str) -> None:
        self._seen.add(id(module))
        method = "forward" if path else self._method
        if (script := jit_internals.script_with(module, method)) is not None:
            self._add_script(module, script, path, method)
        elif exported.is_exported(module):
            assert isinstance(module, torch.fx.GraphModule)
            self._add_exported(module, path)
        else:
            row = self._add_row(path, module_internals.type_name(module))
            if not isinstance(module, torch.jit.ScriptModule):
                self._observe(module, row, module.forward)
            for name, child in module.named_children():
                if id(child) not in self._seen:
                    self._add(child, joined(path, name))

    def _add_file_rows(
        self, kinds: Mapping[str, str], module: torch.nn.Module, prefix: str
    ) -> dict[str, int]:
        rows: dict[str, int] = {}
        for path, first in _first_names(kinds, module).items():
            whole = joined(prefix, path)
            rows[path] = rows[first] if first != path else self._add_row(whole, kinds[path])
            self.rows[whole] = rows[path]
        return rows

    def _add_script(
        self, module: torch.nn.Module, script: torch.ScriptModule, path: str, method: str
    ) -> None:
        kinds = {name: module_internals.type_name(each) for name, each in module.named_modules()}
        rows = self._add_file_rows(kinds, module, path)
        marks = self._marks == "always"
        if self._marks == "unless_fusing":
            marks = not jit_internals.may_fuse_on_cpu(module, method)
        self.follows_script |= len(rows) > 1 and not marks
        self.hidden_operators += jit_internals.undispatched_operators(module, method)
        self._observe(module, rows[""], _script_forward(script, rows, marks, method), method)
        if not path and not self._call_root:
            return
        # Python code may also call the script's other methods and its children. Each such call is
        # timed as a whole.
        for inner, each in module.named_modules():
            for name in jit_internals.script_methods(each):
                if inner or name != method:
                    self._observe(each, rows[inner], getattr(each, name), name)

    def _add_exported(self, module: torch.fx.GraphModule, path: str) -> None:
        known = exported.module_types(module)
        program = None if path else self._program
        named = [entry.fqn for entry in program.module_call_graph] if program else []
        named += [*known, *(held.path for held in weights.held_by(module))]
        kinds = {"": known.get("", "GraphModule")}
        for words in (name.split(".") for name in named if name):
            for each in (".".join(words[:count]) for count in range(1, len(words) + 1)):
                kinds.setdefault(each, known.get(each, ""))
        rows = self._add_file_rows(kinds, module, path)
        ran = {rows[name] for name in known if name in rows} | {rows[""]}
        self.traceless |= set(rows.values()) - ran
        for owner, forward in exported.marked_forwards(module, rows):
            if owner is module:
                self._observe(module, rows[""], forward)
            else:
                self._stand_ins.append((owner, "forward", forward))

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        own = [(vars(module), name, vars(module).get(name)) for module, name, _ in self._stand_ins]
        try:
            for module, name, stand_in in self._stand_ins:
                vars(module)[name] = stand_in
            yield
        finally:
            for attributes, name, original in own:
                if original is None:
                    attributes.pop(name, None)
                else:
                    attributes[name] = original
