"""One command, across all of its processes: it answers requests as a host would."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from torchbench_native import protocol
from torchbench_native._native import sample_buffer
from torchbench_native.errors import UsageError
from torchbench_native.host.scripts.messages import Answer, Launch, Totals
from torchbench_native.processes.failures import Outcome
from torchbench_native.processes.scripts import files
from torchbench_native.processes.scripts.process import ScriptProcess
from torchbench_native.protocol import Message, Reply, Request
from torchbench_native.results.metrics import Occasion
from torchbench_native.sources.command import Command
from torchbench_native.spec import ModelSpec
from torchbench_native.text import inert

# These set up an observer, so a process that replaces another must be sent them too.
_REPLAYED = (
    protocol.OpenReference,
    protocol.OpenObserved,
    protocol.CountCall,
    protocol.ForgetTimes,
)


class Script(contextlib.ExitStack):
    """Runs a command. If its loop ends in the middle of a measurement, it is started again."""

    def __init__(self, spec: ModelSpec, launch: Launch, timeout: float | None) -> None:
        super().__init__()
        assert isinstance(spec.source, Command)
        self.spec, self.launch, self._timeout = spec, launch, timeout
        self._command, self._log = spec.source, files.new_log()
        self.process: ScriptProcess | None = None
        self.opened: protocol.Opened | None = None  # of the current process
        self.buffer = bytearray(sample_buffer.BUFFER_BYTES)
        self.findings = protocol.Findings()  # shared by all its samplers, and kept up to date
        self.losses: protocol.Outputs = {}
        self.protected: set[str] = set()
        self.pauses = False  # whether to stop all its processes while it is held
        self.before_launch: Callable[[], None] = lambda: None
        self.meanwhile: Callable[[], None] | None = None
        self._replay: list[Message] = []
        self._totals: list[Totals] = []  # for each process
        self._length_seen: int | None = None  # set once the current process's code has ended
        self.callback(self.kill)

    def _announce(self) -> None:
        if not self._command.announced:
            self._command.announced.append(True)
            harm = (
                "may overwrite files"
                if self._command.allow_writes
                else "keeps existing files as they are, if it writes them through Python or torch"
            )
            line = f"Running `{self._command.name}` for real, several times. This {harm}.\n"
            sys.stderr.write(f"{inert(line[:-1])}\nIts output goes to {inert(str(self._log))}\n")
            sys.stderr.flush()

    def start(self) -> ScriptProcess:
        """Launches the command, without waiting for it."""
        self.end()
        self._announce()
        self.before_launch()
        self.process = ScriptProcess(self.spec, self.launch, self._log, self._timeout)
        self.process.meanwhile = lambda: self.meanwhile() if self.meanwhile else None
        return self.process

    def kill(self) -> None:
        process, self.process, self.opened = self.process, None, None
        if process is not None:
            with process:
                process.kill()
                self.protected.update(process.protected_paths())

    def end(self) -> None:
        """Collects the current process's findings, and ends it."""
        if self.process is not None and self.opened is not None:
            self._finish()
        self.kill()

    def _exchange(self, request: Request[Any], handle: int | None = None) -> Answer | None:
        """Returns the answer, or None if the script has too few steps left to give it."""
        assert self.process is not None
        if self.process.exited:
            return None
        answer = self.process.ask(Message(request, self.spec.name, handle))
        if answer is None:
            return None
        self._totals[-1] = answer.totals
        if self.pauses:
            self.process.pause()
        if answer.is_exiting:
            self._length_seen = answer.steps
        if answer.outcome is None:
            return None
        answer.outcome = cast(Outcome, answer.outcome).unwrap()
        return answer

    def _check_the_ending(self) -> None:
        """Raises if the script's code ended with a failure. Otherwise notes its length."""
        if self.process is not None and (steps := self._length_seen) is not None:
            self._length_seen = None
            self.process.let_exit()
            self.launch = replace(self.launch, length=steps)

    def open(self) -> protocol.Opened | None:
        """Waits for the loop of the launched process. Returns None if it has no loop to time."""
        process = self.process
        assert process is not None
        if (found := process.wait_for_a_loop()) is None:
            return None
        self._totals.append(Totals())
        if (answer := self._exchange(protocol.Open(self.spec))) is None:
            self._check_the_ending()
            return None
        self.opened = cast(protocol.Opened, answer.outcome)
        if "start_up_ns" not in self.findings.metrics:
            self.launch = replace(self.launch, anchor=found.anchor)
            start_up = found.first_step_ended_ns - process.launched_ns
            self.findings.metrics.update({"start_up_ns": start_up, "import_ns": found.import_ns})
            self.losses = cast(protocol.Outputs, self._answer(protocol.GetOutput()))
        return self.opened

    def too_few_steps(self) -> UsageError:
        cause = f"`{self.spec.name}` ended after too few steps to measure."
        return UsageError(cause, "Give it more data, steps or epochs.")

    def _restart(self) -> None:
        self.start()
        if self.open() is None:
            raise self.too_few_steps()
        for each in self._replay:
            if self._exchange(each.request, each.handle) is None:
                raise self.too_few_steps()

    def _answer(self, request: Request[Any], handle: int | None = None) -> object:
        answer = self._exchange(request, handle) if self.opened else None
        if answer is None:
            self._restart()
            answer = self._exchange(request, handle)
        if answer is None:
            self._finish()
            raise self.too_few_steps()
        self.buffer[: len(answer.samples)] = answer.samples
        if isinstance(request, _REPLAYED):
            self._replay.append(Message(request, "", handle))
        return answer.outcome

    def new_replicate(self) -> None:
        self._replay.clear()

    def _occasions(self) -> list[Occasion]:
        counts, times = Counter[str](), Counter[str]()
        for totals in self._totals:
            for activity, (count, ns) in totals.activities.items():
                counts[activity] += count
                times[activity] += round(ns)
        whole, steps = sum(e.step_ns for e in self._totals), sum(e.steps for e in self._totals)
        return [
            {
                "activity": name,
                "every": steps / counts[name],
                "ns": ns / counts[name],
                "share": ns / whole,
            }
            for name, ns in times.most_common()
        ]

    def _finish(self) -> None:
        metrics = self.findings.metrics
        if self.opened and (answer := self._exchange(protocol.Finish(False))):
            found = cast(protocol.Findings, answer.outcome)
            peak = max(metrics.get("peak_bytes") or 0, found.metrics["peak_bytes"] or 0)
            metrics.update(found.metrics | {"peak_bytes": peak})
            self.findings.notices += [e for e in found.notices if e not in self.findings.notices]
        self._check_the_ending()
        metrics["occasions"] = self._occasions()
        if self.launch.length is not None and (steps := sum(e.steps for e in self._totals)):
            loop_ns = self.launch.length * sum(each.step_ns for each in self._totals) / steps
            metrics["start_up_share"] = metrics["start_up_ns"] / (metrics["start_up_ns"] + loop_ns)

    def ask(self, request: Request[Reply], handle: int | None = None) -> Reply:
        match request:
            case protocol.Finish():
                self._finish()
                return cast(Reply, self.findings)
            case protocol.GetOutput():
                return cast(Reply, self.losses)
            case protocol.Recheck():  # a script's step cannot be given other inputs
                return cast(Reply, None)
        return cast(Reply, self._answer(request, handle))
