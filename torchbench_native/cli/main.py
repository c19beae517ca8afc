"""Picks the command, and turns each failure into a sentence and an exit status."""

import atexit
import contextlib
import gc
import signal
import sys
from collections.abc import Iterator, Sequence

from torchbench_native import __version__
from torchbench_native.cli import streams
from torchbench_native.cli.commands import COMMANDS, PROGRAM, module_of, parser_of
from torchbench_native.cli.parser import nearest
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.redaction import redacted
from torchbench_native.text import inert

_INTERNAL_FAULT = 70
_BROKEN_PIPE = 141  # as a shell reports SIGPIPE


def _overview() -> str:
    commands = "".join(f"  {name:<10}{each.question}\n" for name, each in COMMANDS.items())
    return (
        f"usage: {PROGRAM} COMMAND [options]\n\n{commands}\n"
        f"Try `{PROGRAM} run --demo`, or `{PROGRAM} COMMAND --help`.\n"
        f'For completion: eval "$({PROGRAM} --completion bash)", or zsh'
    )


def _dispatch(words: Sequence[str]) -> int:
    if not words or words[0] in ("-h", "--help", "--help-all", "help"):
        if words[1:] and words[1] in COMMANDS:
            return _dispatch([words[1], "--help"])
        print(_overview(), file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    if words[0] == "--version":
        print(__version__)
        return 0
    if words[0] == "--completion":
        from torchbench_native.cli import completion

        print(completion.script(words[1] if words[1:] else None))
        return 0
    if words[0] not in COMMANDS:
        near = nearest(words[0], COMMANDS)
        advice = f"Did you mean {near}?" if near else f"Use one of {', '.join(COMMANDS)}."
        raise UsageError(f"{words[0]!r} is not a command.", advice)
    status: int = module_of(words[0]).execute(parser_of(words[0]).read(words[1:]))
    return status


def _interrupt(number: int, _frame: object) -> None:
    raise KeyboardInterrupt(number)


@contextlib.contextmanager
def _stopping_like_ctrl_c(*names: str) -> Iterator[None]:
    """Context manager that treats the named signals like Ctrl-C.

    A job that reaches its time limit then keeps its finished samples and stops its workers.
    """
    with contextlib.ExitStack() as undo:
        for name in names:
            number = getattr(signal, name, None)  # Windows has no SIGHUP
            # Respect nohup, which ignores SIGHUP.
            if number and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _interrupt)
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Context manager that makes garbage collection rare.

    Imports create many objects and no garbage, and scanning them costs a sixth of a short command.
    """
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # avoids a last scan when the interpreter exits
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _fail(message: str, status: int, details: Sequence[str] = ()) -> int:
    with contextlib.suppress(OSError):  # if stderr is unwritable, only the status reports it
        lines = (inert(redacted(each)) for each in (message, *details))
        print(*lines, sep="\n  ", file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else list(arguments)
    ours = words[: words.index("--")] if "--" in words else words  # the rest may be a script's
    streams.prepare()
    try:
        with _collecting_rarely(), _stopping_like_ctrl_c("SIGTERM", "SIGHUP"):
            status = _dispatch([word for word in ours if word != "--debug"] + words[len(ours) :])
            sys.stdout.flush()
            return status
    except KeyboardInterrupt as stop:
        return _fail("Interrupted.", 128 + int(stop.args[0] if stop.args else signal.SIGINT))
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        return _BROKEN_PIPE
    except Exception as error:
        if "--debug" in ours:
            import traceback

            sys.stderr.write(redacted("".join(traceback.format_exception(error))))
        if isinstance(error, BenchmarkError):
            return _fail(f"error: {error.headline}", error.exit_status, error.details)
        if isinstance(error, MemoryError):
            return _fail("error: Out of memory. Free some, or use fewer samples or results.", 2)
        if isinstance(error, OSError):
            return _fail(f"error: {error}. Check the disk and the permissions.", 2)
        fault = f"{type(error).__name__}: {error}"
        return _fail(f"internal error: {fault}. Please report it with --debug.", _INTERNAL_FAULT)
    finally:
        streams.drop_what_cannot_be_written()
