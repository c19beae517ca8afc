"""Makes a timed test run alone under xdist."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import pytest

from torchbench_native import system


class Exclusion:
    """Plugin in which ordinary tests share a lock, and a timed test holds it exclusively."""

    def __init__(self, folder: str, timed: Sequence[pytest.Item]) -> None:
        self._folder, self._timed = Path(folder), set(timed)
        self._folder.mkdir(parents=True, exist_ok=True)  # a worker may be on another machine

    @contextlib.contextmanager
    def _holding(self, name: str, shared: bool = False) -> Iterator[None]:
        with (self._folder / name).open("ab") as file:
            system.lock(file, shared, wait=True)
            try:
                yield
            finally:
                system.unlock(file)  # closing is not enough if the test left a forked process

    # This hook runs first, so that a timeout plugin does not count the wait.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, None]:
        with contextlib.ExitStack() as running:
            # Without a queue, ordinary tests that overlap could keep a timed one waiting for ever.
            with self._holding("queue"):
                running.enter_context(self._holding("running", shared=item not in self._timed))
            yield
