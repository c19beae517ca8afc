"""What a command prints: the view that suits each kind of result, in detail."""

from torchbench_native.report.document import (
    Answer,
    Block,
    Document,
    Paragraph,
    Section,
    Table,
    details,
)
from torchbench_native.report.views import answer, compilation, devices, layers, timings, workloads
from torchbench_native.report.views.layer_rows import change_table
from torchbench_native.report.views.overviews import overview_of
from torchbench_native.report.views.statistics import bounds, median_of
from torchbench_native.results import combined
from torchbench_native.results.model import TOKEN_PHASES, Benchmark, Result
from torchbench_native.text import Writer, duration, size, time_writer

_WITH_LAYERS = {"count": layers.count, "profile": layers.profile, "trace": layers.trace}
_TIMINGS = {"load": timings.load, "cold": timings.cold_start}  # any other kind is shown as calls
_LETTERS = 26


def _heading(benchmark: Benchmark) -> str:
    model, settings = benchmark.model, benchmark.settings
    parts = [model.get("format"), "size_bytes" in model and size(model["size_bytes"])]
    if model.get("format") != "python":
        parts.append(settings.get("loader") or settings.get("runtime"))
    parts += [model.get("random_weights") and "random weights", settings.get("method")]
    parts += [settings.get("device_name"), settings.get("dtype")]
    parts += [
        settings.get("provider"),
        "autocast" in settings and f"autocast to {settings['autocast']}",
    ]
    parts += [settings.get("runtime") == "openvino" and f"openvino in {settings.get('precision')}"]
    parts += [
        settings.get("mode") == "train" and "optimizer" not in settings and "train",
        settings.get("compile") and "compiled",
    ]
    parts += [settings.get("compile_mode")]
    return f"{benchmark.name} ({', '.join(dict.fromkeys(str(part) for part in parts if part))})"


def _body(benchmark: Benchmark) -> list[Block]:
    if benchmark.kind in _WITH_LAYERS:
        return _WITH_LAYERS[benchmark.kind](benchmark)
    if workloads.has_own_view(benchmark):
        return workloads.blocks(benchmark)
    if not benchmark.series or not benchmark.series[0].samples:
        return [Paragraph("no samples", detail=True)]
    return _TIMINGS.get(benchmark.kind, timings.calls)(benchmark)


def _on_data(benchmarks: list[Benchmark], labels: dict[str, str], write: Writer) -> list[Block]:
    """What --data adds to one verdict: each model's preprocessing, and its median by shape."""
    fed = [each for each in benchmarks if "preprocess_ns" in each.metrics]
    rows = {"preprocessing, not timed with it": [duration(e.metrics["preprocess_ns"]) for e in fed]}
    for column, benchmark in enumerate(fed):
        for shape in benchmark.metrics.get("shapes", ()):
            row = rows.setdefault(shape["inputs"].partition(", ")[0], ["-"] * len(fed))
            row[column] = write(shape["p50_ns"]) if shape["p50_ns"] else "-"
    header = ["median", *(labels[each.name] for each in fed)]
    table = Table(header, [[name, *row] for name, row in rows.items()], range(1, len(header)))
    return [table] if fed else []


def _medians(result: Result, labels: dict[str, str]) -> tuple[Table, Writer]:
    """The verdicts' intervals are the ones that count, so these go without."""
    phases = [*dict.fromkeys(each.phase for each in result.comparisons)]
    benchmarks, columns = result.benchmarks, {}
    if set(phases) <= TOKEN_PHASES.keys() and benchmarks[0].phase("output_token"):
        for title, phase in (("first token", "first_token"), ("later token", "output_token")):
            columns[title] = [median_of(each, phase) for each in benchmarks]
    else:
        columns[f"median {phases[0]}"] = [median_of(each) for each in benchmarks]
    write = time_writer(min(ns for column in columns.values() for ns in column if ns is not None))
    cells = {k: ["-" if ns is None else write(ns) for ns in own] for k, own in columns.items()}
    if all("memory_parts" in each.metrics for each in benchmarks):
        cells["peak memory"] = [size(each.metrics["peak_bytes"] or 0) for each in benchmarks]
    cells["samples"] = [f"{len(each.series[0].samples):,}" for each in benchmarks]
    named = zip(benchmarks, *cells.values(), strict=True)
    rows = [[labels[each.name], *figures, each.name] for each, *figures in named]
    return Table(["", *cells], rows, range(1, 1 + len(cells)), detail=False), write


def _comparisons(result: Result) -> list[Block]:
    labels = {
        each.name: chr(ord("A") + index) if len(result.benchmarks) <= _LETTERS else str(index + 1)
        for index, each in enumerate(result.benchmarks)
    }
    medians, write = _medians(result, labels)
    blocks: list[Block] = [medians]
    several_baselines = len({each.baseline for each in result.comparisons}) > 1
    last = {each.candidate: each for each in result.comparisons}  # of its shapes and phases
    for comparison in result.comparisons:
        text = comparison.sentence(labels[comparison.candidate])
        if several_baselines:
            text += f" against {labels[comparison.baseline]}"
        blocks.append(Paragraph(text if comparison.paired else f"{text}, unpaired"))
        is_last = not comparison.scope or comparison is last[comparison.candidate]
        blocks += details(answer.verdict_details(comparison, of_the_models=is_last))
        if comparison.layers:
            blocks.append(change_table(comparison.layers))
    for each in result.benchmarks:
        blocks += details(compilation.lines(each, labels[each.name], rival=None))
    blocks += _on_data(result.benchmarks, labels, write)
    narrowed = (each for each in result.benchmarks if "view" in each.metrics)
    return blocks + [Section(layers.profile(each), _heading(each)) for each in narrowed]


def _history(history: combined.BenchmarkHistory) -> Section:
    write, rows = history.points[0].series.writer(history.points[0].summary.p50), []
    for point in history.points:
        remark = "incomplete" if point.error else ""
        remark = f"step: {point.step - 1:+.0%}" if point.step else remark
        rows.append([point.label, write(point.summary.p50), bounds(point.summary, write), remark])
    blocks: list[Block] = [Table([], rows, [1, 2, 3])]
    blocks += [
        Paragraph(f"The step of {point.step - 1:+.0%} came {point.step_place}.")
        for point in history.points
        if point.step and len(set(point.step_range)) > 1
    ]
    if history.by_reference:
        blocks.append(Paragraph(answer.STEPS_BY_REFERENCE, detail=True))
    return Section(blocks, f"history of {history.title}")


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
        elif all(each.kind == "log" for each in result.benchmarks):
            blocks += timings.logs(result.benchmarks)
        else:
            for each in result.benchmarks:
                blocks += [Paragraph(_heading(each)), *_body(each)]
                blocks += details(compilation.lines(each) + devices.conditions(each))
        errors = dict.fromkeys(each.error for each in result.benchmarks if each.error)
        remarks = [f"Incomplete: {error}" for error in errors]
    return blocks + [Paragraph(each, detail=True) for each in [*remarks, answer.machine(result)]]


def document(result: Result) -> Document:
    """Without the notices, which a command sends to standard error."""
    if not any(each.origin for each in result.benchmarks):
        return Document(_of_one_result(result))
    blocks: list[Block] = []
    for name, part in combined.parts(result):
        blocks += [Paragraph(f"== {name}", wraps=False), *_of_one_result(part)]
    return Document(blocks + [_history(each) for each in combined.histories(result)])
