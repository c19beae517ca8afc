"""The table at the end of a pytest run, and the file of all its results."""

import os
from argparse import ArgumentTypeError
from typing import Any

import msgspec
import pytest

from torchbench_native.errors import UsageError
from torchbench_native.pytest_plugin import saved_file
from torchbench_native.pytest_plugin.saved_file import Entry
from torchbench_native.report import outputs
from torchbench_native.report.document import Document, Table
from torchbench_native.report.renderers import terminal
from torchbench_native.results import files
from torchbench_native.results.model import Result
from torchbench_native.syntax import checks, quantities
from torchbench_native.text import counted, span, time_writer
from torchbench_native.workflows.common.overwriting import OutputGuard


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
                files.check_writable(self._path)
                self._saved()
                self._guard = OutputGuard([self._path], "--torchbench-json")
                config.add_cleanup(self._guard.close)
            if max_time := config.getoption("torchbench_max_time"):
                checks.seconds("--torchbench-max-time", quantities.seconds(max_time))
        except (UsageError, ArgumentTypeError) as error:
            raise pytest.UsageError(str(error)) from None

    def add(self, entry: str) -> None:
        self._entries.append(msgspec.json.decode(entry, type=Entry))
        self._entries.sort(key=lambda each: each.name)  # xdist reports in arbitrary order

    def _saved(self) -> Result:
        """Returns the file's results from earlier runs. Raises if it is some other JSON file."""
        is_json = outputs.format_of(self._path) == "json"
        if not (is_json and os.path.exists(self._path) and os.path.getsize(self._path)):
            return Result([])
        try:
            return files.read(self._path)
        except UsageError as error:
            advice = "The file was not changed. Delete it, or give --torchbench-json another name."
            raise UsageError(error.cause, advice) from None

    def _save(self) -> str:
        """Returns the closing line."""
        if not self._entries:
            return f"Nothing was measured, so {self._path} was left as it is."
        self._guard.check(self._path)
        saved = self._saved()
        if not (entries := saved_file.to_save(self._entries, self._path, saved)):
            return f"{self._path} is a baseline, and was left as it is. Delete it to renew it."
        outputs.write(saved_file.merged(entries, saved), self._path)
        if len(entries) < len(self._entries):
            return f"Added {counted(len(entries), 'result')} to the baseline {self._path}"
        return f"Saved in {self._path}"

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        try:
            self._closing = self._save() if self._path else None
        except UsageError as error:
            self._closing = f"error: {error}"
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._entries:
            header, rows = ["test", "median", "95% CI", ""], [*map(_row, self._entries)]
            terminalreporter.section("torchbench")
            terminalreporter.write(
                terminal.render(Document([Table(header, rows, [1, 2], detail=False)]))
            )
        if self._closing:
            terminalreporter.line(self._closing)
