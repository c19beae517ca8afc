"""The language of --input, which docs/models.md describes. Parsing needs no torch."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from torchbench_native.errors import UsageError

MOST_SHAPES = 256
_SHAPES_WITHOUT_A_STEP = 16
_DEEPEST = 32

ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_DTYPES = {
    "float32": "float fp32 f32",
    "float64": "double fp64 f64",
    "float16": "half fp16 f16",
    "bfloat16": "bf16",
    "int64": "long int64_t i64",
    "int32": "int int32_t i32",
    "int16": "short",
    "int8": "int8_t",
    "uint8": "uint8_t byte u8",
    "bool": "",
    "complex64": "cfloat",
}
_DTYPE_NAMES = {alias: name for name, more in _DTYPES.items() for alias in (name, *more.split())}
_CONSTANTS = {"true": True, "false": False, "none": None}

_DIM = r"\d{1,18}(?:\.\.\d{1,18}(?:/\d{1,18})?)?"
_TIMES = r"\s*[xX\u00d7*]\s*"
_LISTED = rf"{_DIM}(?:(?:\s*,\s*|\s+){_DIM})*\s*,?"
_ENDS = r"(?=\s*(?:[:,\])}]|$))"
_BRACKETED = (
    rf"(?:torch\.Size)?\(\s*\[\s*{_LISTED}\s*\]\s*\)|\(\s*(?:{_LISTED})?\s*\)|\[\s*{_LISTED}\s*\]"
)
_NESTED_SHAPE = re.compile(rf"(?:{_BRACKETED}|{_DIM}(?:{_TIMES}{_DIM})*){_ENDS}")
_WHOLE_SHAPE = re.compile(rf"{_LISTED}(?=\s*(?::|$))")
_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_QUOTED = re.compile(r"\"([^\"]*)\"|'([^']*)'")
_WORD = re.compile(r"[^,:\[\](){}]+")
# A list, which has no key as a dict does, or a range that multiplies. Each makes a sweep.
LIST_OF_INPUTS = re.compile(r"(\{[^{}:=\"']*,[^{}:=\"']*\}|\d+\.\.\d+/[xX*]\d+)")
_TWO_WORDS = re.compile(r"[^\W\d_]{2}[,.;!?]?\s+[^\W_]|^[^\W\d_]\s+[^\W\d_]{2}")
_PROSE = re.compile(r"([^\W\d_]{2}|[\])])\s+[^\W\d_]{2}")  # as in "[CLS] hello"; no input has this
# A file's inputs have names such as past_key_values.0.key, input:0 and onnx::Gemm_0.
_KEYWORD = re.compile(r"\s*(?!(?:str|int|float):[^:])([\w/][\w.:/-]*)\s*=")


@dataclass(frozen=True)
class Tensor:
    """The description of a tensor. Each dimension lists the sizes that it cycles through."""

    dims: tuple[tuple[int, ...], ...]
    dtype: str | None = None
    bounds: tuple[float, float] | None = None
    channels_last: bool = False

    def shape(self, turn: int) -> tuple[int, ...]:
        return tuple(sizes[turn % len(sizes)] for sizes in self.dims)


@dataclass(frozen=True)
class File:
    """An input that is read from disk. `options` has the size and dtype asked for."""

    path: str
    options: Tensor


@dataclass(frozen=True)
class BareInteger:
    """An integer, which is a scalar unless the model would then get no tensor at all."""

    value: int


@dataclass(frozen=True)
class Inputs:
    """A model's inputs. If `given` is False, the model's own example inputs are used."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    given: bool = False
    bundled: int | None = None
    from_text: bool = False
    # Whether the shapes already have the batch size, on any axis. Progress folders hold a hash of
    # this class's repr, so a new field must stay out of the repr.
    is_batched: bool = field(default=False, repr=False)
    stored: str | None = None  # a file that we saved, with several calls' arguments

    @property
    def turns(self) -> int:
        """How many different shapes the ranges make."""
        nodes = leaves([self.args, self.kwargs]) if self.from_text else ()
        tensors = (node for node in nodes if isinstance(node, Tensor))
        return max((len(sizes) for tensor in tensors for sizes in tensor.dims), default=1)


def dtype_named(text: str, floating: bool = False) -> str:
    allowed = [name for name in _DTYPES if not floating or "float" in name]
    name = _DTYPE_NAMES.get(text.strip().lower().removeprefix("torch."))
    if name is None or name not in allowed:
        raise UsageError(
            f"{text!r} is not a valid dtype here.", f"Use one of {', '.join(allowed)}."
        )
    return name


def leaves(node: Any) -> Iterator[Any]:
    if isinstance(node, list | tuple | dict):
        for child in node.values() if isinstance(node, dict) else node:
            yield from leaves(child)
    else:
        yield node


def with_files_in(folder: str, inputs: Inputs) -> Inputs:
    """Makes file paths absolute, for a process that has another working folder."""

    def placed(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: placed(child) for key, child in node.items()}
        if isinstance(node, list | tuple):
            return type(node)(map(placed, node))
        return (
            replace(node, path=os.path.join(folder, node.path)) if isinstance(node, File) else node
        )

    if not inputs.from_text:
        return inputs
    return replace(inputs, args=placed(inputs.args), kwargs=placed(inputs.kwargs))


class _Parser:
    """Reads one --input by recursive descent."""

    def __init__(self, text: str, whole: str) -> None:
        self.text, self.whole, self.position = text.strip(), whole, 0

    def fail(self, cause: str, more: str = "") -> NoReturn:
        raise UsageError(
            f"The input {self.whole[:200]!r} cannot be read: {cause}.",
            "Write it like 1x3x224x224, ids=1x128:int64:0..30521, [1x4, 1x8], 0.5 or image.png."
            + more,
        )

    def take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        while self.text[self.position : self.position + 1].isspace():
            self.position += 1
        if found := re.compile(pattern).match(self.text, self.position):
            self.position = found.end()
        return found

    def parse(self) -> Any:
        # At the top level, a path may hold any character, and a shape with commas needs no
        # brackets.
        cuts = [len(self.text), *(m.start() for m in re.finditer(":", self.text))]
        path = next((self.text[:cut] for cut in cuts if _is_data_file(self.text[:cut])), None)
        if path is not None:
            self.position = len(path)
            node: Any = self.file(path)
        elif not self.text.isdigit() and (shape := self.take(_WHOLE_SHAPE)):
            node = self.tensor(shape[0])
        else:
            node = self.value(0)
        if not self.take("$"):
            self.fail(f"{self.text[self.position :][:20]!r} was not expected")
        return node

    def value(self, depth: int) -> Any:
        if depth > _DEEPEST:
            self.fail(f"it is nested more than {_DEEPEST} deep")
        if bare := self.take(r"\d{1,18}(?=\s*(?:[,\])}]|$))"):
            return BareInteger(int(bare[0]))
        if shape := self.take(_NESTED_SHAPE):
            return self.tensor(shape[0])
        if self.take(r"\["):
            return self.sequence(r"\]", lambda: self.value(depth + 1))
        if self.take(r"\("):
            return tuple(self.sequence(r"\)", lambda: self.value(depth + 1)))
        if self.take(r"\{"):
            return dict(self.sequence(r"\}", lambda: (self.key(), self.value(depth + 1))))
        return self.word()

    def sequence(self, closer: str, item: Callable[[], Any]) -> list[Any]:
        items = []
        while not self.take(closer):
            items.append(item())
            if not self.take(rf",|(?={closer})"):
                self.fail(f"a comma or {closer[-1]} is missing")
        return items

    def key(self) -> str:
        found = self.take(_QUOTED) or self.take(r"([\w.-]+)")
        if not found or not self.take("[:=]"):
            self.fail("a dict needs `key: value`")
        return found[found.lastindex or 0]

    def word(self) -> Any:
        if quoted := self.take(_QUOTED):
            text = quoted[quoted.lastindex or 0]
            return self.file(text) if _is_data_file(text) else text
        if typed := self.take(rf"(int):\s*([+-]?\d{{1,18}}){_ENDS}|float:\s*({_NUMBER})"):
            return int(typed[2]) if typed[1] else float(typed[3])
        if self.take("str:"):
            return found[0].strip() if (found := self.take(_WORD)) else ""
        if (found := self.take(_WORD)) is None:
            self.fail("a value is missing")
        word = found[0].strip()
        if word.lower() in _CONSTANTS:
            return _CONSTANTS[word.lower()]
        if re.fullmatch(_NUMBER, word):
            return int(word) if re.fullmatch(r"[+-]\d{1,18}", word) else float(word)
        if not word.lower().endswith(ARRAY_SUFFIXES + IMAGE_SUFFIXES):
            cause = f"{word[:40]!r} is not a shape, a number or a supported kind of file"
            self.fail(
                cause, " For a string, write str:TEXT. For text to tokenise, use --data FILE."
            )
        if not _is_data_file(word):
            self.fail(f"the file {word} does not exist")
        return self.file(word)

    def file(self, path: str) -> File:
        resized = self.take(rf":\s*(\d{{1,18}}(?:{_TIMES}\d{{1,18}})+)")
        return File(os.path.expanduser(path), self.tensor(resized[1] if resized else ""))

    def sizes(self, text: str) -> tuple[int, ...]:
        first, *rest = map(int, re.findall(r"\d+", text))
        if not rest:
            return (first,)
        last, step = rest[0], rest[1] if len(rest) > 1 else None
        if last < first or step == 0:
            self.fail(f"the range {text} is empty")
        if step is None:
            gaps = max(1, min(last - first, _SHAPES_WITHOUT_A_STEP - 1))
            return tuple(sorted({first + (last - first) * i // gaps for i in range(gaps + 1)}))
        if (last - first) // step >= MOST_SHAPES:
            self.fail(f"the range {text} has more than {MOST_SHAPES} sizes")
        return tuple(range(first, last + 1, step))

    def tensor(self, shape: str) -> Tensor:
        dims = tuple(self.sizes(dim) for dim in re.findall(_DIM, shape))
        dtype, bounds, channels_last = None, None, False
        while self.take(":"):
            option = found[0].strip().lower() if (found := self.take(_WORD)) else ""
            if span := re.fullmatch(rf"({_NUMBER})\.\.({_NUMBER})", option):
                bounds = float(span[1]), float(span[2])
                if not -(2**62) < bounds[0] <= bounds[1] < 2**62:
                    self.fail(f"the range of values {option} is empty or too wide")
            elif option in ("ones", "zeros"):
                bounds = (1, 1) if option == "ones" else (0, 0)
            elif option in ("channels_last", "contiguous_format"):
                channels_last = option == "channels_last"
            elif option.removeprefix("torch.") in _DTYPE_NAMES:
                dtype = dtype_named(option)
            else:
                self.fail(f"{option!r} is not a dtype, LOW..HIGH, ones, zeros or channels_last")
        return Tensor(dims, dtype, bounds, channels_last)


def _is_data_file(text: str) -> bool:
    known = text.lower().endswith(ARRAY_SUFFIXES + IMAGE_SUFFIXES)
    return known and os.path.isfile(os.path.expanduser(text))


def is_sentence(text: str) -> bool:
    """Whether a text that is no valid input was meant as plain words, and is not a mistake."""
    looks_like_an_input = re.match(rf"\s*(\w+=)?(torch\.|\d+{_TIMES}\d)", text) or (
        re.match(r"\s*(\w+=)?([\[({]|\d+[,:]\d)", text) and not _PROSE.search(text)
    )
    names_a_file = text.lower().partition(":")[0].endswith(ARRAY_SUFFIXES + IMAGE_SUFFIXES)
    return not (looks_like_an_input or names_a_file)


def _parsed(text: str, whole: str) -> Any:
    try:
        return _Parser(text, whole).parse()
    except UsageError:
        if _TWO_WORDS.search(text) and is_sentence(text):
            return text
        if LIST_OF_INPUTS.search(text):
            cause = f"The input {whole[:200]!r} holds a list, which makes a sweep."
            raise UsageError(cause, "Use `run`, `generate`, `train` or `compare`.") from None
        raise


def parse_inputs(texts: Sequence[str]) -> Inputs:
    args, kwargs = [], {}
    for text in texts:
        keyword = None if _is_data_file(text) else _KEYWORD.match(text)
        node = _parsed(text[keyword.end() :] if keyword else text, text)
        if keyword is None:
            args.append(node)
        elif keyword[1] in kwargs:
            raise UsageError(f"The input {keyword[1]} is given twice.", "Give it only once.")
        else:
            kwargs[keyword[1]] = node
    return Inputs(tuple(args), kwargs, given=bool(texts), from_text=True)


def are_shapes(values: Sequence[object]) -> bool:
    """Whether the values are shapes such as "1x8:int64", and not a model's own string arguments."""
    texts = [each for each in values if isinstance(each, str)]
    if len(texts) < len(values) or not any(re.search(rf"\d{_TIMES}\d", each) for each in texts):
        return False
    try:
        inputs = parse_inputs(texts)
    except UsageError:  # a mistyped shape should be reported as a bad shape
        return all(re.fullmatch(rf"(\w+=)?\d+{_TIMES}\d\S*", each) for each in texts)
    return all(isinstance(node, Tensor) for node in leaves([inputs.args, inputs.kwargs]))
