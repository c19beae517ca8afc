"""Times the reference workload, which shows how fast the machine is, on the model's threads."""

import threading
from typing import Any

from torchbench_native import system
from torchbench_native._native import core
from torchbench_native.host.instance import Instance
from torchbench_native.protocol import Readings, ReadReference, Request

# A thread is working for the model if it uses this share of the calling thread's CPU time.
_WORKING_SHARE = 0.3


class ReferenceWork(Instance):
    """The reference workload. Open it before a model's samples, and first read it after some."""

    def __init__(self) -> None:
        self._reference, self._cpu_when_opened = core.Reference(), system.cpu_ns_by_thread()
        self._threads: int | None = None

    def _threads_of_the_model(self) -> int:
        """The size of torch's thread pool if the model works on it, and otherwise 1.

        The pool's threads spin for a while after their work. That would slow a model that has
        threads of its own, and inflate the CPU time of a model that uses only one.
        """
        now, before = system.cpu_ns_by_thread(), self._cpu_when_opened
        used = {thread: ns - before.get(thread, 0) for thread, ns in now.items()}
        least = _WORKING_SHARE * used.pop(threading.get_native_id(), 0)
        if not (working := {thread for thread, ns in used.items() if ns > least}):
            return 1
        pool = core.torch_thread_ids()
        return len(pool) if working <= set(pool) else 1

    def answer(self, request: Request[Any]) -> object:
        if not isinstance(request, ReadReference):
            return super().answer(request)
        self._threads = threads = self._threads or self._threads_of_the_model()
        times = [self._reference.read(in_parallel=threads > 1) for _ in range(request.count)]
        return Readings(self._reference.name, threads, times)
