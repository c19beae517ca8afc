"""The file of a pytest run's results, which later runs use as their baseline."""

import os
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.results import files
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.text import listed, storable
from torchbench_native.workflows.common.benchmarks import joined
from torchbench_native.workflows.common.output_faults import with_output_notices


class Entry(msgspec.Struct):
    """One use of the fixture. The benchmark of that name is the model under test."""

    name: str
    result: Result
    outcome: str
    baseline: str | None  # the real path of the file that it was to be compared with


def _baselines_for(saved: Result, name: str) -> list[Benchmark]:
    own = [each for each in saved.benchmarks if each.name == name]
    # A single benchmark that no test saved comes from `run -o`, and is the baseline of any test.
    foreign = [each for each in saved.benchmarks if "::" not in each.name]
    return own or (foreign if len(foreign) == 1 else [])


def baseline_of(path: str | os.PathLike[str], name: str) -> Result:
    saved = files.read(path)
    if len(saved.benchmarks) == 1:
        saved = with_output_notices(saved)
    if not (own := _baselines_for(saved, name)):
        names = listed([each.name for each in saved.benchmarks])
        cause = f"{storable(path)} has no {name}, only {names}."
        raise UsageError(cause, f"Run with --torchbench-json {storable(path)} to add it.")
    return Result(own, saved.environment)


def to_save(entries: Sequence[Entry], path: str | os.PathLike[str], saved: Result) -> list[Entry]:
    """Returns the entries to write to the file.

    A baseline file only gains new tests. If its entries were replaced, a regression would pass on
    the next run.
    """
    target = os.path.realpath(path)
    if not any(each.baseline == target for each in entries):
        return [*entries]
    names = {each.name for each in saved.benchmarks}
    return [
        each
        for each in entries
        if not (_baselines_for(saved, each.name) if each.baseline == target else each.name in names)
    ]


def merged(entries: Sequence[Entry], saved: Result) -> Result:
    """Merges the entries with the file's results of tests that this run did not measure."""
    new = joined([each.result for each in entries])
    replaced = {name for each in entries for name in (each.name, f"{each.name}, baseline")}
    kept = [
        replace(each, environment=each.environment or saved.environment)
        for each in saved.benchmarks
        if each.name not in replaced
    ]
    if not kept:
        return new
    comparisons = [each for each in saved.comparisons if each.candidate not in replaced]
    whole = joined([new, Result(kept, notices=saved.notices, comparisons=comparisons)])
    whole.benchmarks.sort(key=lambda each: each.name)
    return whole
