"""The table of a comparison at several sizes or settings."""

from collections.abc import Sequence

from torchbench_native.report.document import Block, Table, details
from torchbench_native.report.views import answer
from torchbench_native.report.views.sweeps import Row, rows_of, title_of
from torchbench_native.results.comparison import Comparison, verdict_and_bounds
from torchbench_native.results.model import Result
from torchbench_native.text import duration


def _verdict(each: Comparison) -> str:
    words, bounds = verdict_and_bounds(each)
    return f"{words}{' per sample' if each.per_sample else ''} ({bounds})"


def _holds_everything(rows: Sequence[Row], result: Result) -> bool:
    """Whether one time and one verdict in each row say all that the result has to say."""
    placed = [each for row in rows for each in row.comparisons]
    return (
        0 < len(placed) == len(result.comparisons)
        and not any(row.comparisons[1:] for row in rows)
        and not any(
            each.case or each.metrics.keys() & {"memory_parts", "preprocess_ns"}
            for each in result.benchmarks
        )
    )


def blocks(result: Result) -> list[Block]:
    """A comparison's table, with a row for each point. It is empty if that does not suit."""
    rows = rows_of(result)
    if not _holds_everything(rows, result):
        return []
    models = dict.fromkeys(row.model for row in rows)
    letters = {model: chr(ord("A") + index) for index, model in enumerate(models)}
    points: dict[tuple[str, ...], dict[str, Row]] = {}
    for row in rows:
        points.setdefault(tuple(map(str, row.values.values())), {})[row.model] = row
    cells, said = [], dict[str, list[str]]()
    for values, own in points.items():
        times = [duration(own[model].median_ns) if model in own else "-" for model in models]
        verdicts = [own[model].comparisons if model in own else [] for model in [*models][1:]]
        cells.append([*values, *times, *("; ".join(map(_verdict, each)) for each in verdicts)])
        for each in (each for some in verdicts for each in some):
            for line in answer.verdict_details(each):
                said.setdefault(line, []).append(", ".join(values))
    names = [*map(title_of, rows[0].values)]
    header = [*names, *letters.values(), *(f"{e} is (95% CI)" for e in [*letters.values()][1:])]
    lines = [f"{letter}: {model}" for model, letter in letters.items()]
    for line, places in said.items():
        is_everywhere = len(set(places)) == len(points)
        lines.append(line if is_everywhere else f"at {'; '.join(dict.fromkeys(places))}: {line}")
    numbers = range(len(names), len(names) + len(models))
    return [Table(header, cells, numbers), *details(lines)]
