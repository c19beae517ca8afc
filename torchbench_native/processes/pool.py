"""Keeps workers between measurements, so that a suite imports torch once, not once per case."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from torchbench_native.processes.worker import Worker
from torchbench_native.protocol import Opened
from torchbench_native.spec import MANY_MODULES, ModelSpec


class ForkServer:
    """A worker that imports what its models need before it forks, as long as that is safe."""

    def __init__(self, start: Callable[[], Worker]) -> None:
        self._start, self.worker = start, start()
        self.specs: Sequence[ModelSpec] = ()  # the models that it currently serves
        self.has_imported = False
        self._wanted: list[str] = []  # extra modules for the next preload to import
        self._stays_bare = False

    def ready(self) -> Worker:
        if (self._wanted or not self.has_imported) and not self._stays_bare:
            modules, self._wanted = self._wanted, []
            if not self.worker.preload(self.specs, modules):
                # Forking is unsafe after these imports, so each child must do them itself.
                self.worker.close()
                replacement = self._start()
                replacement.timeout = self.worker.timeout
                self.worker, self._stays_bare = replacement, True
        self.has_imported = True
        return self.worker

    def learn(self, opened: Opened) -> None:
        """Notes the modules that a factory imported, so that later children get them preloaded."""
        if len(opened.imported) >= MANY_MODULES:
            self._wanted += opened.imported

    @property
    def has_more_to_import(self) -> bool:
        return bool(self._wanted) and not self._stays_bare


class WorkerPool(contextlib.ExitStack):
    """A pool of idle workers.

    Imports change global state, so models with different imports get separate workers unless
    `shares_imports` is set.
    """

    def __init__(
        self,
        most_idle: int = 3,
        variables: Mapping[str, str] | None = None,
        shares_imports: bool = False,
    ) -> None:
        super().__init__()
        self._most_idle, self._variables = most_idle, variables
        self._shares_imports = shares_imports
        self._idle: list[tuple[Hashable, ForkServer]] = []
        self._ahead: dict[Hashable, Worker] = {}
        self.callback(self._keep, 0)

    def bare(self, spec: ModelSpec, timeout: float | None) -> Worker:
        """Returns a worker that has imported no model. The caller must close it."""
        python, folder = spec.process.python, spec.process.folder
        ahead = self._ahead.pop((python, folder), None)
        worker = ahead or Worker(python, timeout, folder, self._variables)
        worker.timeout = timeout
        return worker

    def start_torch_ahead(self, spec: ModelSpec) -> None:
        if not spec.source.runs_itself:
            self.start_ahead(spec).start_torch()

    def start_ahead(self, spec: ModelSpec) -> Worker:
        """Starts the next worker early, while the command is still importing its own code."""
        worker = self._ahead[spec.process.python, spec.process.folder] = self.bare(spec, None)
        return self.enter_context(worker)  # closed with the pool if it is never used

    def _keep(self, count: int) -> None:
        while len(self._idle) > count:
            self._idle.pop(0)[1].worker.close()

    def _take(self, key: Hashable) -> ForkServer | None:
        for index, (its_key, server) in enumerate(self._idle):
            if its_key == key and server.worker.is_alive():
                return self._idle.pop(index)[1]
        return None

    @contextlib.contextmanager
    def fork_server(
        self, specs: Sequence[ModelSpec], timeout: float | None
    ) -> Iterator[ForkServer]:
        """Context manager that yields a fork server, which may still be importing torch."""

        def start() -> Worker:
            worker = self.bare(specs[0], timeout)
            worker.start_torch()
            return worker

        imports = frozenset(() if self._shares_imports else (spec.dependencies for spec in specs))
        key = specs[0].process.python, specs[0].process.folder, imports
        server = self._take(key) or ForkServer(start)
        server.specs, server.worker.timeout = specs, timeout
        server.has_imported &= not self._shares_imports
        try:
            yield server
        finally:
            if self._most_idle and server.has_imported and server.worker.tidy():
                self._idle.append((key, server))
                self._keep(self._most_idle)
            else:
                server.worker.close()
