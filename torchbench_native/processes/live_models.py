"""Sends the caller's own model to new processes, for measurements that need them."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.sources.live import Live, inputs_saved_in
from torchbench_native.spec import ModelSpec


def in_files(spec: ModelSpec, folder: str) -> ModelSpec:
    """Saves the caller's model and inputs in files, and returns a spec that refers to those."""
    inputs, changes = spec.work.inputs, dict[str, Any]()
    try:
        if isinstance(spec.source, Live):
            source = spec.source.saved_in(folder)
            changes |= {"source": source, "runtime": source.usual_runtime, "allow_pickle": True}
        if inputs.given and not inputs.from_text:
            changes["inputs"] = inputs_saved_in(folder, inputs)
    except Exception as error:
        cause = f"{spec.name} or its inputs cannot be sent to a new process ({gist(error)})."
        advice = (
            "Name the function that builds it instead: file.py:callable or package.module:callable."
        )
        raise UsageError(cause, advice) from error
    if changes:
        changes["search_path"] = tuple(map(os.path.abspath, sys.path))
    return spec.changed(**changes)


@contextlib.contextmanager
def in_temporary_files(specs: Sequence[ModelSpec]) -> Iterator[list[ModelSpec]]:
    with tempfile.TemporaryDirectory(prefix="torchbench-") as folder:
        yield [
            in_files(spec, tempfile.mkdtemp(dir=folder)) if spec.source.is_live else spec
            for spec in specs
        ]
