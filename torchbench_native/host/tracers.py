"""Pauses coverage and debuggers, whose callbacks would run for every timed line of Python."""

import contextlib
import sys
from collections.abc import Iterator

_MONITORING_TOOLS = range(6)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if monitoring := getattr(sys, "monitoring", None):  # new in Python 3.12
            for tool in _MONITORING_TOOLS:
                if tool != monitoring.PROFILER_ID and monitoring.get_tool(tool):
                    undo.callback(monitoring.set_events, tool, monitoring.get_events(tool))
                    monitoring.set_events(tool, 0)
        # Both settrace calls are made in this frame, because coverage keeps a stack of the frames
        # that it has seen.
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(tracer)
