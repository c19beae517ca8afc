"""The package's exceptions. An exception's class decides the command's exit status."""

import os
from collections.abc import Sequence
from typing import Any

from torchbench_native.redaction import redacted


class BenchmarkError(Exception):
    """Base class for expected failures. Each has a cause, and advice on the next step."""

    exit_status = 2
    # A Result with the samples that were finished before the failure, if there were any.
    result: Any = None
    # For a failure in another process: the model that was running, and the signal that killed it.
    model_name: str | None = None
    signal: int | None = None

    def __init__(self, cause: str, advice: str = "", details: Sequence[str] = ()) -> None:
        cause, advice, details = redacted(cause), redacted(advice), [*map(redacted, details)]
        super().__init__(cause, advice, details)
        self.details = details
        self.cause = cause
        self.advice = advice

    def __str__(self) -> str:
        return "\n  ".join([self.headline, *self.details])

    @property
    def headline(self) -> str:
        return f"{self.cause} {self.advice}".rstrip()


class UsageError(BenchmarkError, ValueError):
    """An argument or a file cannot be used."""


class ArgumentError(UsageError, TypeError):
    """A function of the API was given an argument that it does not take, or of the wrong type."""


class NoInputsError(UsageError):
    """There is no way to call the model: it has no code, or nothing to feed it."""


class CannotPredictError(UsageError):
    """Memory cannot be predicted without a real run. `cause` is the reason, as a clause."""


class SameCodeError(UsageError):
    """Two revisions would run the same copy of the project's code."""


class BuildError(BenchmarkError):
    """The native extension cannot be built or opened here."""


class ModelError(BenchmarkError):
    """The model or its loader raised, crashed or hung."""

    exit_status = 3


class CheckError(BenchmarkError, AssertionError):
    """Result.check() found a slowdown or wrong outputs, or could not rule a slowdown out."""

    exit_status = 1


def require(name: str, value: object, kinds: Any, wanted: str) -> None:
    """Raises ArgumentError unless an argument of an API function is an instance of `kinds`."""
    if not isinstance(value, kinds):
        raise ArgumentError(f"{name} is {value!r:.80}.", f"Give {wanted}.")


def require_path(name: str, value: object) -> None:
    require(name, value, str | os.PathLike, "a path")
