"""Streams observer logs into a Result: a benchmark for each key, a run for each log."""

from __future__ import annotations

import io
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, cast

from torchbench_native.errors import UsageError, require
from torchbench_native.results import streams
from torchbench_native.results.logs.rows import Row
from torchbench_native.results.logs.scanning import Damage, Footer, PlainRow, plain_rows, scan
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import LOGGED
from torchbench_native.text import counted, nanoseconds_in, storable

if TYPE_CHECKING:
    from torchbench_native.results.contents import LogFacts

Log = str | os.PathLike[str] | IO[Any] | Iterable[str] | Iterable[bytes]

_DAMAGE_LISTED = 10
_DAMAGE_STORED = 1000


class _Collector:
    """Gathers the rows of one log after another."""

    def __init__(self) -> None:
        self.benchmarks: dict[tuple[str, str, str | None], Benchmark] = {}
        self.notices: dict[Notice, None] = {}
        self.logs: list[LogFacts] = []
        self._mislabelled: list[tuple[str, list[float], int, int]] = []
        self._first_units: dict[tuple[str, str], str] = {}

    def read(self, name: str, chunks: Iterator[bytes]) -> None:
        self._footers: list[Footer] = []
        self._damage: list[Damage] = []
        self._damaged = self._rows = self._latencies_checked = 0
        line = 1
        try:
            for piece in streams.whole_lines(chunks):
                rows = plain_rows(piece)
                if rows is None or not self._add_plain(rows):
                    for found in scan(piece, line):
                        self._add(found, name)
                line += piece.count(b"\n")
        except streams.CutOffError as error:
            message = f"{name} is cut off or damaged after line {line - 1} ({error})."
            self._notice(
                "cut_off_log", message, "The lines before that were read. Copy the log again."
            )
        self._finish_log(name, lines=line - 1)

    def _notice(self, code: str, message: str, advice: str) -> None:
        self.notices[Notice(code, message, advice)] = None

    def _add_plain(self, rows: list[PlainRow]) -> bool:
        """Adds rows in bulk. Returns False, adding none, for non-finite values or mixed units."""
        grouped: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
        for row in rows:
            grouped[row.type, row.metric, row.unit].append(row.value)
        mixed = len({key[:2] for key in grouped}) < len(grouped)
        if mixed or not math.isfinite(sum(map(sum, grouped.values()))):
            return False
        for key, values in grouped.items():
            series, scale = self._series(Row(*key))
            self._samples(series).extend(values if scale == 1 else (v * scale for v in values))
        self._rows += len(rows)
        return True

    def _add(self, found: Row | Footer | Damage, log: str) -> None:
        if isinstance(found, Damage):
            self._damaged += 1
            if len(self._damage) < _DAMAGE_STORED:
                self._damage.append(found)
        elif isinstance(found, Footer):
            self._footers.append(found)
            self._check_unit(found, log)
        else:
            self._add_row(found)

    def _series(self, row: Row) -> tuple[Series, float]:
        """The row's series, and the factor that converts the row to that series' unit."""
        name = f"{row.type} {row.metric}"
        first_unit = self._first_units.setdefault((row.type, row.metric), row.unit)
        own_unit, scale = None, 1.0
        if row.unit != first_unit:
            ours, theirs = nanoseconds_in(first_unit), nanoseconds_in(row.unit)
            if ours and theirs:
                scale, advice = theirs / ours, f"All were converted to {first_unit}."
            else:
                own_unit, advice = row.unit, "They cannot be converted, so they are kept apart."
            message = f"{name} has rows in both {first_unit!r} and {row.unit!r}."
            self._notice("mixed_units", message, advice)
        key = (row.type, row.metric, own_unit)
        if key not in self.benchmarks:
            series = Series(row.metric, row.unit, [], {"type": row.type, "metric": row.metric})
            self.benchmarks[key] = Benchmark(
                name if own_unit is None else f"{name} ({own_unit})",
                {"format": "observer_log", "origin": row.origin},
                [series],
                workload=LOGGED.name,
            )
        return self.benchmarks[key].series[0], scale

    def _samples(self, series: Series) -> list[float]:
        if not series.runs or series.runs[-1].process != len(self.logs):
            series.runs.append(Run(process=len(self.logs)))
        return series.runs[-1].samples

    def _add_row(self, row: Row) -> None:
        self._rows += 1
        series, scale = self._series(row)
        if row.value is not None:
            self._samples(series).append(row.value * scale)
        fields = cast("dict[str, Any]", series.observer)
        for name, value in row.extras.items():
            if name == "summary" and scale != 1:
                value = {k: v if v is None or k == "cv" else v * scale for k, v in value.items()}
            if fields.setdefault(name, value) == value:
                continue
            kept = "first" if name == "info_string" else "last"  # as FAI-PEP does
            if kept == "last":
                fields[name] = value
            message = f"{row.type} {row.metric} has more than one {name}."
            self._notice("conflicting_rows", message, f"The {kept} was kept.")

    def _check_unit(self, footer: Footer, log: str) -> None:
        """Detects rows that an old speed_benchmark_torch labelled us although they hold ms.

        Only the log's last line reveals the true unit.
        """
        benchmark = self.benchmarks.get(("NET", "latency", None))
        series = benchmark and benchmark.series[0]
        if not series or not series.runs or series.runs[-1].process != len(self.logs):
            return
        samples = series.runs[-1].samples
        fresh, self._latencies_checked = samples[self._latencies_checked :], len(samples)
        if not fresh or (series.unit, footer.unit) != ("us", "ms"):
            return
        if sum(fresh) / len(fresh) < 30 * footer.per_iteration:
            self._mislabelled.append((log, samples, len(samples) - len(fresh), len(samples)))

    def settle_mislabelled(self) -> None:
        """Handles mislabelled rows. They are converted only if pooled with true microseconds."""
        if not self._mislabelled:
            return
        series = self.benchmarks["NET", "latency", None].series[0]
        assert series.observer is not None
        pooled = sum(end - start for *_, start, end in self._mislabelled) < len(series.samples)
        done = "They were converted to us." if pooled else "They are unchanged: read them as ms."
        advice = f"An old speed_benchmark_torch did this. {done}"
        for log, samples, start, end in self._mislabelled:
            if pooled:
                samples[start:end] = [1000 * value for value in samples[start:end]]
            else:
                series.observer["true_unit"] = "ms"
            message = (
                f"The rows of {log} are labelled us, but the summary line shows that they are in "
                "ms."
            )
            self._notice("mislabelled_unit", message, advice)

    def _finish_log(self, name: str, lines: int) -> None:
        if self._damaged:
            listed = "; ".join(f"line {d.line}: {d.reason}" for d in self._damage[:_DAMAGE_LISTED])
            more = "; and more" if self._damaged > _DAMAGE_LISTED else ""
            message = f"{name} has {counted(self._damaged, 'damaged record')} ({listed}{more})."
            if not self._rows and not self._footers:
                raise UsageError(f"{message} Nothing usable is left.", "Capture the log again.")
            self._notice("damaged_lines", message, "The statistics leave them out.")
        if not self._rows:
            self._use_footers(name, lines)
        damaged_lines = sorted({damage.line for damage in self._damage})
        self.logs.append({"name": name, "damaged": self._damaged, "damaged_lines": damaged_lines})

    def _use_footers(self, name: str, lines: int) -> None:
        rerun = "Run the benchmark with --report_pep true and save its standard output."
        if not self._footers:
            cause = f"{name} has no PyTorchObserver or Caffe2Observer records"
            raise UsageError(f"{cause} ({counted(lines, 'line')} read).", rerun)
        for footer in self._footers:
            microseconds = footer.per_iteration * (1000 if footer.unit == "ms" else 1)
            self._add_row(Row("footer", "us_per_iter", "us", microseconds, origin="footer"))
            rate = Row("footer", "iters_per_second", "1/s", footer.per_second, origin="footer")
            self._add_row(rate)
        self._notice("no_samples", f"{name} has no samples, only the mean in its last line.", rerun)


def parse_logs(logs: Iterable[Log]) -> Result:
    collector = _Collector()
    for log in logs:
        if isinstance(log, str) and ("\n" in log or "Observer {" in log):
            log = log.split("\n")
        if isinstance(log, bytes):
            log = io.BytesIO(log)
        if isinstance(log, str | os.PathLike):
            with streams.open_binary(log) as stream:
                collector.read(storable(log), streams.utf8_chunks(stream))
            continue
        name = getattr(log, "name", None)
        name = storable(name) if isinstance(name, str) else "the log"
        if isinstance(log, io.BufferedIOBase | io.RawIOBase):
            collector.read(name, streams.utf8_chunks(cast("IO[bytes]", log)))
        else:
            collector.read(name, streams.chunks_of_lines(log))
    collector.settle_mislabelled()
    benchmarks = list(collector.benchmarks.values())
    return Result(benchmarks, {"logs": collector.logs}, list(collector.notices))


def parse_observer(path_or_lines: Log) -> Result:
    """Reads PyTorchObserver lines from a path, an open file, lines or one block of text."""
    require("path_or_lines", path_or_lines, os.PathLike | Iterable, "a path, a file or lines")
    return parse_logs([path_or_lines])
