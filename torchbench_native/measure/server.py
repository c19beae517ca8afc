"""Inside a worker: forks a child for each replicate, and cleans up if the coordinator vanishes.

Forking costs about 40 ms against 1.6 s for `import torch`. It is safe only while this process has
no thread pool and no device, so this process never runs a model.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import mmap
import os
import pickle
import shutil
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from torchbench_native.measure.failures import attempt
from torchbench_native.measure.survey import survey
from torchbench_native.models.spec import MANY_MODULES, ModelSpec

TAPE_NAME = "tape"
_PR_SET_CHILD_SUBREAPER = 36


def send(channel: Connection, message: object) -> None:
    """Not Connection.send, whose pickler would move the caller's tensors into shared memory."""
    channel.send_bytes(pickle.dumps(message, protocol=5))


def _answer(channel: Connection, find: Callable[[str], Callable[..., Any]]) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, args = channel.recv()
            send(channel, attempt(lambda: find(method)(*args)))  # noqa: B023


def host_models(descriptor: int, folder: str, stamps: dict[str, int]) -> NoReturn:
    channel = Connection(descriptor)
    # A process that the model starts must not hold this open, or a crash would go unseen.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=channel.close)
    with open(os.path.join(folder, TAPE_NAME), "r+b") as file:
        tape = mmap.mmap(file.fileno(), 0)
    hosts = []

    def start(shared: bool) -> dict[str, int]:
        from torchbench_native._native import loader

        stamps["compiled"] = loader.find() is None
        from torchbench_native.measure.host import Host

        hosts.append(Host(tape, shared))
        return stamps

    _answer(channel, lambda method: start if method == "start" else getattr(hosts[0], method))
    os._exit(0)


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # OpenBLAS's threads survive a fork
        return os.fork()


@contextlib.contextmanager
def _collecting_once() -> Iterator[None]:
    """Imports make many objects and little garbage. The collector would scan them over and over."""
    known = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        if len(sys.modules) > known + MANY_MODULES:
            gc.collect()  # or each child would


class _Server:
    def __init__(self, control: Connection, folder: str) -> None:
        self._control, self._folder = control, folder
        self._own_files: set[str] = {TAPE_NAME}
        # What a model starts and leaves behind then becomes our child, where tidy() can see it.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def ready(self) -> None:
        """Its reply shows that the interpreter has started."""

    def survey(self, build: bool) -> dict[str, str]:
        return survey(build)

    def preload(self, specs: list[ModelSpec], modules: Sequence[str] = ()) -> bool:
        """Imports once what every child needs. Returns whether forking is still safe."""
        with _collecting_once():
            from torchbench_native._native import core  # noqa: F401
            from torchbench_native.measure import host
            from torchbench_native.models import loaders

            for spec in specs:
                host.subject_for(spec)
                loaders.import_dependencies(spec)
            for name in modules:
                with contextlib.suppress(Exception):  # a child will import it in its own way
                    importlib.import_module(name)
        self._own_files = set(os.listdir(self._folder))
        if not specs or not os.path.isdir("/proc/self/task"):
            return not specs
        # Libraries that can survive a fork stop their threads for it. Any that remain cannot.
        if (child := _fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        return len(os.listdir("/proc/self/task")) == 1

    def spawn(self, fresh: bool) -> int:
        descriptor = recv_handle(self._control)
        if child := _fork():
            os.close(descriptor)
            return child
        try:
            self._control.close()
            if fresh:
                os.set_inheritable(descriptor, True)
                script = os.path.join(os.path.dirname(__file__), "worker_main.py")
                arguments = ["-u", script, "fresh", str(descriptor), self._folder]
                os.execv(sys.executable, [sys.executable, *arguments])
            host_models(descriptor, self._folder, {})
        finally:
            os._exit(1)

    def tidy(self) -> bool:
        """Returns whether nothing that a model started is still running."""
        for name in set(os.listdir(self._folder)) - self._own_files:
            shutil.rmtree(path := os.path.join(self._folder, name), ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return True
        return False

    def reap(self, child: int) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def serve(descriptor: int, folder: str) -> NoReturn:
    control = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    server = _Server(control, folder)
    _answer(control, lambda method: getattr(server, method))
    # The coordinator was killed before it could end us.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
