"""The `torchbench` fixture and its options. docs/ci.md describes them.

pytest imports this file at every start, so everything else is imported lazily.
"""

from __future__ import annotations

import tempfile
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from torchbench_native.pytest_plugin.fixture import Torchbench
    from torchbench_native.pytest_plugin.summary import Summary

_SUMMARY = "torchbench-summary"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("torchbench", "timing PyTorch models").addoption
    for name, help in {
        "disable": "call each model once, without timing or assertions",
        "enable": "override --torchbench-disable",
        "skip": "skip the tests that use the torchbench fixture",
        "only": "skip all other tests; overrides --torchbench-skip",
    }.items():
        add(f"--torchbench-{name}", action="store_true", help=help)
    add("--torchbench-json", metavar="FILE.json", help="save all results as one file")
    add(
        "--torchbench-max-time",
        metavar="SECONDS",
        help="time limit for measurements that do not set max_time",
    )


def _summary(config: pytest.Config) -> Summary:
    from torchbench_native.pytest_plugin.summary import Summary

    if not config.pluginmanager.has_plugin(_SUMMARY):
        config.pluginmanager.register(Summary(config), _SUMMARY)
    summary: Summary = config.pluginmanager.get_plugin(_SUMMARY)  # type: ignore[assignment]
    return summary


class _Controller:
    """Hooks for the process that shows the results. Under xdist, worker processes run the tests."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._locks = config, ""

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not self._locks:
            folder = tempfile.TemporaryDirectory(prefix="torchbench-locks-")
            self._config.add_cleanup(folder.cleanup)
            self._locks = folder.name
        node.workerinput["torchbench_locks"] = self._locks

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for entry in getattr(report, "torchbench", ()):
            _summary(self._config).add(entry)


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        return
    config.pluginmanager.register(_Controller(config))
    if config.getoption("torchbench_json") or config.getoption("torchbench_max_time"):
        _summary(config)  # validates these options before any test runs


def _uses_fixture(item: pytest.Item) -> bool:
    return "torchbench" in getattr(item, "fixturenames", ())


def _is_disabled(config: pytest.Config) -> bool:
    return config.getoption("torchbench_disable") and not config.getoption("torchbench_enable")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    only = config.getoption("torchbench_only")
    if only or config.getoption("torchbench_skip"):
        skip = pytest.mark.skip(reason="--torchbench-only" if only else "--torchbench-skip")
        for item in (each for each in items if _uses_fixture(each) != only):
            item.add_marker(skip)


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if not hasattr(config, "workerinput") or _is_disabled(config):
        return
    if timed := [*filter(_uses_fixture, session.items)]:
        from torchbench_native.pytest_plugin.exclusion import Exclusion

        config.pluginmanager.register(Exclusion(config.workerinput["torchbench_locks"], timed))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.when == "teardown" and (entries := getattr(item, "torchbench_entries", None)):
        report.torchbench = entries  # xdist sends a report's attributes along


@pytest.fixture
def torchbench(request: pytest.FixtureRequest) -> Torchbench:
    """Times a PyTorch model. It also has assert_no_slower and assert_within."""
    from torchbench_native.pytest_plugin.fixture import Torchbench

    config, item = request.config, request.node
    if hasattr(config, "workerinput") and not _uses_fixture(item) and not _is_disabled(config):
        cause = "Under xdist, a test runs alone only if it takes `torchbench` as an argument."
        pytest.fail(f"{cause} Add the argument, or pass -n 0.", pytrace=False)
    item.torchbench_entries = []  # item.stash would break every run under pytest 6
    max_time = config.getoption("torchbench_max_time")
    return Torchbench(item.nodeid, item.torchbench_entries, _is_disabled(config), max_time)
