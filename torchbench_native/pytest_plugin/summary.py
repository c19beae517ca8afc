"""The table at the end of a pytest run, and the file of all its results."""

import os
from argparse import ArgumentTypeError
from typing import Any

import msgspec
import pytest

from torchbench_native.errors import UsageError
from torchbench_native.report import outputs
from torchbench_native.report.document import Document, Table
from torchbench_native.report.renderers import terminal
from torchbench_native.results import files
from torchbench_native.results.model import Result
from torchbench_native.syntax import checks, quantities
from torchbench_native.text import span, time_writer
from torchbench_native.workflows.benchmarks import joined


class Entry(msgspec.Struct):
    """One use of the fixture. The benchmark of that name is the model under test."""

    name: str
    result: Result
    outcome: str
    baseline: str | None  # the real path of the file that it was compared with


def _row(entry: Entry) -> list[str]:
    series = next(each for each in entry.result.benchmarks if each.name == entry.name).headline
    if series is None or (summary := series.summary) is None:
        return [entry.name, "-", "-", entry.outcome]
    write = time_writer(summary.p50)
    bounds = span(*summary.interval, write) if summary.interval else "-"
    return [entry.name, write(summary.p50), bounds, entry.outcome]


class Summary:
    """Gathers every test's measurements."""

    def __init__(self, config: pytest.Config) -> None:
        self._entries: list[Entry] = []
        self._closing: str | None = None
        self._path = config.getoption("torchbench_json")
        try:
            if self._path:
                self._path = config.invocation_params.dir / os.path.expanduser(self._path)
                outputs.format_of(self._path)
                files.check_writable(self._path)
            if max_time := config.getoption("torchbench_max_time"):
                checks.seconds("--torchbench-max-time", quantities.seconds(max_time))
        except (UsageError, ArgumentTypeError) as error:
            raise pytest.UsageError(str(error)) from None

    def add(self, entry: str) -> None:
        self._entries.append(msgspec.json.decode(entry, type=Entry))
        self._entries.sort(key=lambda each: each.name)  # xdist's order is one of chance

    def _is_a_baseline(self, path: os.PathLike[str]) -> bool:
        """Saving over it would let a regression pass on the next run."""
        baselines = {each.baseline for each in self._entries}
        return os.path.exists(path) and os.path.realpath(path) in baselines

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._path and not self._entries:
            self._closing = f"Nothing was measured, so {self._path} was left as it is."
        elif self._path and self._is_a_baseline(self._path):
            self._closing = (
                f"{self._path} is a baseline, and was left as it is. Delete it to renew it."
            )
        elif self._path:
            try:
                outputs.write(joined([each.result for each in self._entries]), self._path)
                self._closing = f"Saved in {self._path}"
            except UsageError as error:
                self._closing = f"error: {error}"
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._entries:
            header, rows = ["test", "median", "95% interval", ""], [*map(_row, self._entries)]
            terminalreporter.section("torchbench")
            terminalreporter.write(
                terminal.render(Document([Table(header, rows, [1, 2], detail=False)]))
            )
        if self._closing:
            terminalreporter.line(self._closing)
