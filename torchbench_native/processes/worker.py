"""The coordinator's handle on worker processes. A crash or a hang in one becomes a ModelError."""

from __future__ import annotations

import contextlib
import getpass
import math
import mmap
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from torchbench_native import protocol, system
from torchbench_native._native import loader, sample_buffer, toolchain
from torchbench_native.errors import BenchmarkError, BuildError, ModelError, UsageError
from torchbench_native.processes.failures import Outcome, death
from torchbench_native.processes.sampler import Sampler
from torchbench_native.processes.server import BUFFER_NAME, send
from torchbench_native.protocol import Ask, Message, Reply, Request
from torchbench_native.spec import ModelSpec

_GLANCE_SECONDS = 0.2
# torchrun's variables, which a worker must not inherit because it is not a rank. A model that read
# them would pick a GPU that it cannot see, or join a process group.
_OF_TORCHRUN = re.compile(
    r"((LOCAL|GROUP|ROLE)_)?(RANK|WORLD_SIZE)|ROLE_NAME|MASTER_(ADDR|PORT)|TORCHELASTIC_.*"
)


def _reply(
    channel: Connection, subject: str, timeout: float | None, meanwhile: Callable[[], None] | None
) -> Outcome:
    deadline = time.monotonic() + (timeout or math.inf)
    while not channel.poll(_GLANCE_SECONDS if meanwhile else timeout):
        if meanwhile is None or time.monotonic() > deadline:
            cause = f"{subject} did not respond within {timeout:g} s, and was stopped."
            raise ModelError(cause, "If it is only slow, raise --timeout.")
        meanwhile()
    outcome: Outcome = channel.recv()
    return outcome


def _channel() -> tuple[Connection, socket.socket]:
    ours, theirs = socket.socketpair()
    ours.setblocking(True)  # whatever socket.setdefaulttimeout says
    theirs.setblocking(True)
    return Connection(ours.detach()), theirs


def interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(
            f"{python} is not a Python interpreter.",
            "Name an interpreter, or the folder of its environment.",
        )
    return os.path.abspath(found)


def _environment(folder: str) -> dict[str, str]:
    defaults = {toolchain.NINJA_FOLDER_VARIABLE: toolchain.ninja_folder() or ""}
    # Without this, torch.profiler logs every start and stop, and an error on machines without a
    # GPU.
    defaults["KINETO_LOG_LEVEL"] = "6"
    # torch.compile's cache would otherwise be under TMPDIR, and be deleted with our folder.
    with contextlib.suppress(KeyError, OSError):
        cache = os.path.join(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
        defaults["TORCHINDUCTOR_CACHE_DIR"] = cache
    ours = {"TMPDIR": folder, **loader.cache_variables()}
    inherited = {
        name: text for name, text in os.environ.items() if not _OF_TORCHRUN.fullmatch(name)
    }
    return {**defaults, **inherited, **ours}


class Worker(contextlib.ExitStack):
    """A worker's process group and temporary folder, both of which close() removes."""

    def __init__(
        self,
        python: str | None,
        timeout: float | None,
        working_folder: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        system.require_linux()
        self._python, self.timeout = interpreter(python), timeout
        self._children: dict[int, Connection] = {}
        self._owed_reply = False
        self.models_opened: set[str] = set()  # by name
        with contextlib.ExitStack() as undo:
            folder = tempfile.TemporaryDirectory(prefix="torchbench-", ignore_cleanup_errors=True)
            self.folder = undo.enter_context(folder)
            with open(os.path.join(self.folder, BUFFER_NAME), "w+b") as file:
                file.write(bytes(sample_buffer.BUFFER_BYTES))
                file.flush()
                self.buffer = undo.enter_context(mmap.mmap(file.fileno(), 0))
            self._control, theirs = _channel()
            undo.enter_context(self._control)
            script = Path(__file__).with_name("worker_main.py")
            with theirs:
                self._server = subprocess.Popen(
                    [self._python, "-u", script, "serve", str(theirs.fileno()), self.folder],
                    pass_fds=[theirs.fileno()],
                    cwd=working_folder,
                    env={**_environment(self.folder), **(variables or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # the model's prints must not end up in JSON on stdout
                    start_new_session=True,  # only the coordinator handles Ctrl-C
                )
            undo.callback(self._end_processes)
            self.push(undo.pop_all())

    def _end_processes(self) -> None:
        if self._server.returncode is None and not self._owed_reply:
            with contextlib.suppress(ModelError):
                for child in list(self._children):
                    self.end(child)  # so that no zombie is left to init
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        for channel in self._children.values():
            channel.close()

    def tidy(self) -> bool:
        """Ends the worker's children and deletes their files. Returns whether it is reusable."""
        if self._owed_reply:
            return False
        try:
            for child in list(self._children):
                self.end(child)
            self.models_opened.clear()
            return self.ask(protocol.Tidy())
        except ModelError:
            return False

    def is_alive(self) -> bool:
        return self._server.poll() is None

    def _send(self, request: Request[Any], subject: str = "The worker") -> None:
        self._owed_reply, self._subject = True, subject
        # A dead worker is reported when the reply is read.
        with contextlib.suppress(ConnectionError):
            send(self._control, Message(request, subject))

    def _receive(self, timeout: float | None = None) -> Any:
        try:
            outcome = _reply(self._control, self._subject, timeout, meanwhile=None)
        except (EOFError, ConnectionError):
            raise death(self._subject, self._server.wait()) from None
        self._owed_reply = False
        return outcome.unwrap()

    def ask(
        self, request: Request[Reply], subject: str = "The worker", timeout: float | None = None
    ) -> Reply:
        self._send(request, subject)
        reply: Reply = self._receive(timeout)
        return reply

    def start_torch(self) -> None:
        """Starts importing torch in the worker, without waiting for that to finish."""
        if not self._owed_reply:  # otherwise the import has already started
            self._send(protocol.Preload())

    def preload(self, specs: Sequence[ModelSpec], modules: Sequence[str]) -> bool:
        """Imports what the models need, after start_torch. Returns whether forking is safe."""
        try:
            if self._owed_reply:
                self._receive()
        except ModelError as error:
            cause = f"{self._python} could not start torch: {error.cause}"
            advice = "It must be Python 3.10 or newer, with a working torch."
            raise BuildError(cause, advice) from error
        subject = f"Importing what {specs[0].name} needs"
        return self.ask(protocol.Preload(specs, modules), subject, self.timeout)

    def spawn(self, fresh: bool = False) -> Child:
        """Starts a child. With `fresh`, it is a new interpreter that inherits no imports."""
        if self._owed_reply:
            self._receive()
        channel, theirs = _channel()
        with theirs, contextlib.suppress(ConnectionError):
            self._send(protocol.Spawn(fresh))
            send_handle(self._control, theirs.fileno(), self._server.pid)
        pid = self._receive()
        self._children[pid] = channel
        return Child(self, pid, channel)

    def wait(self, child: int) -> int:
        """Waits for a child that ends by itself, and returns its exit status."""
        status = self.ask(protocol.Reap(child))
        self._children.pop(child).close()
        return status

    def end(self, child: int) -> int:
        """Kills a child, and returns its exit status, which is its own if it had already died."""
        with self._children.pop(child), contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        return self.ask(protocol.Reap(child))


class Child:
    """One replicate's process."""

    def __init__(self, worker: Worker, pid: int, channel: Connection) -> None:
        self._worker, self.pid, self._channel = worker, pid, channel
        self.sleeps_between_calls = False
        self.meanwhile: Callable[[], None] | None = None  # called while a reply is awaited

    def _send(self, message: Message) -> None:
        if self.sleeps_between_calls:
            os.kill(self.pid, signal.SIGCONT)
        # A dead child is reported when the reply is read.
        with contextlib.suppress(ConnectionError):
            send(self._channel, message)

    def _receive(self, subject: str, timeout: float | None) -> Any:
        try:
            value = _reply(self._channel, subject, timeout, self.meanwhile).unwrap()
        except (EOFError, ConnectionError):
            raise death(subject, self._worker.end(self.pid)) from None
        if self.sleeps_between_calls:
            os.kill(self.pid, signal.SIGSTOP)  # OpenMP's threads would keep spinning
        return value

    def _exchange(self, message: Message, timeout: float | None) -> Any:
        self._send(message)
        return self._receive(message.subject, timeout)

    @staticmethod
    def ask_at_once(children: Sequence[Child], message: Message, seconds: float) -> list[Any]:
        """Sends a request to all the children. Its expected `seconds` extend the timeout."""
        for child in children:
            child._send(message)
        timeout = children[0]._worker.timeout
        return [
            each._receive(message.subject, timeout and timeout + math.ceil(seconds))
            for each in children
        ]

    def start(self, *specs: ModelSpec) -> dict[str, int]:
        """Prepares the child for these models. Returns a fresh process's time stamps."""
        request = protocol.Start([spec.instance for spec in specs])
        # There is no timeout, because this may compile the extension, which is not the model's
        # fault.
        stamps: dict[str, int] = self._exchange(Message(request, "Importing torch"), None)
        return stamps

    def asker(self, name: str, subject: str | None = None) -> Ask:
        """Returns a function for requests about a model. Errors name `subject`, or the model."""

        def ask(request: Request[Reply], handle: int | None = None) -> Reply:
            message = Message(request, subject or name, handle)
            try:
                reply: Reply = self._exchange(message, self._worker.timeout)
            except BenchmarkError as error:
                error.model_name = name
                raise
            return reply

        return ask

    def load(self, spec: ModelSpec, subject: str | None = None) -> protocol.Opened:
        """Opens a model. Its output is shown the first time, and later only on a failure."""
        worker, log = self._worker, Path(self._worker.folder, "opening.log")
        is_a_repeat = spec.name in worker.models_opened
        worker.models_opened.add(spec.name)
        try:
            return self.asker(spec.name, subject)(
                protocol.Open(spec, str(log) if is_a_repeat else None)
            )
        except BenchmarkError:
            if is_a_repeat and log.exists():
                sys.stderr.write(log.read_text(errors="replace"))
            raise

    def open(self, spec: ModelSpec, subject: str | None = None) -> Sampler:
        opened = self.load(spec, subject)
        return Sampler(self.asker(spec.name, subject), self._worker.buffer, opened)

    def exit(self) -> bool:
        """Lets a fresh child exit normally, and returns whether it did so in time."""
        self._exchange(Message(protocol.Exit(), "The worker"), self._worker.timeout)
        return self._worker.wait(self.pid) != -signal.SIGALRM

    def end(self) -> None:
        if not self._channel.closed:  # otherwise it has already been ended
            self._worker.end(self.pid)
