"""torch.compile keeps compiling, or leaves a part of the step uncompiled."""

import re
from collections.abc import Iterator

from torchbench_native.results.details.findings import Finding
from torchbench_native.results.metrics import CodePlace
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted

_GIVES_UP_AFTER = 7  # recompiles of one function; torch then runs it uncompiled
# Each pattern of the compiler's reasons, what it means, and what to try.
_RECOMPILES = (
    (
        r"size mismatch|stride mismatch",
        "an input's shape keeps changing",
        "Pad the inputs to a few fixed sizes, or pass dynamic=True to torch.compile.",
    ),
    (
        r"==|len\(",
        "a Python value that it depends on keeps changing",
        "Pass that value as a tensor, or move its use out of the compiled code.",
    ),
    (
        r"",
        "its inputs or its state keep changing",
        "Run the script with TORCH_LOGS=recompiles to see what changes.",
    ),
)
_BREAKS = (
    (
        r"(?i)\bitem\b|tolist|numpy",
        "a tensor's value is read into Python",
        "Keep the value as a tensor, or read it outside the compiled code.",
    ),
    (
        r"(?i)data.dependent|generic_jump",
        "a branch or a shape depends on a tensor's value",
        "Use torch.where or torch.cond, or move the branch out of the compiled code.",
    ),
    (r"(?i)print|logg", "it prints or logs", "Move that out of the compiled code."),
    (
        r"",
        "it calls code that the compiler cannot trace",
        "Move that call out of the compiled code. fullgraph=True gives the details.",
    ),
)


def _explained(place: CodePlace, kinds: tuple[tuple[str, str, str], ...]) -> tuple[str, str]:
    return next(
        (why, advice) for pattern, why, advice in kinds if re.search(pattern, place["reason"])
    )


def _at(place: CodePlace, code: str, share: float, message: str, advice: str) -> Finding:
    return Finding(
        code, share, place["file"], place["line"], message, advice, place.get("source", "")
    )


def find(benchmark: Benchmark) -> Iterator[Finding]:
    metrics = benchmark.metrics
    compiling, outside = metrics.get("compiling_share", 0), metrics.get("outside_graphs_share", 0)
    recompiles, breaks = metrics.get("recompiles", []), metrics.get("graph_breaks", [])
    has_given_up = len(recompiles) >= _GIVES_UP_AFTER
    if recompiles:
        why, advice = _explained(recompiles[-1], _RECOMPILES)
        message = f"torch.compile compiled this code again {counted(len(recompiles), 'time')}, "
        message += f"because {why}."
        message += " It then gave up, so the code runs uncompiled." if has_given_up else ""
        share = compiling + outside if has_given_up else compiling
        yield _at(recompiles[-1], "recompiles", share, message, advice)
    if breaks and not has_given_up:
        why, advice = _explained(breaks[0], _BREAKS)
        message = f"torch.compile has {counted(len(breaks), 'graph break')}, so this much runs "
        message += f"outside its graphs. It breaks here because {why}."
        yield _at(breaks[0], "graph_breaks", outside, message, advice)
