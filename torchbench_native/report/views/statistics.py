"""The one table of summaries. Each view, and each spreadsheet, chooses its columns from it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from torchbench_native.report.document import Table
from torchbench_native.results.model import Benchmark, Series
from torchbench_native.stats.summary import Summary
from torchbench_native.text import Writer, counted, span

_BARS = " \u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_TAILS = {"p90": 90, "p99": 99}
_ONE_RUN = "within this run"
TOO_FEW = "too few samples for a 95% CI"
_TEXT_COLUMNS = ("", "benchmark", "phase")


class SummaryRow:
    """One series of one benchmark, summarised once."""

    def __init__(self, benchmark: Benchmark, series: Series, phase: str = "") -> None:
        self.benchmark, self.series, self.phase = benchmark, series, phase or series.phase
        self.summary = series.summary

    def figure(self, name: str) -> float | None:
        """A field of the summary, or else what a log reported. None with too few samples."""
        if self.summary is None:
            return self.series.reported.get(name)
        if name in _TAILS and not self.summary.supports(_TAILS[name]):
            return None
        value: float = getattr(self.summary, name)
        return value


def headlines(benchmarks: Iterable[Benchmark]) -> list[SummaryRow]:
    return [SummaryRow(each, series) for each in benchmarks if (series := each.headline)]


def mean_of(series: Series | None) -> float:
    return summary.mean if series and (summary := series.summary) else 0.0


def median_of(benchmark: Benchmark, phase: str | None = None) -> float | None:
    """Returns the median of a phase, by default of the headline series."""
    series = benchmark.phase(phase) if phase else benchmark.headline
    return summary.p50 if series and (summary := series.summary) else None


def scope(series: Series, summary: Summary) -> str:
    """What the interval covers."""
    if summary.interval_scope != "processes":
        return _ONE_RUN
    runs = sum(bool(run.samples) for run in series.runs)
    return f"over {counted(runs, 'log' if series.observer else 'process')}"


def uncertainty(series: Series, summary: Summary, write: Writer) -> str:
    if summary.interval is None:
        return TOO_FEW
    return f"95% CI: {span(*summary.interval, write)}, {scope(series, summary)}"


def median_row(benchmark: Benchmark, phase: str, label: str) -> list[list[str]]:
    """Returns a row with a phase's median and interval, or no row if it has no samples."""
    if not (series := benchmark.phase(phase)) or not (summary := series.summary):
        return []
    write = series.writer(summary.p50)
    return [[label, write(summary.p50), uncertainty(series, summary, write)]]


def bounds(summary: Summary, write: Writer) -> str:
    """Formats an interval for a table, marking it if it holds only within this run."""
    if summary.interval is None:
        return ""
    remark = "" if summary.interval_scope == "processes" else f", {_ONE_RUN}"
    return span(*summary.interval, write) + remark


def sparkline(samples: Sequence[float], summary: Summary, bins: int) -> str:
    """A histogram up to p99 in one line, where any sample shows as at least the lowest bar."""
    low, high = summary.p0, summary.p99
    step = (high - low) / bins or 1
    counts = Counter(min(bins - 1, int((v - low) / step)) for v in samples if low <= v <= high)
    tallest = max(counts.values(), default=1)
    return "".join(_BARS[-(-counts[index] * (len(_BARS) - 1) // tallest)] for index in range(bins))


def _cell(row: SummaryRow, summary: Summary, title: str, missing: str) -> str:
    write = row.series.writer(summary.p50)
    cells: dict[str, Callable[[], str]] = {
        "": lambda: row.benchmark.name,
        "benchmark": lambda: row.benchmark.name,
        "phase": lambda: row.phase,
        "samples": lambda: f"{summary.n:,}",
        "95% CI": lambda: bounds(summary, write) or "too few",
        "spread": lambda: sparkline(row.series.samples, summary, 20).replace(" ", "\u2003"),
    }
    if title in cells:
        return cells[title]()
    field = {"median": "p50", "min": "p0", "fastest": "p0", "max": "p100"}.get(title, title)
    return missing if (value := row.figure(field)) is None else write(value)


def table(rows: Iterable[SummaryRow], titles: Sequence[str], missing: str = "") -> Table:
    """Returns a table of the rows that have samples, each in a unit that suits its median."""
    cells = [[_cell(row, row.summary, t, missing) for t in titles] for row in rows if row.summary]
    return Table(titles, cells, [i for i, title in enumerate(titles) if title not in _TEXT_COLUMNS])
