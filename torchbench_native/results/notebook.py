"""A Result in Jupyter: plain markup, which survives a notebook's sanitiser and suits any theme."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchbench_native.results import answer
from torchbench_native.results.layer_views import brief
from torchbench_native.results.overviews import overview
from torchbench_native.results.text import inert

if TYPE_CHECKING:
    from torchbench_native.results.model import Result

_MOST = 10


def _text(text: str) -> str:
    # MathJax would typeset what lies between two dollar signs in one element.
    return html.escape(inert(text)).replace("$", "<span>$</span>")


def _table(rows: Sequence[Sequence[str]]) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        first, *rest = map(_text, row)
        cells = "".join(f"<{tag}>{cell}</{tag}>" for cell in rest)
        return f'<tr><{tag} style="text-align:left">{first}</{tag}>{cells}</tr>'

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def fragment(result: Result) -> str:
    found, more = answer.statements(result, lambda series: series.summary, _MOST)
    if summed_up := overview(result):
        found, more = summed_up.statements, 0
    parts = [
        f'<p>{_text(each.subject)}<br><strong style="font-size:1.5em">{_text(each.figure)}</strong>'
        f"<br>{'<br>'.join(map(_text, [each.certainty, *each.details]))}</p>"
        for each in found
    ]
    parts += [f"<p>and {more:,} more</p>"] * bool(more)
    parts += [
        f"<p><em>Note:</em> {_text(f'{n.message} {n.advice}')}</p>" for n in result.notices[:_MOST]
    ]
    if summed_up:
        return f"<div>{''.join(parts)}{_table(summed_up.written())}</div>"
    rows = [["", "median", "samples", "fastest", "spread", "p99"]]
    for benchmark in result.benchmarks[:_MOST]:
        if (series := benchmark.headline) and (summary := series.summary):
            write, tail = series.writer(summary.p50), summary.supports(99)
            bars = answer.sparkline(series.samples, summary.p0, summary.p99, 20)
            figures = [write(summary.p50), f"{summary.n:,}", write(summary.p0)]
            figures += [bars.replace(" ", "\u2003"), write(summary.p99) if tail else "-"]
            rows.append([benchmark.name, *figures])
    parts += [_table(rows)] if rows[1:] else []
    for benchmark in result.benchmarks[:1] if len(result.benchmarks) == 1 else ():
        parts += [_table(brief(benchmark))] if benchmark.layers else []
    return f"<div>{''.join(parts)}</div>"
