"""Redirects all that a process prints, including the output of native libraries."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def output_sent_to(path: str = os.devnull) -> Iterator[None]:
    """Sends standard output and standard error to a file. By default they are discarded."""
    with contextlib.ExitStack() as undo, open(path, "w") as file:
        for stream in (1, 2):
            undo.callback(os.close, kept := os.dup(stream))
            undo.callback(os.dup2, kept, stream)
            os.dup2(file.fileno(), stream)
        yield
