"""The parent of a command. It ends all the command's processes, even if the coordinator is killed.

They are killed without a signal that they could catch, because trainers save a checkpoint when
they are asked to stop.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NoReturn

from torchbench_native import system


@dataclass
class Job:
    """A command to run."""

    words: list[str]
    variables: dict[str, str]
    working_folder: str | None
    log: str


@dataclass
class Exited:
    """How a command ended. Times are those of time.monotonic_ns."""

    status: int
    began_ns: int
    ended_ns: int
    cpu_ns: int = 0
    peak_bytes: int = 0  # of its largest process


def _kill_descendants() -> None:
    # All are stopped first, so that none can react to another's death.
    stopped: set[int] = set()
    while new := system.descendants(os.getpid()) - stopped:
        for each in new:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(each, signal.SIGSTOP)
        stopped |= new
    for each in stopped:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(each, signal.SIGKILL)


def _wait_for(child: int, began: int) -> Exited:
    while True:
        process, status, usage = os.wait4(-1, 0)
        if process == child:
            cpu_ns, ended = round(1e9 * (usage.ru_utime + usage.ru_stime)), time.monotonic_ns()
            return Exited(
                os.waitstatus_to_exitcode(status), began, ended, cpu_ns, 1024 * usage.ru_maxrss
            )


def _run(job: Job, started: threading.Event) -> Exited:
    with open(job.log, "wb") as log:
        began = time.monotonic_ns()
        try:
            child = subprocess.Popen(
                job.words,
                env=job.variables,
                cwd=job.working_folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            log.write(os.fsencode(f"{job.words[0]}: {error.strerror}\n"))
            return Exited(127, began, began)
        finally:
            started.set()
    return _wait_for(child.pid, began)


def supervise(descriptor: int, folder: str) -> NoReturn:
    channel, started = Connection(descriptor), threading.Event()
    os.set_inheritable(descriptor, False)
    system.adopt_orphans()
    job: Job = channel.recv()

    def run() -> None:
        exited = _run(job, started)
        _kill_descendants()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        with contextlib.suppress(OSError):
            channel.send(exited)

    (runner := threading.Thread(target=run)).start()
    try:
        channel.recv()  # the order to stop
        is_orphaned = False
    except (EOFError, ConnectionError):
        is_orphaned = True
    started.wait()
    _kill_descendants()
    runner.join()
    if is_orphaned:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
