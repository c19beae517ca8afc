"""What surrounds every command that measures a model."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from torchbench_native.cli import delivery
from torchbench_native.cli.flags import options_from
from torchbench_native.options import StoppingOptions

if TYPE_CHECKING:
    from torchbench_native.processes.pool import WorkerPool

_REDRAW_SECONDS = 0.2


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[float], None] | None]:
    """It has no thread: it draws only when called, and the coordinator calls between samples."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    task, drawn = bar.add_task("measuring", total=1), 0.0

    def draw(done: float) -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= _REDRAW_SECONDS:
            bar.start()
            bar.update(task, completed=min(done, 0.99), refresh=True)
            drawn = time.monotonic()

    try:
        yield draw
    finally:
        if drawn:
            bar.stop()


@contextlib.contextmanager
def measuring(
    flags: argparse.Namespace, holds: Collection[str] = ("samples",), inputs: Sequence[str] = ()
) -> Iterator[tuple[StoppingOptions, WorkerPool]]:
    """Checks the outputs first, shows progress, and delivers what was finished before a failure."""
    from torchbench_native.processes.pool import WorkerPool

    delivery.check_files(flags, inputs, holds)
    with delivery.partial_results(flags), _progress_bar() as progress, WorkerPool(0) as pool:
        yield options_from(flags, StoppingOptions, progress=progress), pool
