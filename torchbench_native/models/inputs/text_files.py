"""Reads examples of text: plain lines, JSON Lines, or a JSON array. It needs no torch."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.results.streams import CutOffError, open_binary, utf8_chunks
from torchbench_native.text import listed

Texts = tuple[str, ...]  # one example: a single text, or a pair

_MOST_BYTES = 1 << 26  # read from a file
_MOST_CHARACTERS = 1_000_000  # per example
_TEXT_KEYS = ("text", "prompt", "sentence", "content")
_PAIR_KEYS = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("question", "sentence"),
    ("query", "passage"),
    ("query", "document"),
    ("query", "text"),
)
_ID = re.compile(r"(?i)(^|_)(u?u?id|label|url|path|file_?name)$")


def _too_long(place: str) -> UsageError:
    cause = f"{place} has more than {_MOST_CHARACTERS:,} characters, which is the limit."
    return UsageError(cause, "Put one example on each line, as `fold -s -w 2000` does.")


def _head_of(path: str) -> tuple[bytes, bool]:
    """Returns the start of a file, in whole lines, and whether that is the whole file."""
    content = bytearray()
    with open_binary(path) as stream:
        for chunk in utf8_chunks(stream):
            content += chunk
            if len(content) > _MOST_BYTES:
                return bytes(content[: max(map(content.rfind, (b"\n", b"\r"))) + 1]), False
    return bytes(content), True


def _said_in(content: object, place: str) -> list[str]:
    """The texts of a chat message, whose content may be a list of parts."""
    if content is None or isinstance(content, str):
        return [content] if content else []
    texts = []
    for part in content if isinstance(content, list) else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if not isinstance(text, str):
            kind = part.get("type", "unnamed") if isinstance(part, dict) else type(part).__name__
            cause = f"{place} has a message with a part that is not text ({kind})."
            raise UsageError(cause, "Give messages of text only.")
        texts.append(text)
    return texts


def _chat_in(turns: list[Any], place: str) -> str:
    texts = []
    for turn in turns:
        content = turn.get("content", turn.get("value")) if isinstance(turn, dict) else turn
        texts += _said_in(content, place)
        if isinstance(turn, dict) and turn.get("tool_calls"):
            texts.append(json.dumps(turn["tool_calls"], ensure_ascii=False))
    if not texts:
        raise UsageError(f"{place} has messages without text.", 'Put the text under "content".')
    return "\n".join(texts)


def _is_chat(value: object) -> bool:
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(isinstance(t, dict) and {"role", "from"} & t.keys() for t in turns)


def _texts_in(record: object, place: str) -> Texts:
    fields: dict[str, Any] = record if isinstance(record, dict) else {"text": record}
    for keys in _PAIR_KEYS:
        if all(isinstance(fields.get(key), str) for key in keys):
            return tuple(fields[key] for key in keys)
    for key in (*_TEXT_KEYS, "messages", "conversations"):
        if isinstance(value := fields.get(key), str):
            return (value,)
        if _is_chat(value) or (key == "messages" and isinstance(value, list)):
            return (_chat_in(fields[key], place),)
    # A field with any other name is used only if it is the only one, apart from numbers and ids.
    rest = [k for k, v in fields.items() if isinstance(v, str | list | dict) and not _ID.search(k)]
    if len(rest) == 1 and isinstance(text := fields[rest[0]], str):
        return (text,)
    held = f"several fields that may be the text: {listed(rest)}" if rest[1:] else "no text"
    advice = 'Put the text to use under "text", and the second text of a pair under "text_pair".'
    raise UsageError(f"{place} has {held}.", advice)


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        advice = "Write one record on each line, or one array of records in a .json file."
        raise UsageError(f"{place} is not JSON ({error}).", advice) from None


def _records(path: str, name: str) -> Iterator[tuple[object, str]]:
    """Yields each record with a description of its position, for error messages."""
    suffixes = set(Path(path.lower()).suffixes)
    content, is_whole = _head_of(path)
    if ".json" in suffixes and not is_whole and content.lstrip()[:1] in (b"[", b""):
        cause = f"{name} is a JSON array of more than {_MOST_BYTES >> 20} MiB, which is the limit."
        raise UsageError(cause, "Keep fewer records, or write one on each line of a .jsonl file.")
    if not content and not is_whole:
        raise _too_long(f"Line 1 of {name}")
    if ".json" in suffixes:
        whole = None
        # A .json file may hold JSON Lines.
        with contextlib.suppress(json.JSONDecodeError, RecursionError):
            whole = json.loads(content.decode())
        if whole is not None:
            records = whole if isinstance(whole, list) and not _is_chat(whole) else [whole]
            yield from ((each, f"Record {n} of {name}") for n, each in enumerate(records, start=1))
            return
    is_json = bool(suffixes & {".jsonl", ".ndjson", ".json"})
    for number, stored in enumerate(content.splitlines(), start=1):
        if (line := stored.decode().strip("\x1a")).strip():
            place = f"Line {number} of {name}"
            yield _parsed(line, place) if is_json else line, place


def examples_in(path: str, name: str) -> Iterator[Texts]:
    """Yields the texts of each example. Either all examples are pairs, or none is."""
    width = None
    try:
        for record, place in _records(path, name):
            texts = tuple(each.strip() for each in _texts_in(record, place))
            if sum(map(len, texts)) > _MOST_CHARACTERS:
                raise _too_long(place)
            if not any(texts):
                continue
            if len(texts) != (width := width or len(texts)):
                cause = f"{place} {'is' if texts[1:] else 'is not'} a pair of texts, "
                raise UsageError(f"{cause}unlike those before it.", "Give pairs only, or none.")
            yield texts
    except (UnicodeDecodeError, CutOffError) as error:
        advice = "Save it as UTF-8, with one example on each line."
        raise UsageError(f"{name} is not UTF-8 text ({error}).", advice) from None
