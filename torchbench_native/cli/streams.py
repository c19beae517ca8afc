"""Handles a standard output or standard error that is closed or cannot be written."""

import contextlib
import io
import os
import sys


def _stand_in(descriptor: int, mode: int) -> io.TextIOWrapper:
    """Opens /dev/null on a closed descriptor.

    Otherwise the next file or socket would get that descriptor, and receive the output.
    """
    if (opened := os.open(os.devnull, mode)) != descriptor:
        os.dup2(opened, descriptor)
        os.close(opened)
    os.set_inheritable(descriptor, True)
    return open(descriptor, "w", closefd=False)


def prepare() -> None:
    """Replaces closed standard streams.

    Writing to a closed standard output then fails like a full disk, after the -o files are saved.
    """
    if sys.stdout is None:
        sys.stdout = _stand_in(1, os.O_RDONLY)
    if sys.stderr is None:
        sys.stderr = _stand_in(2, os.O_WRONLY)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_what_cannot_be_written() -> None:
    """Discards output that cannot be flushed.

    Otherwise the interpreter would retry on exit, and change the exit status to 120.
    """
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                _stand_in(stream.fileno(), os.O_WRONLY)
