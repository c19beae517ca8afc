"""Rewrites the flags in a message as Python keywords, for callers of the API.

Messages are written once, for the command line: `--max-time 30` becomes `max_time=30`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, ParamSpec

from torchbench_native.errors import BenchmarkError, ModelError
from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    from torchbench_native.results.model import Result

Arguments = ParamSpec("Arguments")

# The flags that are not in options.py, by whether they are switches.
_SWITCHES = ("cold", "isolate", "layers", "limits", "resume", "strict")
_WITH_VALUES = ("baseline", "by", "depth", "path", "phase", "progress-dir", "replicas", "top")
# The words after a flag that are its value, and not the rest of the sentence.
_VALUE = (
    r"[\d.]*\d[\w%]*|\d+x[\w:.]+|[A-Z][A-Z_]*(?:\.\w+)?|\w+\.pt|cpu|cuda(?::\d+)?|meta|relative"
    r"|jit|lite|openvino|onnxruntime|executorch|load|train|generate"
)
_COMMAND_LINE_ONLY = {
    "; --debug shows the traceback": "",
    ", with --debug": "",
    ", or try --demo": "",
}


@functools.cache
def _flags() -> dict[str, tuple[str, bool, tuple[str, ...]]]:
    """Maps each flag to its keyword, whether it is a switch, and its choices."""
    from torchbench_native import options  # slow to import, and most texts name no flag

    names = (*_SWITCHES, *_WITH_VALUES)
    found = {name: (name.replace("-", "_"), name in _SWITCHES, tuple[str, ...]()) for name in names}
    for each in options.options_in(*options.Options.__subclasses__()):
        found[each.flag] = each.name, isinstance(each.default, bool), tuple(each.choices or ())
    return found | {"prompt-len": ("prompt_len", False, ())}


def _literal(value: str) -> str:
    if value.endswith("%"):
        return f"{float(value[:-1]) / 100:g}"
    is_placeholder = bool(re.fullmatch(r"[A-Z_]+(\.\w+)?", value)) and value != "HEAD"  # FILE
    return value if is_placeholder or re.fullmatch(r"[\d.]+", value) else repr(value)


def _keyword(found: re.Match[str]) -> str:
    if found["flag"] not in _flags():
        return found[0]
    (name, is_switch, choices), word = _flags()[found["flag"]], found["word"] or ""
    if is_switch and word in ("true", "false"):
        return f"{name}={word.capitalize()}"
    if found.string.startswith(":", found.end()) and not word:  # the flag is a label
        return name
    rest = f" {word}" if word else ""
    if is_switch:
        return f"{name}=True{rest}"
    if name == "imports" and word and found.string[found.end() :].startswith((",", ".")):
        return f"{name}=[{word!r}]"
    if name == "arguments" and "=" in word:
        return "{}={{{!r}: {}}}".format(name, *word.split("=", 1))
    if word in choices or "=" in word or re.fullmatch(_VALUE, word):
        return f"{name}={_literal(word)}"
    return f"{name}={rest}"


def as_keywords(text: str, names: Iterable[str] = ()) -> str:
    """Rewrites the flags in `text` as keywords, except in `names` and in commands in backticks."""
    for clause, instead in _COMMAND_LINE_ONLY.items():
        text = text.replace(clause, instead)
    kept = "".join(f"{re.escape(name)}|" for name in names if "--" in name)
    flag = r"(?<![\w-])--(?P<flag>[a-z][a-z\d-]*)(?: (?P<word>\w(?:(?:[\w:.=-]|,(?=\w))*[\w%])?))?"
    return re.sub(f"{kept}`[^`]*`|{flag}", _keyword, text)


def _reword_result(result: Result) -> None:
    names = [each.name for each in result.benchmarks]
    result.notices = [
        Notice(each.code, as_keywords(each.message, names), as_keywords(each.advice, names))
        for each in result.notices
    ]
    for comparison in result.comparisons:
        comparison.advice = as_keywords(comparison.advice)


def _reword_error(error: BenchmarkError) -> None:
    if not isinstance(error, ModelError):  # a ModelError's cause quotes the model's own error
        error.cause = as_keywords(error.cause)
    error.advice = as_keywords(error.advice)
    error.args = error.cause, error.advice, error.details
    if error.result is not None:
        _reword_result(error.result)


def names_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function of the API, so that its errors and notices name keywords."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            result = function(*args, **kwargs)
        except BenchmarkError as error:
            _reword_error(error)
            raise
        _reword_result(result)
        return result

    return call
