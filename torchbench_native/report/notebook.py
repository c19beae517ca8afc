"""How a Result shows itself, in Jupyter and at Python's prompt."""

from torchbench_native.keywords import as_keywords
from torchbench_native.report.document import Answer, Block, Document, Notes, Paragraph, reworded
from torchbench_native.report.renderers import notebook
from torchbench_native.report.views import answer, findings, statistics
from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.report.views.layer_rows import short_table
from torchbench_native.report.views.names import notices_of
from torchbench_native.report.views.overviews import overview_of
from torchbench_native.results.model import Result
from torchbench_native.text import inert

_MOST = 10
_COLUMNS = ("", "median", "samples", "fastest", "spread", "p99")


def _document(result: Result) -> Document:
    notes = Notes(notices_of(result)[:_MOST])
    if overview := overview_of(result):
        return Document([Answer(overview.statements), notes, *overview.tables(), *overview.how_to])
    statements, more = answer.statements(result, _MOST)
    blocks: list[Block] = [Answer(statements)]
    if more:
        blocks.append(Paragraph(f"and {more:,} more"))
    headlines = statistics.headlines(result.benchmarks[:_MOST])
    blocks += [notes, statistics.table(headlines, _COLUMNS, "-")]
    if len(result.benchmarks) == 1:
        (only,) = result.benchmarks
        blocks += view_of(only).breakdown()
        blocks += [short_table(only)] if only.layers else []
        blocks += [*findings.lines(only), *findings.section(only)]
    return Document(blocks)


def html(result: Result) -> str:
    names = [each.name for each in result.benchmarks]
    return notebook.render(reworded(_document(result), lambda text: as_keywords(text, names)))


def text(result: Result) -> str:
    overview = overview_of(result)
    lines = [str(each) for each in overview.statements] if overview else []
    for each in result.benchmarks[:_MOST]:
        lines += [f"{each.name} {series!r}" for series in each.series[:1]]
        view = view_of(each)
        lines += [str(view.statement())] if view.has_own_statement else []
        lines += [f"{each.name}: {each.counts}"] if each.counts else []
        lines += [f"{each.name} failed: {each.error}"] if each.error else []
    if len(result.benchmarks) > _MOST:
        lines.append(f"and {len(result.benchmarks) - _MOST} more")
    lines += [each.sentence(each.candidate) for each in result.comparisons]
    lines += [f"notice: {notice.message}" for notice in result.notices]
    return "<Result " + "\n        ".join(map(inert, lines)) + ">"
