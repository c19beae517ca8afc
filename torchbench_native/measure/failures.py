"""What became of another process, as an error that names the cause."""

from __future__ import annotations

import signal
import traceback
from collections.abc import Callable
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
    if -status == signal.SIGKILL:
        advice = "Most likely it ran out of memory: free some, or use a smaller model or input."
        return ModelError(f"{subject} was killed ({name}).", advice)
    return ModelError(f"{subject} crashed its process ({name}).", _DAMAGE)


def attempt(action: Callable[..., Any], *args: Any) -> tuple[Any, BenchmarkError | None, str]:
    """A reply: the value, or else the error and its traceback."""
    try:
        return action(*args), None, ""
    except BenchmarkError as error:
        return None, error, traceback.format_exc()
    except BaseException as error:  # a model that calls sys.exit has failed too
        advice = "Check the model and its inputs; --debug shows the traceback."
        raised = ModelError(f"raised {type(error).__name__}: {gist(error)}.", advice)
        return None, raised, traceback.format_exc()
