"""The words and the table for a benchmark's history over several results."""

import math
from collections.abc import Sequence

from torchbench_native.report.document import Block, Paragraph, Section, Statement, Table, and_more
from torchbench_native.report.views.statistics import bounds
from torchbench_native.results.history import BenchmarkHistory, Point
from torchbench_native.results.metrics import METRICS
from torchbench_native.text import counted

_COST = METRICS["relative_cost"]
CORRECTED_FOR_THE_MACHINE = (
    "The changes are corrected for the machine's speed. The times are shown as measured."
)


def _worst_first(histories: Sequence[BenchmarkHistory]) -> list[tuple[str, Point]]:
    """Each change in words, with the point that it came at."""
    steps = [(point.step, point) for each in histories for point in each.points if point.step]
    steps.sort(key=lambda each: (each[0] > 1, abs(math.log(each[0]))), reverse=True)
    return [(f"{r:.2f}x slower" if r > 1 else f"{1 / r:.2f}x faster", point) for r, point in steps]


def statements(histories: Sequence[BenchmarkHistory]) -> list[Statement]:
    """The headline of the worst change, which comes before the newest time."""
    return [
        Statement(point.origin.name, change, point.step_place, point.changed[:3], change.split()[1])
        for change, point in _worst_first(histories)[:1]
    ]


def opening(histories: Sequence[BenchmarkHistory]) -> str:
    """A page's opening sentence, which names the worst slowdown if there is one."""
    if broken := next((each.points[-1] for each in histories if each.points[-1].error), None):
        return f"The newest measurement of {broken.origin.name} did not finish."
    if steps := _worst_first(histories):
        change, point = steps[0]
        said = f"{point.origin.name} became {change} {point.step_place}."
        return said + and_more(len(steps) - 1, "change")
    if not (judged := [each for each in histories if each.judged > 1]):
        return "These results have too few samples to show a change."
    name = counted(len(judged), "benchmark") if judged[1:] else judged[0].points[0].origin.name
    results = counted(max(each.judged for each in judged), "result")
    return f"Over {results}, no change in {name} stands out from the noise."


def section(history: BenchmarkHistory) -> Section:
    write, rows = history.points[0].series.writer(history.points[0].summary.p50), []
    has_costs = any("relative_cost" in point.benchmark.metrics for point in history.points)
    for point in history.points:
        remark = "incomplete" if point.error else ""
        remark = f"change: {point.step - 1:+.0%}" if point.step else remark
        remark = "threads starved" if point.benchmark.metrics.get("threads_starved") else remark
        times = write(point.summary.p50), bounds(point.summary, write)
        cost = point.benchmark.metrics.get("relative_cost")
        costs = [_COST.unit.write(cost) if cost else "-"] if has_costs else []
        rows.append([point.label, *times, *costs, remark])
    header = ["result", "median", "95% CI", *([_COST.label] if has_costs else []), ""]
    blocks: list[Block] = [Table(header, rows, range(1, len(header)))]
    blocks += [
        Paragraph(f"The change of {point.step - 1:+.0%} came {point.step_place}.")
        for point in history.points
        if point.step and len(set(point.step_range)) > 1
    ]
    if history.by_reference:
        blocks.append(Paragraph(CORRECTED_FOR_THE_MACHINE, detail=True))
    return Section(blocks, f"history of {history.title}")
