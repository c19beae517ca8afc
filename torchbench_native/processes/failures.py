"""Turns a failure in another process into an error that names the cause."""

import signal
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchbench_native.errors import BenchmarkError, ModelError
from torchbench_native.models.diagnosis import gist
from torchbench_native.redaction import redacted

_DAMAGE = "The inputs may not fit the model, or the model may be built for a different torch."
_LESS = "Free some memory, or use a smaller model or input."


class WorkerTraceback(Exception):
    """A worker's traceback, attached as the cause of the error that is raised here."""


def death(subject: str, status: int) -> ModelError:
    if status >= 0:
        return ModelError(f"{subject} ended its process with status {status}.", _DAMAGE)
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    error = ModelError(f"{subject} crashed its process ({name}).", _DAMAGE)
    if -status == signal.SIGKILL:
        error = ModelError(
            f"{subject} was killed ({name}).", f"Most likely it ran out of memory. {_LESS}"
        )
    elif -status in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        error = ModelError(f"{subject} was stopped from outside ({name}).", "Run it again.")
    error.signal = -status
    return error


@dataclass
class Outcome:
    """A reply from another process: a value, or else an error and its traceback."""

    value: Any = None
    error: BenchmarkError | None = None
    trace: str = ""

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error from WorkerTraceback(f"\n{redacted(self.trace)}")
        return self.value


def as_our_error(subject: str, error: BaseException) -> BenchmarkError:
    if isinstance(error, BenchmarkError):
        return error
    if isinstance(error, MemoryError):
        return ModelError(f"{subject} ran out of memory.", _LESS)
    kind = type(error).__name__
    advice = "Check the model and its inputs; --debug shows the traceback."
    return ModelError(f"{subject} raised {kind}: {gist(error).removeprefix(f'{kind}: ')}.", advice)


def attempt(subject: str, action: Callable[..., Any], *args: Any) -> Outcome:
    try:
        return Outcome(action(*args))
    except BaseException as error:  # a model that calls sys.exit has failed too
        return Outcome(None, as_our_error(subject, error), traceback.format_exc())
