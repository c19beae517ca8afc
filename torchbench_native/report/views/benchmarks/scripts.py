"""The view of a user's script: its step, what comes now and then, and the files that it made."""

from collections.abc import Iterator, Sequence

from torchbench_native.report.document import Block, Section, Statement, Table, details
from torchbench_native.report.views.benchmarks import devices, training
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.charts import parts
from torchbench_native.report.views.metric_rows import listed_rows, metric_row
from torchbench_native.report.views.statistics import median_row
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, listed, size

_ACTIVITIES = {"new_epoch": "starting an epoch", "checkpoint": "saving a checkpoint"}
_FILES_SHOWN = 12


def _step_in_words(benchmark: Benchmark) -> list[str]:
    settings, place = benchmark.settings, benchmark.metrics.get("step_place")
    if "step" not in settings:
        return [
            "No loop was found, so whole runs were timed. --step FILE.py:FUNCTION names a step."
        ]
    line = f"A step is one round of the loop around {settings['step']}"
    line += f", at {place}." if place else "."
    if samples := settings.get("batch_size"):
        ranks = f" on each of {settings['ranks']} ranks" if settings.get("ranks", 1) > 1 else ""
        line += f" It takes {counted(samples, 'sample')}{ranks}."
    if "workers" not in settings:
        return [line + " It uses no DataLoader, so preparing data counts as other."]
    if (steps := benchmark.series[0].runs[-1].batch) > 1 and benchmark.series[0].runs:
        line += f" The loader's workers deliver in bursts, so times are means of {steps} steps."
    return [line]


def _occasion_rows(benchmark: Benchmark) -> list[list[str]]:
    metrics, rows = benchmark.metrics, []
    for each in metrics.get("occasions", []):
        label = _ACTIVITIES.get(each["activity"], each["activity"])
        often = f"about every {each['every']:.0f} steps; {each['share']:.1%} of the loop"
        rows.append([label, duration(each["ns"], 3), often])
    if "start_up_ns" in metrics:
        remark = f"to the end of the first step; imports {duration(metrics['import_ns'], 2)}"
        remark += (
            f"; {metrics['start_up_share']:.0%} of the run" if "start_up_share" in metrics else ""
        )
        rows.append(["start-up", duration(metrics["start_up_ns"], 3), remark])
    return rows


def _about_files(benchmarks: Sequence[Benchmark]) -> list[str]:
    made, kept = (
        sorted({path for each in benchmarks for path in each.metrics.get(key, [])})  # type: ignore[attr-defined]
        for key in ("files_made", "files_kept")
    )
    lines = [f"Files made: {listed(made, _FILES_SHOWN)}"] if made else []
    if kept:
        lines.append(f"Left as they were, despite the script: {listed(kept, _FILES_SHOWN)}")
    return lines


class ScriptView(BenchmarkView):
    """Splits a script's step, or its whole run, into parts."""

    has_own_statement = True

    @property
    def is_complete(self) -> bool:
        return bool(training.mean_rows(self.benchmark))

    @property
    def sample(self) -> str:  # type: ignore[override]
        return f"per {self.workload.label}"

    def remarks(self) -> list[str]:
        return [training.shares_in_words(self.benchmark), *_step_in_words(self.benchmark)]

    def statement(self) -> Statement:
        statement = super().statement()
        statement.details += _about_files([self.benchmark])
        return statement

    def context(self) -> list[Block]:
        benchmark, rows = self.benchmark, _occasion_rows(self.benchmark)
        apart: list[Block] = [Section([Table([], rows, [1])], "Outside the step")] if rows else []
        return [*details(_step_in_words(benchmark)), *apart, *details(_about_files([benchmark]))]

    @classmethod
    def compared(cls, benchmarks: Sequence[Benchmark]) -> list[Block]:
        steps = dict.fromkeys(line for each in benchmarks for line in _step_in_words(each))
        return details([*steps, *_about_files(benchmarks)])

    def _table(self) -> Table:
        benchmark, workload = self.benchmark, self.workload
        rows = median_row(benchmark, workload.headline, f"median {workload.label}")
        rows += training.mean_rows(benchmark) + metric_row(benchmark, "samples_per_second", "")
        for row in rows[-1:]:
            row[0] = row[0].removeprefix("training ")
        rows += listed_rows(benchmark)
        if peak := benchmark.metrics.get("peak_bytes"):
            rows.append(["peak memory", size(peak), "resident, in the script's main process"])
        return Table([], rows + devices.memory_rows(benchmark), [1])

    def blocks(self) -> list[Block]:
        return [self._table(), *self.context()]

    def breakdown(self) -> list[Block]:
        return [Table([], [*self._table().rows, *_occasion_rows(self.benchmark)], [1])]

    def charts(self, label: str) -> Iterator[Section]:
        yield from parts.of_time(training.mean_parts(self.benchmark), label)
