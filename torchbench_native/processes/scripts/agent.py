"""Inside each Python process of a command: protects files, finds the loop, and then serves it.

Until the script imports torch, this imports only the standard library, so that it adds little to
the start-up. The first process to find a loop is the one that is measured.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import platform
import random
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from torchbench_native import system
from torchbench_native.host.scripts import messages
from torchbench_native.host.scripts.file_calls import FileCalls
from torchbench_native.host.scripts.imports import ImportWatch
from torchbench_native.host.scripts.messages import Anchor, Ending, Launch
from torchbench_native.host.scripts.overlay import IN_LOOP, Overlay

if TYPE_CHECKING:
    from torchbench_native.host.scripts.finder import Finder
    from torchbench_native.host.scripts.hooks import Hooks
    from torchbench_native.host.scripts.steps import Steps
    from torchbench_native.host.tuning.tuner import Tuner


def _rank() -> int:
    distributed = getattr(sys.modules.get("torch"), "distributed", None)
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return int(rank) if (rank := os.environ.get("RANK", "")).isdigit() else 0


class Agent:
    """Our part of one process."""

    def __init__(self, folder: Path, launch: Launch) -> None:
        self._folder, self._launch, self._started = folder, launch, time.monotonic_ns()
        self._hooks: Hooks | None = None
        self._finder: Finder | None = None
        self._steps: Steps | None = None
        self._tuner: Tuner | None = None
        self._register()
        os.register_at_fork(after_in_child=self._after_fork)
        if launch.keeps_freed_memory:
            system.stop_trimming_the_heap()
        self._imports = imports = ImportWatch()
        self._overlay = Overlay(launch.shared_folder, str(folder), launch.protects_files)
        self._others = None
        self._files = FileCalls(self._overlay, imports)
        if launch.checkout is not None:
            from torchbench_native.models.checkouts import checkout_imports

            sys.dont_write_bytecode = True  # bytecode files would end up in the user's tree
            self._others = checkout_imports.enter(launch.checkout)
        # A script that sets no seed gets one, so that two commands' losses can be compared.
        self._seed = launch.seed + _rank()
        random.seed(self._seed)
        imports.after("numpy.random", lambda: sys.modules["numpy.random"].seed(self._seed % 2**32))
        imports.after("torch", self._hook_torch)
        if launch.step_function and launch.looks_for_a_loop:
            from torchbench_native.host.scripts.step_function import StepFunction

            StepFunction(*launch.step_function, imports, self._step_function_returned)
        atexit.register(self._at_exit)

    def _register(self) -> None:
        (self._folder / messages.PROCESSES / str(os.getpid())).touch()

    def _after_fork(self) -> None:
        self._steps = None
        self._overlay.bypassing.clear()
        with contextlib.suppress(OSError):
            self._register()

    def _hook_torch(self) -> None:
        from torchbench_native.host.observers.lines.workers import LoaderWorkers
        from torchbench_native.host.scripts import finder, hooks

        sys.modules["torch"].manual_seed(self._seed)
        hooked = self._hooks = hooks.Hooks(self._imports)
        if self._launch.tuning is not None:
            from torchbench_native.host.tuning.tuner import Tuner

            self._tuner = Tuner(self._launch.tuning)
            hooked.on_new_model = self._tuner.apply
        given = finder.FUNCTION if self._launch.step_function else self._launch.anchor
        hooked.listener = self._finder = finder.Finder(hooked, given, self._found)
        self._finder.on_training = lambda: setattr(self._overlay, "purpose", IN_LOOP)
        self._files.save = lambda *call: hooked.run(hooks.CHECKPOINT, None, *call)
        self._workers = LoaderWorkers(str(self._folder))
        self._workers.in_a_worker = hooked.stop
        self._worker_hooks = self._workers.hook()

    def _step_function_returned(self) -> None:
        __import__("torch")  # the step's clock needs it, even if the script does not
        assert self._hooks is not None
        if self._hooks.is_listening():
            self._hooks.listener.step_function_returned()

    def _is_the_one_to_measure(self) -> bool:
        if not self._launch.looks_for_a_loop or _rank():
            return False
        try:
            (self._folder / "claimed").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _found(self, anchor: Anchor) -> None:
        assert self._hooks is not None and self._finder is not None
        if not self._is_the_one_to_measure():
            self._hooks.stop()
            return
        first_ended, import_ns = self._finder.first_ns[anchor], self._imports.nanoseconds
        self._overlay.purpose = IN_LOOP
        self._hooks.watch_only_known_modules()
        with self._overlay.bypassed():
            from torchbench_native.processes.scripts.serving import Serving

            serving = Serving(self._folder)
            serving.announce(messages.LoopFound(os.getpid(), anchor, first_ended, import_ns))
            from torchbench_native.host.scripts.held import HeldScript
            from torchbench_native.host.scripts.steps import Steps

        steps = Steps(self._hooks, self._finder, anchor, self._launch.length)
        self._hooks.listener = self._steps = steps
        held = HeldScript(steps, self._workers, self._overlay, self._others, self._tuner)
        steps.start(serving.serve(held))

    def _at_exit(self) -> None:
        if self._steps is not None:
            with contextlib.suppress(StopIteration):
                self._steps.end()
            return
        torch, finder = sys.modules.get("torch"), self._finder
        ending = Ending(
            self._started,
            self._imports.nanoseconds,
            finder.first_call_ns if finder else None,
            time.monotonic_ns(),
            finder.best_in_hindsight() if finder and not _rank() else None,
            str(torch.__version__) if torch else None,
            platform.python_version(),
            torch.get_num_threads() if torch else None,
        )
        with contextlib.suppress(OSError):
            (self._folder / messages.PROCESSES / str(os.getpid())).write_bytes(pickle.dumps(ending))


def start() -> None:
    if folder := os.environ.get(messages.LAUNCH_VARIABLE):
        try:
            Agent(Path(folder), pickle.loads(Path(folder, messages.LAUNCH_FILE).read_bytes()))
        except BaseException:
            # Python would only print the error, and run the script without any protection.
            sys.excepthook(*sys.exc_info())
            os._exit(70)
