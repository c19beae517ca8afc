"""Finds the files that a model's own code reads its weights from, by watching one load."""

import contextlib
import os
import re
import threading

from torchbench_native import protocol, system
from torchbench_native.processes.worker import Worker
from torchbench_native.spec import ModelSpec

_CODE = re.compile(r"\.(pyc?|so(\.\d+)*)$|^/(proc|sys|dev|etc|usr/lib|usr/share/locale)/")
_SMALLEST_BYTES = 4096
_POLL_SECONDS = 0.0005


def _holds_data(path: str) -> bool:
    with contextlib.suppress(OSError):
        is_large = os.path.isfile(path) and os.path.getsize(path) >= _SMALLEST_BYTES
        return is_large and not _CODE.search(path) and ".dist-info/" not in path
    return False


def find(spec: ModelSpec, worker: Worker) -> list[str]:
    """Returns the data files that one load of the model opens.

    Python reports each file that it opens. Native code does not, so open files are also polled.
    """
    child = worker.spawn(fresh=True)
    child.start(spec)
    ask, loaded = child.asker(spec.name, f"Loading {spec.name}"), threading.Event()
    before, seen = system.files_in_use(child.pid), set[str]()

    def poll() -> None:
        while not loaded.wait(_POLL_SECONDS):
            seen.update(system.files_in_use(child.pid))

    ask(protocol.OpenedFiles())
    (poller := threading.Thread(target=poll)).start()
    try:
        ask(protocol.Open(spec))
    finally:
        loaded.set()
        poller.join()
    seen |= system.files_in_use(child.pid) | ask(protocol.OpenedFiles())
    child.end()
    return sorted(filter(_holds_data, set(map(os.path.realpath, seen - before))))
