"""Stops a measurement if its files change, because later processes would time another model."""

import os
from collections.abc import Sequence

from torchbench_native.errors import UsageError
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class UnchangedFiles:
    """Remembers the versions of the models' files, to check that they have not changed."""

    def __init__(self, specs: Sequence[ModelSpec]) -> None:
        self._versions = {path: _version(path) for spec in specs for path in spec.files}

    def check(self) -> None:
        for path, version in self._versions.items():
            if _version(path) != version:
                cause = f"{storable(path)} changed during the measurement."
                raise UsageError(
                    cause, "Measure again once the file is completely written, or measure a copy."
                )
