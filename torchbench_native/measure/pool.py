"""Keeps workers between measurements, so that a suite imports torch once and not once a case."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from torchbench_native.measure.sampler import Opened
from torchbench_native.measure.workers import Worker
from torchbench_native.models.spec import MANY_MODULES, ModelSpec


class Loan:
    """A worker for some models. It may still be importing torch."""

    def __init__(
        self, specs: Sequence[ModelSpec], start: Callable[[], Worker], idle: Worker | None
    ) -> None:
        self._specs, self._start = specs, start
        self.worker, self.has_imported = idle or start(), False

    def ready(self) -> Worker:
        due = (self.worker.wanted or not self.has_imported) and not self.worker.stays_bare
        if due and not self.worker.preload(list(self._specs)):
            # Their imports started threads, so each child must import them for itself.
            self.worker.close()
            self.worker = self._start()
            self.worker.stays_bare = True
        self.has_imported = True
        return self.worker

    def learn(self, opened: Opened) -> None:
        """A factory may import for many seconds, as transformers does. Later children need not."""
        if len(opened.imported) >= MANY_MODULES:
            self.worker.wanted += opened.imported


class WorkerPool(contextlib.ExitStack):
    """Models with different imports share no worker unless told to: imports change global state."""

    def __init__(
        self,
        most_idle: int = 3,
        variables: Mapping[str, str] | None = None,
        shares_imports: bool = False,
    ) -> None:
        super().__init__()
        self._most_idle, self._variables, self._shares_imports = (
            most_idle,
            variables,
            shares_imports,
        )
        self._idle: list[tuple[Hashable, Worker]] = []
        self._ahead: dict[Hashable, Worker] = {}
        self.callback(self._close_all)

    def bare(self, spec: ModelSpec, timeout: float | None) -> Worker:
        """A worker that has imported no model. The caller closes it."""
        worker = self._ahead.pop((spec.python, spec.folder), None)
        worker = worker or Worker(spec.python, timeout, spec.folder, self._variables)
        worker.timeout = timeout
        return worker

    def start_ahead(self, spec: ModelSpec) -> Worker:
        """The next worker then starts while the command is still importing its own code."""
        worker = self._ahead[spec.python, spec.folder] = self.bare(spec, None)
        return worker

    def _close_all(self) -> None:
        self._keep(0)
        while self._ahead:
            self._ahead.popitem()[1].close()

    def _keep(self, count: int) -> None:
        while len(self._idle) > count:
            self._idle.pop(0)[1].close()

    def _take(self, key: Hashable) -> Worker | None:
        for index, (its_key, worker) in enumerate(self._idle):
            if its_key == key and worker.is_alive():
                return self._idle.pop(index)[1]
        return None

    @contextlib.contextmanager
    def lend(self, specs: Sequence[ModelSpec], timeout: float | None) -> Iterator[Loan]:
        def start() -> Worker:
            worker = self.bare(specs[0], timeout)
            worker.start_torch()
            return worker

        imports = frozenset(() if self._shares_imports else (spec.dependencies for spec in specs))
        idle = self._take(key := (specs[0].python, specs[0].folder, imports))
        loan = Loan(specs, start, idle)
        loan.worker.timeout = timeout
        loan.has_imported = idle is not None and not self._shares_imports
        try:
            yield loan
        finally:
            if self._most_idle and loan.has_imported and loan.worker.tidy():
                self._idle.append((key, loan.worker))
                self._keep(self._most_idle)
            else:
                loan.worker.close()
