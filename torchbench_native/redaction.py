"""Hides secrets, because models are opened with tokens, and results and errors get shared.

An argument's value is hidden if its name suggests a secret, at any depth. Those values, and the
values of environment variables with such names, are also hidden wherever a text repeats them.
"""

import os
import re
import shlex
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

HIDDEN = "(hidden)"
# The patterns are compiled at first use, because every process imports this module.
_CREDENTIAL = (
    r"passw(or)?d|passphrase|secret|credential|authori[sz]ation|cookie"
    r"|(api|access|account|private|license)[_-]?key"
)
_SPECIAL_TOKEN = r"(?i)(pad|bos|eos|unk|sep|cls|mask|class)_?token$"
# A bare `key` is not included, because in running text it usually refers to attention or a state
# dict.
_SURELY_SECRET = rf"(?i){_CREDENTIAL}|(token|auth)$"
_MAY_BE_SECRET = rf"{_SURELY_SECRET}|key$|(^|[_.-])(pass|pwd|sig|signature|jwt)$"
# With a number, such a name is a count or an id, as in `max_new_tokens`.
_ABOUT_TOKENS = r"(?i)(^|[_.-])tokens?([_.-]|$)"
# A password may hold a slash. Digits and a slash after the colon are a port and a path.
_URL_USER = r"(?<=://)(?:[^\s/]+|[^\s/:]+:(?!\d*/)\S+?)(?=@)"
_URL_QUERY = r"(?<=[?&;])([\w.-]+)=([^\s&;#'\"]+)"
_NAME = r"""(?<![\w.-])([\w.-]+)(['"]?: ?|=)"""
_VALUE = r"""\(hidden\)|'[^']*'|"[^"]*"|((?i:bearer|basic) )?[^\s,;&@'")}\]]+"""
# Also matches an input's shape.
_NO_SECRET = r"True|False|None|\d[\d.]*(x\d[\d.]*)+(:\S*)?"
_WELL_KNOWN = (
    r"\b(hf_[A-Za-z]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|sk-[\w-]{32,}"
    r"|AKIA[A-Z0-9]{16})|(?<=Bearer )[\w.~+/=-]{8,}"
)
# Shorter values would match ordinary words and numbers.
_SHORTEST, _SHORTEST_WITHIN_A_WORD = 4, 8
_DEEPEST = 32
_known: set[str] = set()


def _is_secret(name: object, pattern: str = _MAY_BE_SECRET) -> bool:
    return (
        isinstance(name, str)
        and bool(re.search(pattern, name))
        and not re.search(_SPECIAL_TOKEN, name)
    )


def _holds_a_secret(name: object, value: object) -> bool:
    """Whether an argument is a secret, judging by its name and the type of its value."""
    if _is_secret(name):
        return True
    parts = [part for _, part in _named_parts(value)] or [value]
    is_text = any(isinstance(each, str | bytes) for each in parts)
    return is_text and _is_secret(name, _ABOUT_TOKENS)


def _is_a_switch(value: object) -> bool:
    """Whether a value is a switch such as `token=True`, which is not itself a secret."""
    return value is None or isinstance(value, bool)


def _named_parts(value: object) -> list[tuple[object, object]]:
    """Returns (name, value) pairs. In a sequence such as ["--token", x], an item names the next."""
    if isinstance(value, Mapping):
        return [*value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        pairs = pairwise([None, *value])
        return [
            (a if isinstance(a, str) and re.fullmatch(r"[\w.-]+", a) else None, b) for a, b in pairs
        ]
    return []


def _assignments(text: str, in_an_argument: bool) -> Iterator[re.Match[str]]:
    """The values in `token=abc`, `'token': 'abc'` and `password: abc`."""
    for name in re.finditer(_NAME, text):
        is_prose = name[2].startswith(":")  # as in "unexpected token: )"
        if is_prose and not in_an_argument:
            is_secret = bool(re.search(rf"(?i)({_CREDENTIAL})$", name[1]))
        else:
            is_secret = _is_secret(name[1], _MAY_BE_SECRET if in_an_argument else _SURELY_SECRET)
        value = re.compile(_VALUE).match(text, name.end()) if is_secret else None
        if value and not re.fullmatch(_NO_SECRET, value[0]):
            yield value


def _secrets_in(value: object, is_secret: bool, depth: int = 0) -> Iterator[str]:
    if depth <= _DEEPEST and (parts := _named_parts(value)):
        for name, part in parts:
            yield from _secrets_in(part, is_secret or _holds_a_secret(name, part), depth + 1)
    elif isinstance(value, str | bytes | int | float) and not _is_a_switch(value):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        if is_secret:
            yield from (text, repr(text)[1:-1], urllib.parse.quote(text, safe=""))
        yield from (user.split(":", 1)[-1] for user in re.findall(_URL_USER, text))
        yield from (own for name, own in re.findall(_URL_QUERY, text) if _is_secret(name))
        yield from (each[0].strip("'\"") for each in _assignments(text, in_an_argument=True))


def remember(arguments: Mapping[str, object]) -> None:
    """Records the secrets among these arguments, so that this process hides them in any text."""
    _known.update(each for each in _secrets_in(arguments, False) if len(each) >= _SHORTEST)


def _of_the_environment() -> Iterator[str]:
    for name, value in os.environ.items():
        is_secret = _is_secret(name) and name != "PWD" and not os.path.isabs(value)
        if is_secret and len(value) >= _SHORTEST_WITHIN_A_WORD:
            yield value


def _without_evident_secrets(text: str, in_an_argument: bool) -> str:
    text = re.sub(_WELL_KNOWN, HIDDEN, re.sub(_URL_USER, HIDDEN, text))
    text = re.sub(_URL_QUERY, lambda m: f"{m[1]}={HIDDEN}" if _is_secret(m[1]) else m[0], text)
    pieces, end = [], 0
    for value in _assignments(text, in_an_argument):
        if value.start() >= end:
            pieces += [text[end : value.start()], HIDDEN]
            end = value.end()
    return "".join([*pieces, text[end:]])


def redacted(text: str, is_a_name: bool = False) -> str:
    """Returns a text with its secrets hidden.

    Short secrets are not searched for in a name, which must stay the same from run to run.
    """
    for secret in sorted({*_known, *_of_the_environment()}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_WITHIN_A_WORD:
            text = text.replace(secret, HIDDEN)
        elif not is_a_name:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
    return _without_evident_secrets(text, in_an_argument=False)


class _Text(str):
    """A string whose repr has no quotes."""

    def __repr__(self) -> str:
        return str(self)


def _masked(name: object, value: object, depth: int = 0) -> object:
    if (_holds_a_secret(name, value) and not _is_a_switch(value)) or depth > _DEEPEST:
        return _Text(HIDDEN)
    if isinstance(value, str):
        return _without_evident_secrets(redacted(value, is_a_name=True), in_an_argument=True)
    parts = _named_parts(value)
    masked = [_masked(key, part, depth + 1) for key, part in parts]
    if [*map(repr, masked)] == [repr(part) for _, part in parts]:
        # An object's repr may still show a secret field.
        text = redacted(repr(value), is_a_name=True)
        return _Text(text if parts else _without_evident_secrets(text, in_an_argument=True))
    if isinstance(value, Mapping):
        return dict(zip(value, masked, strict=True))
    return tuple(masked) if isinstance(value, tuple) else masked


def shown_command(words: Sequence[str]) -> str:
    """A command line with its secrets hidden, which are then hidden in any other text too."""
    values = [int(each) if each.isdecimal() else each for each in words]
    shown = []
    for (name, value), word in zip(_named_parts(values), words, strict=True):
        is_a_value = isinstance(name, str) and name.startswith("-") and not word.startswith("--")
        if is_a_value and _holds_a_secret(name, value) and word.lower() not in ("true", "false"):
            remember({str(name): value})
            shown.append(HIDDEN)
        else:
            remember({"": word})
            text = _without_evident_secrets(redacted(word, is_a_name=True), in_an_argument=True)
            shown.append(shlex.quote(text) if re.search(r"\s", text) or not text else text)
    return " ".join(shown)


def shown_value(name: object, value: object) -> str:
    """The repr of an argument, with its secrets hidden."""
    # Fast path, because an input may hold thousands of numbers.
    if isinstance(value, int | float) and not _is_secret(name):
        return repr(value)
    return redacted(repr(_masked(name, value)), is_a_name=True)
