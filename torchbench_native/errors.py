"""Every failure that we can explain. The class decides the command's exit status."""

from __future__ import annotations


class BenchmarkError(Exception):
    """A cause, and the next step."""

    exit_status = 2

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause, advice)
        self.cause = cause
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".rstrip()


class UsageError(BenchmarkError, ValueError):
    """An argument or a file cannot be used."""


class BuildError(BenchmarkError):
    """The native extension cannot be built or opened here."""


class ModelError(BenchmarkError):
    """The model or its loader raised, crashed or hung."""

    exit_status = 3
