"""Recovers the modules of an exported program from the metadata of its flat graph."""

import copy
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.fx import GraphModule, Node

from torchbench_native._native import core
from torchbench_native.models.torch_private import dispatch_internals

# One call of a module: a key that differs for each call, and the module's path.
Frame = tuple[str, str]


def is_exported(module: torch.nn.Module) -> bool:
    """Whether the module is a graph of operators, as torch.export produces.

    A graph from torch.fx.symbolic_trace is not: it still calls its submodules.
    """
    return isinstance(module, GraphModule) and any(
        dispatch_internals.is_operator(node.target) for node in module.graph.nodes
    )


def _steps(graph: torch.fx.Graph) -> list[Node]:
    calls = (node for node in graph.nodes if node.op == "call_function")
    return [node for node in calls if node.target is not operator.getitem]


def _frames(node: Node) -> list[Frame]:
    stack = node.meta.get("nn_module_stack") or {}
    return [(key, path) for key, (path, _) in stack.items() if path]


def _subgraphs(module: GraphModule, node: Node) -> list[GraphModule]:
    """Returns a node's subgraphs: the bodies of no_grad and autocast regions, and of torch.cond."""
    names = (str(each.target) for each in node.all_input_nodes if each.op == "get_attr")
    found = (operator.attrgetter(name)(module) for name in names)
    return [each for each in found if isinstance(each, GraphModule)]


def module_types(module: GraphModule) -> dict[str, str]:
    """Returns the type name of each module that runs an operator, by path, in execution order."""
    found: dict[str, str] = {}
    for node in _steps(module.graph):
        for path, kind in (node.meta.get("nn_module_stack") or {}).values():
            found.setdefault(path, getattr(kind, "__name__", None) or str(kind).rpartition(".")[2])
        for inner in _subgraphs(module, node):
            found = found | module_types(inner) | found
    return found


def marked_forwards(
    module: GraphModule,
    rows: Mapping[str, int],
    outer: tuple[Frame, ...] = (),
    called: set[str] | None = None,
) -> Iterator[tuple[GraphModule, Callable[..., Any]]]:
    """Yields each graph module with a copy of its forward that marks module boundaries."""
    called = set() if called is None else called
    graph = copy.deepcopy(module.graph)
    order = {node: index for index, node in enumerate(graph.nodes)}
    nodes = list(order)
    inside: list[tuple[Frame, int]] = []
    for node in [*_steps(graph), nodes[-1]]:
        frames = [frame for frame in _frames(node) if frame not in outer and frame[1] in rows]
        with graph.inserting_before(node):
            while [frame for frame, _ in inside] != frames[: len(inside)]:
                made = nodes[inside.pop()[1] : order[node]]
                used = [n for n in made if any(order.get(u, 0) >= order[node] for u in n.users)]
                outputs = tuple(n for n in used if n.op != "get_attr")
                graph.call_function(core.leave_layer, (outputs,))
            for key, path in frames[len(inside) :]:
                graph.call_function(core.enter_layer, (rows[path], key not in called))
                called.add(key)
                inside.append(((key, path), order[node]))
        for inner in _subgraphs(module, node):
            yield from marked_forwards(inner, rows, (*outer, *frames), called)
    code = graph.python_code(root_module="self")
    scope = dict(code.globals)
    exec(code.src, scope)
    yield module, types.MethodType(scope["forward"], module)
