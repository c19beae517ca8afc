"""Times a script's imports, and runs our code around the import of particular modules."""

import contextlib
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

Around = Callable[[], contextlib.AbstractContextManager[Any]]


class ImportWatch:
    """Wraps importlib's loader of modules, which Python calls only for a module's first import."""

    def __init__(self) -> None:
        self.nanoseconds = 0  # in the main thread's outermost imports
        # Entered for each outermost import, with the module's name.
        self.around_outermost: Callable[[str], contextlib.AbstractContextManager[Any]] | None = None
        self._around: dict[str, list[Around]] = {}
        self._is_importing = False
        bootstrap = vars(importlib)["_bootstrap"]
        self._find_and_load, bootstrap._find_and_load = bootstrap._find_and_load, self._load

    def around(self, name: str, context: Around) -> None:
        self._around.setdefault(name, []).append(context)

    def after(self, name: str, action: Callable[[], object]) -> None:
        @contextlib.contextmanager
        def context() -> Iterator[None]:
            yield
            action()

        if name in sys.modules:
            action()
        else:
            self.around(name, context)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        self._is_importing, began = True, time.monotonic_ns()
        try:
            yield
        finally:
            self._is_importing = False
            self.nanoseconds += time.monotonic_ns() - began

    def _load(self, name: str, importer: object) -> Any:
        is_outermost = not self._is_importing and threading.current_thread() is _MAIN_THREAD
        if name in sys.modules or not (is_outermost or name in self._around):
            return self._find_and_load(name, importer)
        with contextlib.ExitStack() as stack:
            if is_outermost:
                stack.enter_context(self._timed())
                if self.around_outermost:
                    stack.enter_context(self.around_outermost(name))
            for context in self._around.get(name, ()):
                stack.enter_context(context())
            return self._find_and_load(name, importer)


_MAIN_THREAD = threading.main_thread()
