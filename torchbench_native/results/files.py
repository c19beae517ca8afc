"""Reads saved results, and writes any file so that it is never seen half-written."""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

import msgspec

from torchbench_native.errors import UsageError, require_path
from torchbench_native.results.model import SCHEMA, Result
from torchbench_native.results.streams import CutOffError, open_binary, utf8_chunks
from torchbench_native.text import storable


class _Header(msgspec.Struct):
    """Enough of a file to tell a result from a PEP report."""

    schema: int | None = None
    data: msgspec.Raw = msgspec.Raw()


def looks_like_json(path: str | os.PathLike[str]) -> bool:
    with contextlib.suppress(CutOffError), open_binary(path) as stream:
        head = next(utf8_chunks(stream)).lstrip()
        return head.startswith(b"{") and b'Observer {"' not in head
    return False


def read(path: str | os.PathLike[str]) -> Result:
    """Opens a result saved as .json. Summaries are computed again from its samples."""
    require_path("path", path)
    name = storable(path)
    again = "Restore it, or measure again with -o FILE.json."
    try:
        with open_binary(path) as stream:
            text = b"".join(utf8_chunks(stream))
        if not text.strip():
            raise UsageError(f"{name} is empty.", again)
        if not text.lstrip().startswith(b"{") and b"Observer {" in text:
            raise UsageError(f"{name} is a log, not a result.", "Read it with `parse`.")
        header = msgspec.json.decode(text, type=_Header, strict=False)
        if header.schema is None:
            kind = "neither a result nor a trace from torch.profiler"
            if header.data:
                kind = "a PEP report, which cannot be read back"
            raise UsageError(f"{name} is {kind}.", "Save results with -o FILE.json.")
        if header.schema != SCHEMA:
            cause = f"{name} has schema {header.schema}, and this release reads {SCHEMA}."
            raise UsageError(cause, "Upgrade torchbench_native.")
        return msgspec.json.decode(text, type=Result, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, CutOffError, RecursionError) as error:
        raise UsageError(f"{name} is damaged or is not a result ({error}).", again) from None


def as_json(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"


def _unwritable(path: str | os.PathLike[str], cause: object) -> UsageError:
    advice = "Name a file in a folder that exists and that you may write to."
    return UsageError(f"{storable(path)} cannot be written ({cause}).", advice)


def _resolved(path: str | os.PathLike[str]) -> Path:
    """Follows a link, so that the link survives the rename."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_writable(path: str | os.PathLike[str]) -> None:
    target = _resolved(path)
    try:
        if target.exists() and not target.is_file():
            raise _unwritable(path, "it is a folder" if target.is_dir() else "not a regular file")
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    check_writable(path)
    target = _resolved(path)
    unfinished = target.with_name(f".torchbench-{os.urandom(6).hex()}")
    try:
        with unfinished.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            unfinished.chmod(stat.S_IMODE(target.stat().st_mode))
        unfinished.replace(target)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    finally:
        unfinished.unlink(missing_ok=True)
