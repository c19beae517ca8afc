"""GitHub's Markdown, short enough for a pull-request comment."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from torchbench_native.report import terminal
from torchbench_native.results import answer, combined
from torchbench_native.results.layer_views import brief, change_table
from torchbench_native.results.model import Result
from torchbench_native.results.overviews import overview
from torchbench_native.results.overviews.table import NOTE, NUMBERS, Overview
from torchbench_native.results.text import inert

_MOST = 40
_JOINER = "\u2060"
_LONGEST_TEXT = 500
_LONGEST_COMMENT = 65_000  # GitHub's limit is 65,536 characters


def _text(text: str) -> str:
    text = inert(text[:_LONGEST_TEXT] + "..." * (len(text) > _LONGEST_TEXT))
    text = re.sub(
        r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text
    )
    # Mentions, issue numbers and :emoji: are found after escapes are read; a joiner parts them.
    return re.sub(r"[@#](?=\w)|(?<![\w:]):(?=[\w+-]+:)", rf"\g<0>{_JOINER}", text)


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


def _steps(histories: Sequence[combined.History]) -> list[str]:
    return [
        f"**Step of {point.step - 1:+.0%}** in {_text(history.title)}, at {_text(point.label)}."
        for history in histories
        for point in history.points
        if point.step
    ]


def _statement(each: answer.Statement) -> str:
    headline = f"**{_text(each.figure.strip())}**: {_text(each.subject)}"
    headline += f" ({_text(each.certainty)})" * bool(each.certainty)
    # A leading - or digit would start a list of its own.
    return headline + "".join(
        f"\n- {_JOINER * (not d[:1].isalpha())}{_text(d)}" for d in each.details
    )


def _overview(found: Overview) -> list[str]:
    """Where there is no room for all, the rows that need attention come first."""
    header, *rows = found.written()
    if len(rows) > _MOST:
        urgent = [bool(r[NOTE]) or "slower" in (r.get("verdict") or "") for r in found.rows]
        rows = [row for _, row in sorted(zip(urgent, rows, strict=True), key=lambda e: not e[0])]
    texts = next((index for index, key in enumerate(header) if key in NUMBERS), 1)
    blocks = [*map(_statement, found.statements), f"For {_text(found.title)}:"]
    blocks += [_table([header, *rows[:_MOST]], texts), *_more(len(rows) - _MOST)]
    return blocks + [f"<sub>{_text(remark)}</sub>" for remark in found.remarks[:_MOST]]


def render(result: Result) -> str:
    histories = combined.histories(result, lambda series: series.summary)
    result, latest = combined.present_first(result, histories)
    found, _ = answer.statements(latest, lambda series: series.summary, _MOST)
    if len(latest.benchmarks) > 3:  # the table has these
        tabled = {
            b.name for b in latest.benchmarks if b.series and b.series[0].samples and not b.error
        }
        found = [each for each in found if each.subject not in tabled]
    blocks = [*map(_statement, found), *_more(len(latest.comparisons) - _MOST)]
    blocks += _steps(histories) + _summary(result)
    if summed_up := overview(result):
        blocks = _overview(summed_up)
    blocks += [f"> **Note:** {_text(f'{n.message} {n.advice}')}" for n in result.notices[:_MOST]]
    blocks += _more(len(result.notices) - _MOST)
    blocks += [_table(change_table(each.layers)) for each in result.comparisons if each.layers]
    for each in (each for each in result.benchmarks if each.layers and not result.comparisons):
        table = _table(brief(each), left=2)
        alone = len(result.benchmarks) == 1
        blocks.append(
            table
            if alone
            else _folded(
                f"Layers of {html.escape(inert(each.name))}".replace("@", f"@{_JOINER}"), table
            )
        )
    blocks += [f"<sub>On {_text(machine)}</sub>"] if (machine := terminal.machine(result)) else []
    text = ""
    for block in blocks:
        if len(text) + len(block) > _LONGEST_COMMENT:
            return f"{text}The rest is too long for a comment.\n"
        text += f"{block}\n\n"
    return text.removesuffix("\n")
