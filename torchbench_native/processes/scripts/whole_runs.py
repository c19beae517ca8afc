"""Times a script that has no loop, from its launch to its exit."""

import time
from typing import cast

from torchbench_native import protocol
from torchbench_native._native import sample_buffer
from torchbench_native.errors import UsageError
from torchbench_native.host.scripts.messages import Ending
from torchbench_native.processes.scripts.script import Script
from torchbench_native.processes.scripts.supervisor import Exited
from torchbench_native.protocol import Reply, Request
from torchbench_native.results.contents import TorchSetup


def _main_process(endings: list[Ending]) -> Ending:
    """The process that called a model, or else the one that imported the most."""
    return max(endings, key=lambda each: (each.first_call_ns is not None, each.import_ns))


def parts_of(exited: Exited, endings: list[Ending]) -> dict[str, float]:
    """Splits a run into parts that add up. Set-up ends with the first call of a model."""
    main = _main_process(endings)
    imports = main.started_ns - exited.began_ns + main.import_ns
    set_up = max(0, (main.first_call_ns or 0) - exited.began_ns - imports)
    exiting = exited.ended_ns - max(each.ended_ns for each in endings)
    work = exited.ended_ns - exited.began_ns - imports - set_up - exiting
    return {"imports": imports, "set_up": set_up, "work": work, "exit": exiting}


class WholeRuns:
    """Answers requests for a script whose every sample is a new process."""

    def __init__(self, script: Script) -> None:
        self._script, self._setup = script, TorchSetup()

    def _run(self) -> tuple[Exited, dict[str, float]]:
        process = self._script.start()
        process.wait_for_a_loop()
        exited, endings = process.exited, process.endings()
        assert exited is not None
        if not endings:
            cause = f"`{self._script.spec.name}` ran no Python program to its end."
            raise UsageError(cause, "Give a command that runs a script with Python 3.10 or newer.")
        main = _main_process(endings)
        self._setup["python"] = main.python
        if main.torch and main.threads:
            self._setup |= {"torch": main.torch, "threads": main.threads}
        metrics = self._script.findings.metrics
        metrics["peak_bytes"] = max(metrics.get("peak_bytes") or 0, exited.peak_bytes)
        self._script.kill()
        return exited, parts_of(exited, endings)

    def opened(self) -> protocol.Opened:
        """Describes the script. The first sample fills in its versions."""
        return protocol.Opened(environment=self._setup, settings={"device": "cpu"})

    def _record(self, request: protocol.Record) -> protocol.Usage:
        usage, samples, began = protocol.Usage(), [], time.monotonic_ns()
        for _ in range(request.count):
            exited, parts = self._run()
            samples.append({"elapsed": exited.ended_ns - exited.began_ns})
            sample_buffer.write_samples(self._script.buffer, samples)
            usage.wall_ns += samples[-1]["elapsed"]
            usage.cpu_ns += exited.cpu_ns
            for name, ns in parts.items():
                usage.parts.setdefault(name, []).append(ns)
            if request.budget_ns is not None and time.monotonic_ns() - began > request.budget_ns:
                break
        return usage

    def ask(self, request: Request[Reply], handle: int | None = None) -> Reply:
        match request:
            case protocol.Record():
                return cast(Reply, self._record(request))
            case protocol.Finish():
                return cast(Reply, self._script.findings)
        return cast(Reply, None if isinstance(request, protocol.Recheck) else {})
