"""`compare --batch-size 1,8` and `--seq-len 32,128`: several comparisons, in one result."""

import dataclasses
from collections.abc import Mapping, Sequence

from torchbench_native.errors import BenchmarkError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.model import Result
from torchbench_native.spec import ModelSpec
from torchbench_native.text import distinct
from torchbench_native.workflows.common.benchmarks import joined
from torchbench_native.workflows.compare import interleaved

Sizes = tuple[int | None, int | None]  # batch size and sequence length


def compare_each(
    groups: Mapping[Sizes, Sequence[ModelSpec]],
    options: StoppingOptions,
    pool: WorkerPool | None,
    isolate: bool,
    layers: interleaved.Layers,
) -> Result:
    """Runs one comparison per batch size and length. They share one 5% false-positive rate."""
    options, results = dataclasses.replace(options, family=len(groups)), []
    for (size, length), specs in groups.items():
        if len(groups) > 1:
            named = zip(specs, distinct([spec.name for spec in specs]), strict=True)
            label = (f", batch {size}" if size else "") + (f", length {length}" if length else "")
            specs = [spec.changed(name=name + label) for spec, name in named]
        try:
            results.append(interleaved.compare(specs, options, pool, isolate, layers))
        except (BenchmarkError, KeyboardInterrupt) as error:
            if finished := [*results, *filter(None, [getattr(error, "result", None)])]:
                error.result = joined(finished)  # type: ignore[union-attr]
            raise
    return joined(results)
