"""The coordinator's handle on one launch of a command."""

import contextlib
import math
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

from torchbench_native import protocol, system
from torchbench_native.errors import ModelError, UsageError
from torchbench_native.host.scripts import messages
from torchbench_native.host.scripts.overlay import OVERLAID_LOG, PathLog
from torchbench_native.processes import failures
from torchbench_native.processes.scripts import environment
from torchbench_native.processes.scripts.supervisor import Exited, Job
from torchbench_native.processes.server import send
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable

_GLANCE_SECONDS = 0.2
_LOG_LINES, _LOG_BYTES = 20, 1 << 14
_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_SUPERVISOR = Path(__file__).parents[1] / "worker_main.py"


class ScriptProcess(contextlib.ExitStack):
    """A running command, all of whose processes and private files `close` removes."""

    def __init__(
        self, spec: ModelSpec, launch: messages.Launch, log: Path, timeout: float | None
    ) -> None:
        super().__init__()
        self._name, self._log, self._timeout = spec.name, log, timeout
        self.exited: Exited | None = None
        self.meanwhile: Callable[[], None] | None = None
        self._groups: set[int] = set()
        self._suspects: set[int] = set()
        with contextlib.ExitStack() as undo:
            folder = tempfile.TemporaryDirectory(
                dir=launch.shared_folder, ignore_cleanup_errors=True
            )
            self._folder = Path(undo.enter_context(folder))
            (self._folder / messages.PROCESSES).mkdir()
            (self._folder / messages.LAUNCH_FILE).write_bytes(pickle.dumps(launch))
            self._requests = undo.enter_context(self._pipe(messages.REQUESTS))
            self._replies = undo.enter_context(self._pipe(messages.REPLIES))
            words, variables = environment.words_and_variables(spec, self._folder)
            self._control, theirs = Pipe()
            undo.enter_context(self._control)
            with theirs:
                arguments = ["supervise", str(theirs.fileno()), launch.shared_folder]
                self._supervisor = subprocess.Popen(
                    [sys.executable, "-S", _SUPERVISOR, *arguments],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,  # only the coordinator handles Ctrl-C
                )
            undo.callback(self.kill)
            self._control.send(Job(words, variables, environment.working_folder(spec), str(log)))
            self.launched_ns = time.monotonic_ns()
            self.push(undo.pop_all())

    def _pipe(self, name: str) -> Connection:
        os.mkfifo(self._folder / name)
        return Connection(os.open(self._folder / name, os.O_RDWR))

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._control.send(None)
        self._supervisor.wait()

    def _signal(self, number: signal.Signals) -> None:
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, number)

    def pause(self) -> None:
        """Stops the loader's workers, the other ranks and OpenMP's spinning threads too."""
        self._signal(signal.SIGSTOP)

    def _failure(self, cause: str, advice: str) -> ModelError:
        with self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
            lines = _COLOURS.sub("", log.read().decode(errors="replace")).split("\n")
        # A progress bar rewrites its line.
        shown = [*filter(str.strip, (each.rstrip().rpartition("\r")[2] for each in lines))]
        advice += f" Its output, which is in {storable(self._log)}, ends with:" if shown else ""
        error = ModelError(cause, advice.strip(), shown[-_LOG_LINES:])
        error.model_name = self._name
        return error

    def _refuse_unprotected_processes(self) -> None:
        """Stops a Python that loads torch without the agent, before it gets to write anything."""
        known = {int(each) for each in os.listdir(self._folder / messages.PROCESSES)}
        unknown = system.descendants(self._supervisor.pid) - known
        suspects = {each for each in unknown if system.has_library(each, "libtorch_cpu.so")}
        # A fork has inherited the agent, though on a busy machine it may be slow to register.
        parents = {*map(system.launched_as, known)} if suspects else set()
        suspects = {each for each in suspects if system.launched_as(each) not in parents}
        if suspects & self._suspects:  # it may have been caught between fork and exec
            cause = f"`{self._name}` started torch in a process that cannot be measured or kept "
            advice = "It must be Python 3.10 or newer, without -I, -E or -S. A wrapper must keep "
            advice += "PYTHONPATH, as in `export PYTHONPATH=.:$PYTHONPATH`."
            raise UsageError(cause + "from overwriting files, so it was stopped.", advice)
        self._suspects = suspects

    def _receive(
        self, doing: str, advice: str, timeout: float | None, watches: bool = False
    ) -> Any:
        """Returns the next message, or None if the command has exited with status 0."""
        deadline = time.monotonic() + (timeout or math.inf)
        while self.exited is None:
            ready = wait([self._replies, self._control], _GLANCE_SECONDS)
            if self._replies in ready:
                return self._replies.recv()
            if ready:
                self.exited = self._control.recv()
            elif time.monotonic() > deadline:
                raise self._failure(f"`{self._name}` {doing} within {timeout:g} s.", advice)
            elif watches:
                self._refuse_unprotected_processes()
            if self.meanwhile:
                self.meanwhile()
        if (status := self.exited.status) < 0:
            death = failures.death(f"`{self._name}`", status)
            error = self._failure(death.cause, death.advice if status == -signal.SIGKILL else "")
            error.signal = death.signal
            raise error
        if status:
            raise self._failure(f"`{self._name}` exited with status {status}.", "")
        return None

    def wait_for_a_loop(self) -> messages.LoopFound | None:
        """Waits until the script is held between two steps, or has ended."""
        advice = "Name its step with --step FILE.py:FUNCTION, or raise --timeout."
        found: messages.LoopFound | None = self._receive(
            "neither started a loop nor ended", advice, self._timeout, True
        )
        if found is not None:
            if self._receive("", "", None):
                print(
                    "Compiling the native timer for the script's torch (once)...", file=sys.stderr
                )
            self._receive("", "", None).unwrap()
            for each in system.descendants(self._supervisor.pid):
                with contextlib.suppress(ProcessLookupError):
                    self._groups.add(os.getpgid(each))
        return found

    def ask(self, message: protocol.Message) -> messages.Answer | None:
        """Sends a request. Returns None if the script exited without saying so."""
        self._signal(signal.SIGCONT)
        send(self._requests, message)
        advice = "If its steps or its evaluation are only slow, raise --timeout."
        answer: messages.Answer | None = self._receive("took no step", advice, self._timeout)
        return answer

    def let_exit(self) -> None:
        """Lets a script whose code has ended exit, and raises if it has failed."""
        self._signal(signal.SIGCONT)
        send(self._requests, protocol.Message(protocol.Exit(), self._name))
        self._receive("did not exit", "Raise --timeout.", self._timeout)

    def endings(self) -> list[messages.Ending]:
        written = (each.read_bytes() for each in (self._folder / messages.PROCESSES).iterdir())
        return [pickle.loads(each) for each in written if each]

    def protected_paths(self) -> list[str]:
        with contextlib.closing(PathLog(str(self._folder / OVERLAID_LOG))) as log:
            return [*log.marks()]
