"""GitHub's Markdown, short enough for a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Sequence

from torchbench_native.report import terminal
from torchbench_native.results import answer, combined
from torchbench_native.results.layer_views import brief
from torchbench_native.results.model import Comparison, Result
from torchbench_native.results.text import inert, time_writer

_MOST = 40
_LONGEST_TEXT = 500
_LONGEST_COMMENT = 65_000  # GitHub's limit is 65,536 characters


def _text(text: str) -> str:
    text = inert(text[:_LONGEST_TEXT] + "..." * (len(text) > _LONGEST_TEXT))
    text = re.sub(
        r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text
    )
    # Mentions, issue numbers and :emoji: are found after escapes are read; a joiner parts them.
    return re.sub(r"[@#](?=\w)|(?<![\w:]):(?=[\w+-]+:)", "\\g<0>\u2060", text)


def _table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    header, *body = [[_text(cell) for cell in row] for row in rows]
    rule = [":--" if index < left else "--:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body])


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _more(count: int) -> list[str]:
    return [f"{count:,} more are left out."] * (count > 0)


def _summary(result: Result) -> list[str]:
    rows = [["benchmark", "phase", "median", "95% interval", "samples"]]
    for benchmark in result.benchmarks[:_MOST]:
        if (series := benchmark.headline) and (summary := series.summary):
            write = series.writer(summary.p50)
            bounds = answer.span(*summary.interval, write) if summary.interval else "too few"
            rows.append(
                [benchmark.name, series.phase, write(summary.p50), bounds, f"{summary.n:,}"]
            )
    return [_table(rows, left=2), *_more(len(result.benchmarks) - _MOST)] if rows[1:] else []


def _changes(comparison: Comparison) -> str:
    shown = comparison.layers[:10]
    write = time_writer(max(abs(each.difference_ns) for each in shown))
    rows = [["layer", "type", "self before", "self after", "change", ""]]
    for each in shown:
        sides = ("-" if ns is None else write(ns) for ns in (each.baseline_ns, each.candidate_ns))
        change = "+" * (each.difference_ns > 0) + write(each.difference_ns)
        rows.append([each.path or "(root)", each.type, *sides, change, each.doubt])
    return _table(rows, left=2)


def _steps(result: Result) -> list[str]:
    return [
        f"**Step of {point.step - 1:+.0%}** in {_text(history.title)}, at {_text(point.label)}."
        for history in combined.histories(result, lambda series: series.summary)
        for point in history.points
        if point.step
    ]


def render(result: Result) -> str:
    found, _ = answer.statements(result, lambda series: series.summary, _MOST)
    if len(result.benchmarks) > 3:  # the table says the rest
        found = [each for each in found if each.verdict or "Incomplete" in "".join(each.details)]
    blocks = [
        f"**{_text(each.figure.strip())}**: {_text(each.subject)} ({_text(each.certainty)})"
        + "".join(
            f"\n- Note: {_text(d)}" if not d[:1].isalpha() else f"\n- {_text(d)}"
            for d in each.details
        )
        for each in found
    ]
    blocks += _more(len(result.comparisons) - _MOST) + _steps(result) + _summary(result)
    blocks += [f"> **Note:** {_text(f'{n.message} {n.advice}')}" for n in result.notices[:_MOST]]
    blocks += _more(len(result.notices) - _MOST)
    blocks += [_changes(each) for each in result.comparisons if each.layers]
    for each in (each for each in result.benchmarks if each.layers and not result.comparisons):
        table = _table(brief(each), left=2)
        alone = len(result.benchmarks) == 1
        blocks.append(table if alone else _folded("Layers", f"Of {_text(each.name)}\n\n{table}"))
    blocks += [f"<sub>On {_text(machine)}</sub>"] if (machine := terminal.machine(result)) else []
    text = ""
    for block in blocks:
        if len(text) + len(block) > _LONGEST_COMMENT:
            return f"{text}The rest is too long for a comment.\n"
        text += f"{block}\n\n"
    return text.removesuffix("\n")
