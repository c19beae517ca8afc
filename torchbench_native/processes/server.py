"""Inside a worker: forks a child for each replicate, and cleans up if the coordinator vanishes.

Forking costs about 40 ms against 1.6 s for `import torch`. It is safe only while this process has
no thread pool and no device, so this process never runs a model.
"""

import contextlib
import functools
import gc
import importlib
import mmap
import os
import pickle
import pkgutil
import shutil
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from torchbench_native import protocol, system
from torchbench_native.host.redirection import output_sent_to
from torchbench_native.host.survey import survey
from torchbench_native.processes.failures import attempt
from torchbench_native.results.workloads import FORWARD
from torchbench_native.spec import CALLS, MANY_MODULES

BUFFER_NAME = "samples"
LONGEST_EXIT_SECONDS = 10


def send(channel: Connection, message: object) -> None:
    """Sends a message. Connection.send would move the caller's tensors into shared memory."""
    channel.send_bytes(pickle.dumps(message, protocol=5))


def _answer(channel: Connection, answer: Callable[[protocol.Message], object]) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            message = channel.recv()
            send(channel, attempt(message.subject, answer, message))
            if isinstance(message.request, protocol.Exit):
                # A thread that the model left running would keep the process alive for ever.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(LONGEST_EXIT_SECONDS)
                sys.exit()


@functools.cache
def opened_files() -> set[str]:
    """Returns the set of files that Python code opens, tracked from the first call onwards."""
    paths: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            paths.add(os.path.abspath(os.fsdecode(arguments[0])))

    sys.addaudithook(note)
    return paths


def host_models(descriptor: int, folder: str, stamps: dict[str, int]) -> NoReturn:
    channel = Connection(descriptor)
    # Processes that the model starts must not inherit this channel, because a crash would then go
    # unnoticed.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=channel.close)
    with open(os.path.join(folder, BUFFER_NAME), "r+b") as file:
        buffer = mmap.mmap(file.fileno(), 0)
    hosts = []

    def start(request: protocol.Start) -> dict[str, int]:
        from torchbench_native._native import loader

        stamps["compiled"] = loader.find() is None
        from torchbench_native.host.host import Host

        hosts.append(Host(buffer, shared=len(request.instances) > 1))
        for name in request.instances:
            pkgutil.resolve_name(name)
        return stamps

    def answer(message: protocol.Message) -> object:
        match request := message.request:
            case protocol.Start():
                return start(request)
            case protocol.Open(log=str(log)):
                with output_sent_to(log):
                    return hosts[0].ask(request, message.handle)
            case protocol.CallFunction():
                return request.function()
            case protocol.Exit():
                return None
            case protocol.OpenedFiles():
                return opened_files()
        return hosts[0].ask(request, message.handle)

    _answer(channel, answer)
    os._exit(0)


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # OpenBLAS's threads survive a fork
        return os.fork()


@contextlib.contextmanager
def _collecting_once() -> Iterator[None]:
    """Context manager that defers garbage collection to the end of a batch of imports.

    Imports create many objects and little garbage, so repeated collections would be wasted.
    """
    known = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        if len(sys.modules) > known + MANY_MODULES:
            gc.collect()  # otherwise every child would have to


class _Server:
    """The worker itself. It imports and forks, and its children run the models."""

    def __init__(self, control: Connection, folder: str) -> None:
        self._control, self._folder = control, folder
        self._own_files: set[str] = {BUFFER_NAME}
        # Processes that a model starts and leaves behind become our children, so that _tidy can see
        # them.
        system.adopt_orphans()

    def answer(self, message: protocol.Message) -> object:
        match request := message.request:
            case protocol.Survey():
                return survey(request.build)
            case protocol.Preload():
                return self._preload(request)
            case protocol.Spawn():
                return self._spawn(request.fresh)
            case protocol.Reap():
                return os.waitstatus_to_exitcode(os.waitpid(request.child, 0)[1])
            case protocol.Tidy():
                return self._tidy()
        return None

    def _preload(self, request: protocol.Preload) -> bool:
        specs = request.specs
        with _collecting_once():
            from torchbench_native._native import core  # noqa: F401
            from torchbench_native.host import host, opening, own_code  # noqa: F401

            pkgutil.resolve_name(CALLS)
            pkgutil.resolve_name(FORWARD.implementation)
            for spec in specs:
                pkgutil.resolve_name(spec.workload.implementation)
                pkgutil.resolve_name(spec.instance)
                # With a checkout, each child imports its own revision's code.
                if spec.checkout is None:
                    opening.import_dependencies(spec)
            for name in request.modules:
                # Output is hidden because a child has already shown this module's warnings. If the
                # import fails here, each child does it itself.
                with contextlib.suppress(Exception), output_sent_to():
                    importlib.import_module(name)
        self._own_files = set(os.listdir(self._folder))
        if any(own_code.has_imported_from(e.checkout.working_tree) for e in specs if e.checkout):
            return False  # a library imported the project, and every child would inherit that copy
        if not specs or not system.threads():
            return not specs
        from torchbench_native.models.torch_private import device_internals

        if (child := _fork()) == 0:
            try:
                os._exit(device_internals.is_in_a_bad_fork())
            finally:
                os._exit(1)
        can_use_gpu = os.waitpid(child, 0)[1] == 0
        # Fork-safe libraries stop their threads for a fork. Any thread that remains makes forking
        # unsafe.
        return can_use_gpu and len(system.threads()) == 1

    def _spawn(self, fresh: bool) -> int:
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
            system.shuffle_heap()
            host_models(descriptor, self._folder, {})
        finally:
            os._exit(1)

    def _tidy(self) -> bool:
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


def serve(descriptor: int, folder: str) -> NoReturn:
    control = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    _answer(control, _Server(control, folder).answer)
    # This point is reached only if the coordinator was killed before it could end this worker.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
