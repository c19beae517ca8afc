"""The user's slowest lines, and the findings that a profile ends with."""

from torchbench_native.report.document import Block, Paragraph, Section, Table
from torchbench_native.report.views.statistics import mean_of
from torchbench_native.results.details.findings import LEAST_SHARE, Finding
from torchbench_native.results.model import Benchmark
from torchbench_native.text import time_writer

_LINES_SHOWN, _LEAST_LINE_SHARE, _LONGEST_SOURCE = 8, 0.01, 42


def shortened(source: str, most: int = _LONGEST_SOURCE) -> str:
    return source if len(source) <= most else f"{source[: most - 3]}..."


def lines(benchmark: Benchmark, label: str = "") -> list[Section]:
    """The lines that take the most time. A line's time includes the library code that it calls."""
    heavy = [e for e in benchmark.metrics.get("lines", []) if e["share"] >= _LEAST_LINE_SHARE]
    if not heavy or not (whole := mean_of(benchmark.headline)):
        return []
    write, rows = time_writer(whole, 3), []
    for each in heavy[:_LINES_SHOWN]:
        place = f"{each['file']}:{each['line']}{' (worker)' if each.get('in_worker') else ''}"
        rows.append(
            [place, write(whole * each["share"]), f"{each['share']:.0%}", shortened(each["source"])]
        )
    blocks: list[Block] = [Table(["", "time", "share", ""], rows, [1, 2])]
    if any(each.get("in_worker") for each in heavy[:_LINES_SHOWN]):
        blocks.append(Paragraph("The workers' lines divide up the wait for data.", detail=True))
    return [Section(blocks, "Slowest lines", label, "lines")]


def _blocks(number: int, finding: Finding) -> list[Block]:
    blocks: list[Block] = [
        Paragraph(finding.message, lead=f"{number}. {finding.share:.0%} of the time. ")
    ]
    if finding.place:
        blocks.append(
            Paragraph(f"{finding.place}: {finding.source}".rstrip(": "), True, wraps=False)
        )
    return [*blocks, Paragraph(finding.advice, detail=True, lead="Try: ")]


def section(benchmark: Benchmark, label: str = "") -> list[Section]:
    """The findings, largest first. There is no section if none were looked for."""
    if benchmark.findings is None:
        return []
    numbered = enumerate(benchmark.findings, start=1)
    blocks = [block for number, each in numbered for block in _blocks(number, each)]
    nothing = f"Nothing was found that takes {LEAST_SHARE:.0%} of the time or more."
    return [Section(blocks or [Paragraph(nothing, detail=True)], "Findings", label, "findings")]
