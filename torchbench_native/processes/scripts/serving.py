"""Inside the measured process of a command: takes requests while it is held between two steps."""

from __future__ import annotations

import os
import pickle
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from torchbench_native._native import loader, sample_buffer
from torchbench_native.host.scripts import messages
from torchbench_native.processes.failures import Outcome, as_our_error, attempt
from torchbench_native.protocol import Exit, Message, Record

if TYPE_CHECKING:
    from torchbench_native.host.scripts.held import HeldScript
    from torchbench_native.host.scripts.steps import Task


def _build() -> None:
    """Builds the extension for this torch if needed. The compiler's processes get no agent."""
    launch = os.environ.pop(messages.LAUNCH_VARIABLE)
    try:
        loader.find() or loader.build()
    finally:
        os.environ[messages.LAUNCH_VARIABLE] = launch


class Serving:
    """The script's end of the two pipes to the coordinator."""

    def __init__(self, folder: Path) -> None:
        self._requests = Connection(os.open(folder / messages.REQUESTS, os.O_RDONLY))
        self._replies = Connection(os.open(folder / messages.REPLIES, os.O_WRONLY))

    def _send(self, reply: object) -> None:
        self._replies.send_bytes(pickle.dumps(reply, protocol=5))

    def _receive(self) -> Message:
        try:
            message: Message = self._requests.recv()
        except EOFError:
            os._exit(1)  # the coordinator has died, and the script must not go on
        return message

    def announce(self, found: messages.LoopFound) -> None:
        self._send(found)
        self._send(loader.find() is None)
        self._send(built := attempt("Building the timer", _build))
        if built.error:
            self._receive()  # waits to be killed

    def _outcome(self, script: HeldScript, message: Message) -> Task[Outcome | None]:
        from torchbench_native.host.scripts.steps import OutOfSteps

        try:
            return Outcome((yield from script.answer(message.request, message.handle)))
        except OutOfSteps:
            return None
        except Exception as error:
            return Outcome(None, as_our_error(message.subject, error), traceback.format_exc())

    def serve(self, script: HeldScript) -> Task[None]:
        timing, steps = script.timing, script.timing.steps
        while not isinstance((message := self._receive()).request, Exit):
            outcome, samples = (yield from self._outcome(script, message)), b""
            if isinstance(message.request, Record):
                samples = sample_buffer.used_part(timing.buffer)
            totals = timing.occasions.totals
            self._send(messages.Answer(outcome, samples, totals, steps.taken, steps.has_ended))
