"""Downloads what a named model needs, in a worker, whose environment has the model's library."""

import functools

from torchbench_native import protocol
from torchbench_native.processes.worker import Worker
from torchbench_native.sources.interface import Source
from torchbench_native.spec import ModelSpec


class Downloads:
    """Downloads each model once, so that all its measurements use the same revision."""

    def __init__(self) -> None:
        self._done: dict[tuple[str, str | None, bool], Source] = {}

    def for_spec(self, spec: ModelSpec) -> ModelSpec:
        if not spec.source.needs_download:
            return spec
        python, with_processor = spec.process.python, spec.work.data is not None
        if (key := (repr(spec.source), python, with_processor)) not in self._done:
            download = functools.partial(spec.source.download, with_processor)
            with Worker(python, timeout=None) as worker:
                ask = worker.spawn().asker(spec.name, f"Downloading {spec.source.name}")
                self._done[key] = ask(protocol.CallFunction(download))
        return spec.changed(source=self._done[key])
