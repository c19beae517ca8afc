"""`compare` with lists of sizes or settings: a comparison at each point, in one result."""

import dataclasses
from collections.abc import Mapping, Sequence

from torchbench_native.errors import BenchmarkError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.details.points import Point
from torchbench_native.results.model import Result
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax.sweeps import Label, storable_labels
from torchbench_native.text import distinct
from torchbench_native.workflows.common.benchmarks import joined
from torchbench_native.workflows.compare import interleaved

Group = tuple[Mapping[str, Label], Sequence[ModelSpec]]  # a point's values, and its candidates
_WORDS = {"batch_size": "batch", "seq_len": "length"}


def _at_a_point(result: Result, models: Sequence[str], values: Mapping[str, Label]) -> Result:
    for benchmark, model in zip(result.benchmarks, models, strict=False):
        benchmark.point = Point(model, dict(values))
    return result


def compare_each(
    groups: Sequence[Group],
    options: StoppingOptions,
    pool: WorkerPool | None,
    isolate: bool,
    layers: interleaved.Layers,
) -> Result:
    """Runs one comparison for each point. They share one 5% false-positive rate."""
    if len(groups) == 1:
        return interleaved.compare(groups[0][1], options, pool, isolate, layers)
    options, results = dataclasses.replace(options, family=len(groups)), list[Result]()
    for given, specs in groups:
        values = storable_labels(given)
        models = distinct([spec.name for spec in specs])
        label = "".join(f", {_WORDS.get(name, name)} {value}" for name, value in values.items())
        named = [spec.changed(name=name + label) for spec, name in zip(specs, models, strict=True)]
        try:
            found = interleaved.compare(named, options, pool, isolate, layers)
        except (BenchmarkError, KeyboardInterrupt) as error:
            partial = filter(None, [getattr(error, "result", None)])
            if finished := [*results, *(_at_a_point(each, models, values) for each in partial)]:
                error.result = joined(finished)  # type: ignore[union-attr]
            raise
        notices = [each for each in found.notices if each.code == "fewer_threads"]
        if notices and not any("threads" in at for at, _ in groups):
            # The machine is busy. All points need the same thread count, or they form no curve.
            threads = found.benchmarks[0].settings["threads"]
            fewer = [(at, [each.changed(threads=threads) for each in own]) for at, own in groups]
            result = compare_each(fewer, options, pool, isolate, layers)
            result.notices[:0] = notices
            return result
        results.append(_at_a_point(found, models, values))
    return joined(results)
