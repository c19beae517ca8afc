"""A result in brief, for a pull-request comment."""

from torchbench_native.report.document import Answer, Block, Document, Notes, Paragraph, Section
from torchbench_native.report.views import answer, findings, statistics
from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.report.views.layer_rows import change_table, short_table, step_change_tables
from torchbench_native.report.views.names import notices_of
from torchbench_native.report.views.overviews import overview_of
from torchbench_native.report.views.overviews.overview import Overview
from torchbench_native.results.history import BenchmarkHistory, histories_in, present_first
from torchbench_native.results.model import Result

_MOST = 40
_COLUMNS = ("benchmark", "phase", "median", "95% CI", "samples")


def _left_out_of(count: int) -> list[Block]:
    return [Paragraph(f"{count - _MOST:,} more are left out.")] if count > _MOST else []


def _overview(overview: Overview) -> list[Block]:
    blocks: list[Block] = [Answer(overview.statements), *overview.how_to]
    blocks += [
        Paragraph(f"For {overview.title}:"),
        *overview.tables(_MOST),
        *_left_out_of(len(overview.rows)),
    ]
    return blocks + [Paragraph(remark, detail=True) for remark in overview.remarks[:_MOST]]


def _measurements(result: Result, latest: Result, histories: list[BenchmarkHistory]) -> list[Block]:
    statements, _ = answer.statements(latest, _MOST)
    if len(latest.benchmarks) > 3:  # the table has these
        whole = (each for each in latest.benchmarks if each.series and not each.error)
        tabled = {each.name for each in whole if each.series[0].samples}
        statements = [each for each in statements if each.subject not in tabled]
    blocks = [Answer(statements), *_left_out_of(len(latest.comparisons))]
    blocks += [
        Paragraph(
            f" in {history.title}, {point.step_place}.", lead=f"Change of {point.step - 1:+.0%}"
        )
        for history in histories
        for point in history.points
        if point.step
    ]
    if (table := statistics.table(statistics.headlines(result.benchmarks[:_MOST]), _COLUMNS)).rows:
        blocks += [table, *_left_out_of(len(result.benchmarks))]
    return blocks


def document(result: Result) -> Document:
    histories = histories_in(result)
    result, latest = present_first(result, histories)
    overview = overview_of(result)
    blocks = _overview(overview) if overview else _measurements(result, latest, histories)
    if failure := answer.gate_failure(result):
        blocks.insert(0, Answer(failure))
    if len(result.benchmarks) == 1:
        blocks += view_of(result.benchmarks[0]).breakdown()[:1]
    notices = notices_of(result)
    blocks += [Notes(notices[:_MOST]), *_left_out_of(len(notices))]
    blocks += [table for each in result.comparisons for table in step_change_tables(each)]
    for each in result.benchmarks[:_MOST]:
        blocks += findings.section(each, each.name if result.benchmarks[1:] else "")
    blocks += [change_table(each.layers) for each in result.comparisons if each.layers]
    for each in result.benchmarks:
        if each.layers and not result.comparisons:
            folded = Section([table := short_table(each)], f"Layers of {each.name}", folded=True)
            blocks.append(table if len(result.benchmarks) == 1 else folded)
    if machine := answer.machine(result):
        blocks.append(Paragraph(f"On {machine}", detail=True))
    return Document(blocks)
