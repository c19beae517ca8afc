"""The pairs that a comparison judges: each candidate against the first, by shape and phase."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.turns import typical_ns
from torchbench_native.stats import paired
from torchbench_native.stats.judgement import BEYOND_DOUBT, Judgement
from torchbench_native.stats.order import median
from torchbench_native.stats.ratios import Ratio
from torchbench_native.text import ratio_bounds


@dataclass(frozen=True)
class Pairing:
    """The estimated ratios of two models' times on the same inputs."""

    model: int
    shape: str | None
    typical: paired.Estimate
    total: paired.Estimate
    phase: str

    def judged(self, alpha: float, margin: float) -> Judgement:
        return Judgement(self.typical.ratio(alpha), self.total.ratio(alpha * BEYOND_DOUBT), margin)


def _turns(
    replicate: Replicate, sampler: Sampler, shape: int | None, part: str | None
) -> list[paired.Turn | None]:
    """Returns a sampler's turns for one shape. Calls cycle through shapes from the first call."""
    turns = replicate.samples[sampler]
    if part is not None:
        blocks = sampler.blocks[replicate.start[sampler] :]
        values = (ns for block in blocks for ns in block.columns[part])
        turns = [[*itertools.islice(values, len(each))] for each in turns]
    if sampler.items != 1:
        turns = [[ns / sampler.items for ns in each] for each in turns]
    if shape is None:
        return [paired.Turn(typical_ns(sampler, each), sum(each), len(each)) for each in turns]
    before = sum(
        len(each.columns["elapsed"]) for each in sampler.blocks[: replicate.start[sampler]]
    )
    found: list[paired.Turn | None] = []
    for samples in turns:
        own = samples[(shape - before) % sampler.cycle :: sampler.cycle]
        found.append(paired.Turn(max(median(own), 1e-3), sum(own), len(own)) if own else None)
        before += len(samples)
    return found


def rounds_of(
    replicates: Sequence[Replicate],
    first: int,
    second: int,
    shape: int | None = None,
    part: str | None = None,
) -> list[paired.Rounds]:
    found: list[paired.Rounds] = []
    for each in replicates:
        sides = [_turns(each, each.samplers[model], shape, part) for model in (first, second)]
        if not all(sides):  # one of the two models had been dropped
            continue
        if rounds := [(a, b) for a, b in zip(*sides, strict=True) if a and b]:
            found.append(rounds)
    return found


def on_data(history: History) -> bool:
    """Whether all models use the same --data, so one verdict covers all the batches together."""
    examples = {(spec.work.data, spec.work.batch_size) for spec in history.executor.specs}
    return len(examples) == 1 and history.executor.specs[0].work.data is not None


def pairings(history: History, replicates: Sequence[Replicate] | None = None) -> list[Pairing]:
    """Returns the pairings from these replicates, or by default from all complete ones."""
    if not (replicates := history.complete if replicates is None else replicates):
        return []
    found, samplers = [], replicates[0].samplers
    workload = history.executor.specs[0].workload
    phases = workload.verdicts or [(workload.headline, None)]
    for model in range(1, len(history.executor.specs)):
        alike = samplers[0].cycle == samplers[model].cycle > 1 and not on_data(history)
        shapes = enumerate(samplers[0].opened.shapes) if alike else [(None, None)]
        for (shape, name), (phase, part) in itertools.product(shapes, phases):
            if rounds := rounds_of(replicates, 0, model, shape, part):
                estimates = paired.typical_ratio(rounds), paired.total_ratio(rounds)
                found.append(Pairing(model, name, *estimates, phase))
    return found


def in_words(ratio: Ratio) -> str:
    if (interval := ratio.interval) is None:
        return f"{ratio.value:.3f}x"
    return f"{ratio.value:.3f}x ({ratio_bounds(interval)})"
