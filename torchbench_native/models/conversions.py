"""Turns a model into another runtime's file."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torchbench_native.models import outputs, torch_private, trees
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.runnable import Runnable


def flattened(arguments: Arguments) -> Arguments:
    found: list[torch.Tensor] = []
    trees.map_tensors(found.append, arguments)  # type: ignore[arg-type]
    return Arguments(tuple(found), {})


def is_flat(model: Runnable, arguments: Arguments, output: Any) -> bool:
    """Whether it takes and returns plain tensors, which is all that every runtime can do."""
    results = output if type(output) in (tuple, list) else [output]
    takes = [id(each) for each in arguments.args] == [id(t) for t in flattened(arguments).args]
    plain = takes and not arguments.kwargs and all(isinstance(r, torch.Tensor) for r in results)
    return plain and isinstance(model.function, torch.nn.Module)


class _Flat(torch.nn.Module):
    """Arguments that are no tensors are fixed at the example's, and such outputs are dropped."""

    def __init__(self, model: Runnable, example: Arguments) -> None:
        super().__init__()
        self.model, self.training = model.module, False
        self._call = functools.partial(self._unflatten, model.function, example)

    @staticmethod
    def _unflatten(function: Any, example: Arguments, tensors: tuple[torch.Tensor, ...]) -> Any:
        given = iter(tensors)
        call = trees.map_tensors(lambda _: next(given), example)
        return function(*call.args, **call.kwargs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(outputs.tensors_in(self._call(tensors)))


def _export(model: Any, example: Arguments, path: str) -> None:
    if isinstance(model, torch.jit.ScriptModule):
        for weight in model.parameters():  # they become constants, which ExecuTorch must copy
            weight.requires_grad_(False)
        program = torch_private.export_script(model, example.args, example.kwargs)
    else:
        program = torch.export.export(model, example.args, example.kwargs, strict=False)
    torch.export.save(program, path)


def _executorch(program: torch.export.ExportedProgram, path: str) -> None:
    """With XNNPACK, as it is deployed. Its portable kernels are many times slower."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    Path(path).write_bytes(lowered.to_executorch().buffer)


_FROM_MODULES: dict[str, Callable[[Any, Arguments, str], object]] = {
    "traced": lambda model, example, path: torch_private.traced(model, example.args).save(path),
    "frozen": lambda model, _, path: torch_private.frozen(model).save(path),
    "lite": lambda model, _, path: torch_private.save_lite(model, path),
    "flatbuffer": lambda model, _, path: torch_private.save_flatbuffer(model, path),
    "export": _export,
}


def convert(
    form: str, model: Runnable, example: Arguments, path: str, flatten: bool, any_threads: bool
) -> None:
    """AOTInductor fixes the thread count in its code, unless `any_threads` is set."""
    module: Any = model.module
    if flatten:
        module, example = _Flat(model, example), flattened(example)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # what they warn of, the check of the outputs finds
        if form in _FROM_MODULES:
            _FROM_MODULES[form](module, example, path)
            return
        assert model.program is not None
        # Its weights may have been cast since, and it may carry other example inputs, or none.
        program = torch.export.export(module, example.args, example.kwargs, strict=False)
        if form == "executorch":
            _executorch(program, path)
        else:
            settings = {"freezing": form == "aoti-frozen", "cpp.dynamic_threads": any_threads}
            torch_private.compile_package(program, path, settings)
