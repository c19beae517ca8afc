"""What became of another process, as an error that names the cause."""

import signal
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchbench_native.errors import BenchmarkError, ModelError
from torchbench_native.models.diagnosis import gist

_DAMAGE = "The file may be damaged or built for another torch, or the inputs may not fit it."


class WorkerTraceback(Exception):
    """Carries a worker's traceback as the cause of the error that is raised here."""


def death(subject: str, status: int) -> ModelError:
    if status >= 0:
        return ModelError(f"{subject} ended its process with status {status}.", _DAMAGE)
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    error = ModelError(f"{subject} crashed its process ({name}).", _DAMAGE)
    if -status == signal.SIGKILL:
        advice = "Most likely it ran out of memory: free some, or use a smaller model or input."
        error = ModelError(f"{subject} was killed ({name}).", advice)
    error.signal = -status
    return error


@dataclass
class Outcome:
    """A reply on its way back: the value, or else the error and its traceback."""

    value: Any = None
    error: BenchmarkError | None = None
    trace: str = ""

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error from WorkerTraceback(f"\n{self.trace}")
        return self.value


def attempt(subject: str, action: Callable[..., Any], *args: Any) -> Outcome:
    try:
        return Outcome(action(*args))
    except BenchmarkError as error:
        return Outcome(None, error, traceback.format_exc())
    except BaseException as error:  # a model that calls sys.exit has failed too
        advice = "Check the model and its inputs; --debug shows the traceback."
        raised = ModelError(f"{subject} raised {type(error).__name__}: {gist(error)}.", advice)
        return Outcome(None, raised, traceback.format_exc())
