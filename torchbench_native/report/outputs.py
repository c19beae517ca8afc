"""The table of output formats."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from torchbench_native.errors import UsageError
from torchbench_native.report import pep, terminal
from torchbench_native.results import files
from torchbench_native.results.model import Result
from torchbench_native.results.text import storable


@dataclass(frozen=True)
class Output:
    render: Callable[[Result], str]
    suffix: str


def _json(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"


# A suffix comes before any shorter one that it ends with.
OUTPUTS = {
    "pep": Output(lambda result: _json(pep.document(result)), ".pep.json"),
    "json": Output(lambda result: _json(result.to_dict()), ".json"),
    "table": Output(lambda result: terminal.render(result) + terminal.notices(result), ".txt"),
}


def output_for(path: str | os.PathLike[str]) -> Output:
    for output in OUTPUTS.values():
        if os.fspath(path).lower().endswith(output.suffix):
            return output
    suffixes = ", ".join(output.suffix for output in OUTPUTS.values())
    raise UsageError(
        f"The name {storable(path)} does not say which format to write.",
        f"End it with one of {suffixes}.",
    )


def write(result: Result, path: str | os.PathLike[str]) -> None:
    """Saves a result, atomically, in the format that the suffix names: .json, .pep.json, .txt."""
    files.write_atomically(path, output_for(path).render(result).encode())
