"""Runs commands. Each replicate is a new process of each, held while another one works."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.host.scripts.messages import Launch
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler
from torchbench_native.processes.scripts import environment, files
from torchbench_native.processes.scripts.script import Script
from torchbench_native.processes.scripts.whole_runs import WholeRuns
from torchbench_native.protocol import Finish, Opened
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import WHOLE_SCRIPT
from torchbench_native.sources.command import Command
from torchbench_native.spec import ModelSpec
from torchbench_native.text import inert, listed

_ROOM_FOR_ANOTHER = 1.2  # times the memory that the first script has taken
_TURN_WITH_WORKERS_NS = 0.25e9  # each turn starts with steps that only use up the workers' lead
_TURN_OF_A_WHOLE_PROCESS_NS = 1e9


def _command(spec: ModelSpec) -> Command:
    if not isinstance(spec.source, Command):
        cause = f"{spec.name} is a model, which cannot be compared with a command."
        raise UsageError(cause, "Give two models, or two commands in quotes.")
    return spec.source


class Scripts(Executor):
    """Launches the first processes at once, because they decide what a sample is."""

    has_costly_replicates = True

    def __init__(self, specs: Sequence[ModelSpec], timeout: float | None) -> None:
        super().__init__(specs)
        commands = [*map(_command, specs)]
        # Two processes of one script can differ by a fifth, by how much memory malloc trims.
        # Tuning leaves that alone, because it is one of its steps.
        tuning, is_configured = specs[0].tuning, any(map(environment.sets_up_malloc, commands))
        self._steadies_malloc = len(specs) > 1 and not (is_configured or tuning)
        self._has_rivals = len(specs) > 1 or tuning is not None
        self._take_turns_in_memory, self._whole_runs = False, list[WholeRuns]()
        began = time.monotonic()
        with contextlib.ExitStack() as undo:
            self._made = undo.enter_context(
                files.MadeFiles(tuning.shared_folder if tuning else None)
            )
            self._scripts: list[Script] = []
            undo.push(self._list_files_after_a_failure)
            for spec in specs:
                self._scripts.append(undo.enter_context(self._script(spec, timeout)))
            self._first: list[Opened] | None = self._open_the_first_processes()
            self.push(undo.pop_all())
        self._first_opening, self._clock_offset = time.monotonic() - began, 0.0

    def _script(self, spec: ModelSpec, timeout: float | None) -> Script:
        command = _command(spec)
        step = (command.step.file, command.step.name) if command.step else None
        launch = Launch(self._made.folder, not command.allow_writes, spec.work.seed, step)
        launch.checkout, launch.keeps_freed_memory = spec.checkout, self._steadies_malloc
        launch.tuning = spec.tuning
        script = Script(spec, launch, timeout)
        script.pauses = self._has_rivals
        script.before_launch = lambda: self._before_launch(script)
        script.meanwhile = lambda: self.meanwhile() if self.meanwhile else None
        return script

    def _before_launch(self, script: Script) -> None:
        others = [each for each in self._scripts if each is not script]
        if self._take_turns_in_memory:
            for each in others:
                each.end()
        self._made.remove_earlier_output(script.launch.looks_for_a_loop)

    def _find_the_loop(self, script: Script) -> Opened | None:
        process = script.start()
        if opened := script.open():
            return opened
        if step := _command(script.spec).step:
            cause = f"`{script.spec.name}` ended without calling {step.name} often enough to time."
            raise UsageError(cause, "Name a function that its main thread calls for each step.")
        if anchor := next(filter(None, (each.anchor for each in process.endings())), None):
            script.launch = replace(script.launch, anchor=anchor)
            script.start()
            return script.open()
        return None

    def _leaves_room(self, script: Script) -> bool:
        metrics = script.ask(Finish(False)).metrics
        on_device = metrics.get("reserved_device_bytes", 0), metrics.get("free_device_bytes", 0)
        on_host = metrics["peak_bytes"] or 0, system.available_bytes()
        return all(_ROOM_FOR_ANOTHER * taken <= free for taken, free in (on_host, on_device))

    def _open_the_first_processes(self) -> list[Opened]:
        """Opens one script after another, since nothing is known yet about their memory."""
        found = []
        for script in self._scripts:
            found.append(self._find_the_loop(script))
            if found[-1] and script is not self._scripts[-1]:
                self._take_turns_in_memory |= not self._leaves_room(script)
        if all(found):
            return [*filter(None, found)]
        loopless = next(e for e, own in zip(self.specs, found, strict=True) if own is None)
        advice = "Give it more steps, or name its step with --step FILE.py:FUNCTION."
        if any(found):
            raise UsageError(f"No loop was found in `{loopless.name}`, unlike the other.", advice)
        if loopless.observer is not None:
            cause = f"No loop was found in `{loopless.name}`, so it has no step to look inside."
            raise UsageError(cause, f"{advice} `run` can time it as a whole.")
        self.specs = [each.changed(workload=WHOLE_SCRIPT) for each in self.specs]
        self._steadies_malloc = self.has_costly_replicates = False
        for script in self._scripts:
            script.launch = replace(script.launch, looks_for_a_loop=False, keeps_freed_memory=False)
            self._whole_runs.append(WholeRuns(script))
        return []

    def _open_new_processes(self) -> list[Opened]:
        if not self._take_turns_in_memory:
            for script in self._scripts:
                script.start()
        found = []
        for script in self._scripts:
            if self._take_turns_in_memory:
                script.start()
            if (opened := script.open()) is None:
                raise script.too_few_steps()
            found.append(opened)
        return found

    def _notices(self) -> Iterator[Notice]:
        if self._steadies_malloc:
            message = "malloc was kept from trimming its heap, which makes processes of one script "
            yield Notice("steady_malloc", message + "differ. `run` may give longer times.")
        if self._take_turns_in_memory:
            message = "The commands do not fit in memory together, so whole runs took turns."
            yield Notice("whole_turns", message, "The confidence interval is wider for that.")

    def _sampler(self, script: Script, opened: Opened, sizes: set[int | None]) -> Sampler:
        opened.notices += self._notices()
        sampler = Sampler(script.ask, script.buffer, opened)
        sampler.batchable = False
        if len(sizes) > 1 and None not in sizes:
            sampler.items = opened.settings["batch_size"] * opened.settings.get("ranks", 1)  # type: ignore[operator]
        if self._take_turns_in_memory:
            sampler.shortest_turn_ns = _TURN_OF_A_WHOLE_PROCESS_NS
        elif self._have_workers:
            sampler.shortest_turn_ns = _TURN_WITH_WORKERS_NS
        return sampler

    def _samplers(self) -> list[Sampler]:
        if self._whole_runs:
            pairs = zip(self._whole_runs, self._scripts, strict=True)
            samplers = [Sampler(runs.ask, script.buffer, runs.opened()) for runs, script in pairs]
            for each in samplers:
                each.needs_warm_up = False  # the run that looked for a loop was its warm-up
            return samplers
        first, self._first = self._first, None
        self._clock_offset = self._first_opening
        found = first or self._open_new_processes()
        settings = [each.settings for each in found]
        sizes = {(size := each["batch_size"]) and size * each.get("ranks", 1) for each in settings}
        self._have_workers = any(each.get("workers") for each in settings)
        return [self._sampler(*pair, sizes) for pair in zip(self._scripts, found, strict=True)]

    def seconds(self) -> float:
        """The clock, on which the first opening takes place during the first replicate."""
        return super().seconds() + self._clock_offset

    def _temporary_checkouts(self) -> list[str]:
        checkouts = filter(None, (each.checkout for each in self.specs))
        return [str(each.record("")) for each in checkouts if not each.is_working_tree]

    def _note_files(self) -> None:
        hidden = self._temporary_checkouts()
        for script in self._scripts:
            script.findings.metrics["files_made"] = self._made.listed(hidden)
            script.findings.metrics["files_kept"] = self._made.older(script.protected, hidden)

    def _list_files_after_a_failure(self, kind: object, *_: object) -> None:
        if kind is not None and (made := self._made.listed(self._temporary_checkouts())):
            print(inert(f"The script made {listed(made, 20)}"), file=sys.stderr)

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        for script in self._scripts:
            script.new_replicate()
        yield self._samplers()
        for script in self._scripts:
            script.end()
        self._note_files()
