"""What a command prints: an overview, verdicts, or each benchmark's own view."""

import itertools

from torchbench_native.report.document import (
    Answer,
    Block,
    Document,
    Paragraph,
    Section,
    Table,
    details,
)
from torchbench_native.report.views import answer, sweep_table
from torchbench_native.report.views.benchmarks import compilation
from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.report.views.layer_rows import change_table, step_change_tables
from torchbench_native.report.views.metric_rows import listed_metrics
from torchbench_native.report.views.names import notices_of
from torchbench_native.report.views.overviews import overview_of
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results import combined
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import FACTS
from torchbench_native.text import Writer, size, time_writer

_LETTERS = 26


def _on_data(benchmarks: list[Benchmark], labels: dict[str, str], write: Writer) -> list[Block]:
    """Returns a table of each model's median per input shape, for runs with --data."""
    fed = [each for each in benchmarks if "preprocess_ns" in each.metrics]
    rows: dict[str, list[str]] = {}
    for column, benchmark in enumerate(fed):
        for shape in benchmark.metrics.get("shapes", ()):
            row = rows.setdefault(shape["inputs"].partition(", ")[0], ["-"] * len(fed))
            row[column] = write(shape["p50_ns"]) if shape["p50_ns"] else "-"
    header = ["median", *(labels[each.name] for each in fed)]
    table = Table(header, [[name, *row] for name, row in rows.items()], range(1, len(header)))
    return [table] if rows else []


def _medians(result: Result, labels: dict[str, str]) -> tuple[Table, Writer]:
    """Returns the table of medians, without intervals, because the verdicts have those."""
    phases = [*dict.fromkeys(each.phase for each in result.comparisons)]
    benchmarks, columns = result.benchmarks, {}
    workload = benchmarks[0].descriptor
    if phases[0] in dict(workload.verdicts) and benchmarks[0].series[1:]:
        for _, series in workload.verdicts:
            columns[workload.label_of(series)] = [median_of(each, series) for each in benchmarks]
    else:
        label = workload.label_of(benchmarks[0].series[0].phase)
        columns[f"median {label}"] = [median_of(each) for each in benchmarks]
    write = time_writer(min(ns for column in columns.values() for ns in column if ns is not None))
    cells = {k: ["-" if ns is None else write(ns) for ns in own] for k, own in columns.items()}
    if all("memory_parts" in each.metrics for each in benchmarks):
        cells["peak memory"] = [size(each.metrics["peak_bytes"] or 0) for each in benchmarks]
    listed = [{e.label: e.text for e in listed_metrics(each)} for each in benchmarks]
    for label in dict.fromkeys(label for own in listed for label in own):
        cells[label] = [own.get(label, "-") for own in listed]
    cells["samples"] = [f"{len(each.series[0].samples):,}" for each in benchmarks]
    named = zip(benchmarks, *cells.values(), strict=True)
    rows = [[labels[each.name], *figures, each.name] for each, *figures in named]
    return Table(["", *cells], rows, range(1, 1 + len(cells)), detail=False), write


def _comparisons(result: Result) -> list[Block]:
    if swept := sweep_table.blocks(result):
        for pair in (each for each in result.comparisons if each.layers):
            swept += [Paragraph(f"{pair.candidate}, by layer"), change_table(pair.layers)]
        named = (
            line
            for each in result.benchmarks
            for line in compilation.lines(each, each.name, rival=None)
        )
        return swept + details(named)
    labels = {
        each.name: chr(ord("A") + index) if len(result.benchmarks) <= _LETTERS else str(index + 1)
        for index, each in enumerate(result.benchmarks)
    }
    medians, write = _medians(result, labels)
    blocks: list[Block] = [medians]
    several_baselines = len({each.baseline for each in result.comparisons}) > 1
    last = {each.candidate: each for each in result.comparisons}  # each candidate's last verdict
    for comparison in result.comparisons:
        text = comparison.sentence(labels[comparison.candidate])
        if several_baselines:
            text += f" against {labels[comparison.baseline]}"
        blocks.append(Paragraph(text if comparison.paired else f"{text}, measured separately"))
        is_last = not comparison.scope or comparison is last[comparison.candidate]
        blocks += details(answer.verdict_details(comparison, of_the_models=is_last))
        blocks += step_change_tables(comparison)
        if comparison.layers:
            blocks.append(change_table(comparison.layers))
    for each in result.benchmarks:
        blocks += details(compilation.lines(each, labels[each.name], rival=None))
    blocks += _on_data(result.benchmarks, labels, write)
    if len({each.settings.get("inputs") for each in result.benchmarks}) == 1:
        blocks += view_of(result.benchmarks[0]).inputs()
    blocks += view_of(result.benchmarks[0]).of_the_workload().compared(result.benchmarks)
    narrowed = (view_of(each) for each in result.benchmarks if "view" in each.metrics)
    return blocks + [Section(each.blocks(), each.heading()) for each in narrowed]


def _of_one_result(result: Result) -> list[Block]:
    blocks: list[Block] = []
    if overview := overview_of(result):
        blocks.append(Paragraph(overview.title))
        parts = [*overview.tables(), Answer(overview.statements)]
        for before, block in zip([None, *parts], parts, strict=False):
            is_set_apart = isinstance(before, Table) and len(parts) > 2  # by a blank line
            blocks.append(Section([block]) if is_set_apart else block)
        blocks += overview.how_to
        for pair in (each for each in result.comparisons if each.layers):
            blocks += [Paragraph(f"{pair.candidate}, by layer"), change_table(pair.layers)]
        remarks = overview.remarks
    else:
        if result.comparisons:
            blocks += _comparisons(result)
        else:
            for _, group in itertools.groupby(map(view_of, result.benchmarks), type):
                views = [*group]
                blocks += views[0].together(views)
        errors = dict.fromkeys(each.error for each in result.benchmarks if each.error)
        remarks = [f"Incomplete: {error}" for error in errors]
    facts = [each.message for each in notices_of(result) if each.code in FACTS]
    return blocks + details([*facts, *remarks, answer.machine(result)])


def document(result: Result) -> Document:
    """Returns a command's summary, without the notices, which go to standard error."""
    if not any(each.origin for each in result.benchmarks):
        return Document(_of_one_result(result))
    # Only several results need these, and they would add a twentieth to the time of `parse`.
    from torchbench_native.report.views import history
    from torchbench_native.results.history import histories_in

    blocks: list[Block] = []
    for name, part in combined.parts(result):
        blocks += [Paragraph(f"== {name}", wraps=False), *_of_one_result(part)]
    return Document(blocks + [history.section(each) for each in histories_in(result)])
