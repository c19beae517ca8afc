"""Looks inside a DataLoader's worker processes, which report through files in a folder."""

import contextlib
import functools
import os
import pickle
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torchbench_native.host.observers.lines.sampler import LineSampler, Tally
from torchbench_native.models.torch_private import module_internals


class LoaderWorkers:
    """Times each batch that a worker fetches, and samples its lines on request.

    Call `hook` before the workers start.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._wanted = Path(folder), os.path.join(folder, "sample-workers")
        self._fetch_time = os.open(self._folder / "fetch-time", os.O_RDWR | os.O_CREAT, 0o600)
        self.in_a_worker: Callable[[], None] = lambda: None  # called before each fetch

    def hook(self) -> contextlib.ExitStack:
        """Installs the hooks, and returns a context manager that removes them."""
        undo = contextlib.ExitStack()
        undo.callback(os.close, self._fetch_time)
        for kind in module_internals.fetcher_classes():
            undo.callback(setattr, kind, "fetch", kind.fetch)
            kind.fetch = self._hooked(kind.fetch)
        return undo

    def _hooked(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(fetch)
        def hooked(*args: Any) -> Any:
            if torch.utils.data.get_worker_info() is None:
                return fetch(*args)
            self.in_a_worker()
            began = time.monotonic_ns()
            batch = self._sampled(fetch, args) if os.path.exists(self._wanted) else fetch(*args)
            self._note_fetch(time.monotonic_ns() - began)
            return batch

        return hooked

    def _note_fetch(self, ns: int) -> None:
        # A fetch that the script's hold interrupted seems long, so a time rises only slowly.
        ns = min(ns, round(1.1 * self.last_fetch_ns()) or ns)
        os.pwrite(self._fetch_time, ns.to_bytes(8, "little"), 0)

    def last_fetch_ns(self) -> int:
        return int.from_bytes(os.pread(self._fetch_time, 8, 0), "little")

    def _sampled(self, fetch: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        sampler = LineSampler(lambda: "data", stops_at_ours=True)
        with sampler.running():
            batch = fetch(*args)
        with contextlib.suppress(OSError), open(self._folder / f"{os.getpid()}.lines", "ab") as log:
            log.write(pickle.dumps(sampler.take()))
        return batch

    @contextlib.contextmanager
    def sampling(self) -> Iterator[Tally]:
        """Context manager that yields a tally, and fills it with the workers' samples on exit."""
        Path(self._wanted).touch()
        try:
            yield (tally := Tally())
        finally:
            os.unlink(self._wanted)
        for path in self._folder.glob("*.lines"):
            with path.open("rb") as log, contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:  # a worker may be writing the last entry
                    tally.add(pickle.load(log))
            path.unlink()
