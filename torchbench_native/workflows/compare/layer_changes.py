"""Which layers account for the difference between two profiles."""

from collections.abc import Mapping, Sequence

from torchbench_native.errors import UsageError
from torchbench_native.results.layers.rows import UNEXPLAINED, Layer, LayerChange, self_time
from torchbench_native.results.layers.tables import Stretches
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.stats import many_changes
from torchbench_native.stats.intervals import tied

# Two instances of one layer can differ by this much, because of where their memory lies.
_MARGIN = 0.1


def _changed_paths(baseline: Stretches, candidate: Stretches) -> set[str]:
    pairs = {
        path: [*zip(baseline[path], candidate[path], strict=False)]
        for path in baseline.keys() & candidate
    }
    enough = {path: own for path, own in pairs.items() if len(own) >= many_changes.FEWEST_PAIRS}
    return many_changes.changed(enough, _MARGIN)


def _change(
    before: Layer | None, after: Layer | None, scale: float, changed: set[str]
) -> LayerChange:
    """Returns one layer's change in self time. Self times add up to the total difference."""
    row = after or before
    assert row is not None
    old, old_span = before.time("self") if before else (None, (0.0, 0.0))
    new, new_span = after.time("self") if after else (None, (0.0, 0.0))
    old, new = old and scale * old, new and scale * new
    clear = not tied(old_span, new_span) if old_span and new_span else None
    clear = row.path in changed or clear
    layer_type = row.type or (before or row).type
    old_type = before.type if before and before.type not in ("", layer_type) else None
    return LayerChange(row.path, layer_type, old, new, (new or 0) - (old or 0), clear, old_type)


def _changes(
    baseline: Sequence[Layer],
    candidate: Sequence[Layer],
    baseline_ns: float,
    ratio: float,
    changed: set[str],
) -> list[LayerChange]:
    """Returns the layers' changes, significant ones first. They sum to the verdict's difference."""
    before, after = ({row.path: row for row in side} for side in (baseline, candidate))
    # Rescale the profiles, because the machine's speed may have changed since the verdict.
    scale = baseline_ns / (sum(map(self_time, baseline)) or baseline_ns)
    found = (_change(before.get(path), after.get(path), scale, changed) for path in before | after)
    changes = [each for each in found if each.baseline_ns or each.candidate_ns]
    changes.sort(key=lambda each: (not each.clear, -abs(each.difference_ns)))
    rest = baseline_ns * (ratio - 1) - sum(each.difference_ns for each in changes)
    return [*changes, LayerChange(UNEXPLAINED, "", None, None, rest, False)]


def _by_operator(benchmark: Benchmark) -> list[Layer]:
    if benchmark.metrics["rows"] == "operators":
        return benchmark.layers
    if not benchmark.operators or benchmark.operators[0].self_ns is None:
        cause = f"{benchmark.name} has times by module only, and the other side by operator only."
        raise UsageError(cause, "Profile it with its operators.")
    return [Layer("", "", 1, benchmark.metrics["between_operators_ns"]), *benchmark.operators]


def _require_profile(benchmark: Benchmark) -> None:
    if not benchmark.layers or benchmark.layers[0].total_ns is None:
        cause = f"{benchmark.name} has no profile."
        raise UsageError(cause, "Save one with `profile MODEL -o FILE.json`.")
    if "view" in benchmark.metrics:
        cause = f"{benchmark.name} was saved with only some of its layers."
        raise UsageError(cause, "Save the full profile with -o FILE.json.")


def add_layer_changes(result: Result, stretches: Mapping[str, Stretches] | None = None) -> None:
    """Adds each comparison's layers. `stretches`, by model, exist if the profiles were paired."""
    by_name = {benchmark.name: benchmark for benchmark in result.benchmarks}
    # A profile pools all shapes and tokens, so its changes are attached to the last verdict.
    for comparison in {each.candidate: each for each in result.comparisons}.values():
        sides = [by_name[comparison.baseline], by_name[comparison.candidate]]
        for side in sides:
            _require_profile(side)
        rows = [side.layers for side in sides]
        changed = _changed_paths(*(stretches[side.name] for side in sides)) if stretches else set()
        if len({side.metrics.get("rows") for side in sides}) > 1:
            changed.discard("")  # the root is a module on one side only
            rows = [_by_operator(side) for side in sides]
            message = f"Only one of {' and '.join(side.name for side in sides)} has module paths."
            result.notices.append(Notice("no_module_paths", message, "Operators are compared."))
        before, after = (side.series[0].summary for side in sides)
        assert before is not None and after is not None
        if comparison.scope:  # the verdict is not about a whole call
            typical_ns, ratio = before.mean, after.mean / before.mean
        else:
            typical_ns, ratio = before.p50, comparison.ratio
        comparison.layers = _changes(rows[0], rows[1], typical_ns, ratio, changed)


def add_profiles(result: Result, profiles: Result, stretches: Sequence[Stretches]) -> None:
    """Adds the interleaved profiles of a comparison's models to its result."""
    for benchmark, profiled in zip(result.benchmarks, profiles.benchmarks, strict=True):
        benchmark.observer = profiled.observer
        benchmark.series += profiled.series[-1:]
        benchmark.metrics = profiled.metrics | benchmark.metrics
        for table in ("counts", "layers", "operators", "types"):
            setattr(benchmark, table, getattr(profiled, table))
    # The reported times come from the paired measurement, which drift and bimodality do not affect.
    told = {"drift", "two_modes", *(notice.code for notice in result.notices)}
    result.notices += [notice for notice in profiles.notices if notice.code not in told]
    names = (each.name for each in result.benchmarks)
    add_layer_changes(result, dict(zip(names, stretches, strict=True)))
