"""What --help and --help-all print. docs/reference.md has the same flags, in the same groups."""

import textwrap
from collections.abc import Collection, Sequence
from typing import NamedTuple

_WIDTH, _COLUMN = 80, 26
OWN_GROUP = "options"  # for any flag that is in none of these
_GROUPS = {
    "the model": "model demo arg checkpoint checkpoint-key hub-revision random-weights "
    "trust-remote-code runtime mmap allow-pickle method import library",
    "its inputs": "input batch-size seq-len prompt-len data seed",
    "how it runs": "device dtype autocast compile compile-mode optimize provider threads python "
    "train flush-l2",
    "training and generation": "optimizer loss accumulate new-tokens cache",
    "how long to measure": "iter warmup processes max-time precision timeout",
    "which rows to show": "by path depth top threshold",
    "output": "output format print-output report-pep debug help help-all",
    "as in speed_benchmark_torch": "input-dims input-type input-memory-format use-bundled-input "
    "no-inputs use-caching-allocator",
}


class Flag(NamedTuple):
    """A flag as the help shows it. A flag without names is a positional argument."""

    names: Sequence[str]
    value: str
    help: str
    is_switch: bool = False

    @property
    def key(self) -> str:
        return next((each[2:] for each in self.names if each.startswith("--")), "")

    def written(self, in_full: bool) -> str:
        if not in_full:  # the short help omits aliases and a switch's values
            name = self.names[0] if self.names else ""
            return f"{name} {'' if self.is_switch else self.value}".strip()
        return ", ".join(f"{name} {self.value}".strip() for name in self.names) or self.value


def grouped(flags: Sequence[Flag]) -> dict[str, list[Flag]]:
    found: dict[str, list[Flag]] = {title: [] for title in ("arguments", OWN_GROUP, *_GROUPS)}
    for flag in flags:
        titles = (title for title, keys in _GROUPS.items() if flag.key in keys.split())
        found[next(titles, OWN_GROUP) if flag.names else "arguments"].append(flag)
    return {title: own for title, own in found.items() if own}


def _entry(flag: Flag, in_full: bool) -> list[str]:
    name, indent = f"  {flag.written(in_full)}", " " * _COLUMN
    lines = textwrap.wrap(
        flag.help, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    if lines and len(name) + 2 <= _COLUMN:
        return [name + lines[0][len(name) :], *lines[1:]]
    return [name, *lines]


def text(
    program: str,
    description: str,
    examples: Sequence[str],
    flags: Sequence[Flag],
    only: Collection[str] | None,
) -> str:
    """Returns the help text. If `only` is given, it lists just those flags and the arguments."""
    arguments = [each.value for each in flags if not each.names]
    summary, _, more = description.strip().partition("\n\n")
    lines = [
        f"usage: {' '.join([program, *arguments])} [options]",
        "",
        textwrap.fill(summary, _WIDTH),
    ]
    lines += ["", "examples:", *(f"  {program} {each}".rstrip() for each in examples)]
    lines += ["", more] if more else []
    shown = [each for each in flags if only is None or not each.names or each.key in only]
    for title, own in grouped(shown).items():
        lines += ["", f"{title}:", *(line for each in own for line in _entry(each, only is None))]
    if only is not None:
        lines += ["", f"--help-all has {len(flags) - len(shown)} more flags."]
    return "\n".join([*lines, ""])
