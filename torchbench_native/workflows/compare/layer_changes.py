"""Which layers account for the difference between two profiles."""

from collections.abc import Sequence

from torchbench_native.errors import UsageError
from torchbench_native.results.layers import Layer, LayerChange
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.stats.ties import tied


def _change(before: Layer | None, after: Layer | None) -> LayerChange:
    """Self times, so that the changes add up to the whole difference."""
    row = after or before
    assert row is not None
    old, old_span = before.time("self") if before else (None, (0.0, 0.0))
    new, new_span = after.time("self") if after else (None, (0.0, 0.0))
    clear = not tied(old_span, new_span) if old_span and new_span else None
    layer_type = row.type or (before or row).type
    return LayerChange(row.path, layer_type, old, new, (new or 0) - (old or 0), clear)


def _changes(baseline: Sequence[Layer], candidate: Sequence[Layer]) -> list[LayerChange]:
    before, after = ({row.path: row for row in side} for side in (baseline, candidate))
    found = (_change(before.get(path), after.get(path)) for path in before | after)
    changed = (each for each in found if each.baseline_ns or each.candidate_ns)
    return sorted(changed, key=lambda each: -abs(each.difference_ns))


def _by_operator(benchmark: Benchmark) -> list[Layer]:
    if benchmark.metrics["rows"] == "operators":
        return benchmark.layers
    if not benchmark.operators or benchmark.operators[0].self_ns is None:
        cause = f"{benchmark.name} has times by module only, and the other side by operator only."
        raise UsageError(cause, "Profile it with its operators.")
    return [Layer("", "", 1, benchmark.metrics["between_operators_ns"]), *benchmark.operators]


def _require_profile(benchmark: Benchmark) -> None:
    if not benchmark.layers or benchmark.layers[0].total_ns is None:
        cause = f"{benchmark.name} holds no profile."
        raise UsageError(cause, "Save one with `profile MODEL -o FILE.json`.")
    if "view" in benchmark.metrics:
        cause = f"{benchmark.name} holds only some of its layers."
        raise UsageError(cause, "Save it whole, with -o FILE.json.")


def add_layer_changes(result: Result) -> None:
    by_name = {benchmark.name: benchmark for benchmark in result.benchmarks}
    for comparison in result.comparisons:
        sides = [by_name[comparison.baseline], by_name[comparison.candidate]]
        for side in sides:
            _require_profile(side)
        if len({side.metrics.get("rows") for side in sides}) == 1:
            comparison.layers = _changes(*(side.layers for side in sides))
        else:
            comparison.layers = _changes(*map(_by_operator, sides))
            message = f"Only one of {' and '.join(side.name for side in sides)} has module paths."
            result.notices.append(Notice("no_module_paths", message, "Operators are compared."))
