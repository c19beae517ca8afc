"""Reports each return from the function that --step names, at no cost to the rest of the script.

Python's trace hook finds the function at its first call. The function's code is then replaced by
code that calls a copy of it, and the trace hook is removed.
"""

import contextlib
import gc
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from torchbench_native.host.scripts.imports import ImportWatch

_PLACEHOLDER = "the function to call"
_TRAMPOLINE = """
def outer({cells}):
    def inner(*args, **kwargs):
        lambda: [{cells}]
        call = {placeholder!r}
        return call(*args, **kwargs)
    return inner
"""


def _trampoline(cells: int, call: Callable[..., Any]) -> types.CodeType:
    """Returns code that only calls `call`. It needs as many cells as the code that it replaces."""
    names: dict[str, Any] = {}
    variables = ", ".join(f"cell{index}" for index in range(cells))
    text = _TRAMPOLINE.format(cells=variables, placeholder=_PLACEHOLDER)
    exec(compile(text, __file__, "exec"), names)
    code: types.CodeType = names["outer"](*[None] * cells).__code__
    return code.replace(co_consts=tuple(call if e == _PLACEHOLDER else e for e in code.co_consts))


class StepFunction:
    """Waits for the first call of a function, and from then on calls `returned` after each."""

    def __init__(
        self, file: str, name: str, imports: ImportWatch, returned: Callable[[], None]
    ) -> None:
        self._file, self._name, self._returned = os.path.realpath(file), name, returned
        self._own_name, self._is_waiting = name.rpartition(".")[2], True
        imports.around_outermost = self._paused
        sys.settrace(self._trace)

    @contextlib.contextmanager
    def _paused(self, module: str) -> Iterator[None]:
        """Context manager that keeps the trace hook from slowing the import of other modules."""
        if module.rpartition(".")[2] != os.path.basename(self._file).removesuffix(".py"):
            sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(self._trace if self._is_waiting else None)

    def _trace(self, frame: types.FrameType, _event: str, _argument: object) -> None:
        code = frame.f_code
        if code.co_name != self._own_name or os.path.realpath(code.co_filename) != self._file:
            return
        for function in gc.get_referrers(code):
            is_function = isinstance(function, types.FunctionType)
            if is_function and f".{function.__qualname__}".endswith(f".{self._name}"):
                self._wrap(function)
                self._is_waiting = False
                sys.settrace(None)

    def _wrap(self, function: types.FunctionType) -> None:
        parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
        original = types.FunctionType(function.__code__, *parts)
        original.__kwdefaults__ = function.__kwdefaults__

        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            self._returned()
            return result

        function.__code__ = _trampoline(len(function.__closure__ or ()), call)
        vars(function)["__wrapped__"] = original  # Lightning reads the signatures of its hooks
