"""Reads a trace, or a folder of the traces of several ranks and cycles, into a Result."""

import os
import re
from collections import defaultdict
from pathlib import Path

from torchbench_native.errors import UsageError
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.text import distinct, listed, storable
from torchbench_native.traces import ranks
from torchbench_native.traces.decoding import TraceFile, is_chrome_trace
from torchbench_native.traces.events import Events
from torchbench_native.traces.summary import TraceSummary

_SUFFIX = re.compile(r"\.json(\.(gz|bz2|xz))?$")
# tensorboard_trace_handler names each cycle's file WORKER.TIME.pt.trace.json.
_CYCLE = re.compile(r"\.\d{10,}(?=\.pt\.trace)")
_MOST_OVERVIEWS = 2
_RANK = re.compile(r"rank[-_]?(\d+)")


def files_in(folder: str | os.PathLike[str]) -> list[Path]:
    """The traces in a folder, or else in its subfolders."""
    for pattern in ("*", "*/*"):
        paths = (
            e for e in sorted(Path(folder).expanduser().glob(pattern)) if _SUFFIX.search(e.name)
        )
        if found := [each for each in paths if each.is_file() and is_chrome_trace(each)]:
            return found
    return []


def _rank(file: TraceFile, path: Path) -> int | None:
    job = file.metadata.get("distributedInfo")
    if isinstance(job, dict) and isinstance(job.get("rank"), int):
        return int(job["rank"])
    return int(found[1]) if (found := _RANK.search(path.name)) else None


def _of_a_folder(folder: str | os.PathLike[str]) -> Result:
    processes, result = defaultdict(list), Result([])
    for path in files_in(folder):
        processes[path.with_name(_CYCLE.sub("", path.name))].append(path)
    found, skipped = [], []
    for path, cycles in processes.items():
        try:
            summary = TraceSummary(Events(cycles))
        except UsageError as error:
            skipped.append(error.cause)
            continue
        rank = _rank(summary.steps.trace.files[0], path)
        name = (
            storable(_SUFFIX.sub("", path.name).removesuffix(".pt.trace"))
            if rank is None
            else f"rank {rank}"
        )
        found.append((rank, summary.benchmark(name), summary.collectives()))
        result.notices += summary.notices(name)
    if not found:
        cause = f"{storable(folder)} holds no torch.profiler trace. {' '.join(skipped[:1])}".strip()
        raise UsageError(cause, "Name a trace, the folder that has them, or a saved result.")
    found.sort(key=lambda each: (each[0] is None, each[0] or 0))
    numbers, benchmarks, collectives = zip(*found, strict=True)
    for each, name in zip(benchmarks, distinct([each.name for each in benchmarks]), strict=True):
        each.name = name
    if None not in numbers and len(set(numbers)) == len(numbers):  # otherwise they are several runs
        ranks.add_waits(benchmarks, collectives)
    for each in benchmarks[_MOST_OVERVIEWS:]:  # which keeps the page small
        if each.trace and not any(cause.code == "straggler" for cause in each.trace.causes):
            each.trace.overview = []
    result.benchmarks += benchmarks
    if skipped:
        result.notices.append(
            Notice("skipped_files", f"Some files were left out. {listed(skipped, 3)}")
        )
    return result


def read_traces(path: str | os.PathLike[str]) -> Result:
    if os.path.isdir(os.path.expanduser(path)):
        return _of_a_folder(path)
    summary, name = TraceSummary(Events([path])), storable(path)
    return Result([summary.benchmark(name)], notices=[*summary.notices(name)])
