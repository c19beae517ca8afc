"""Detects outputs that invalidate a candidate's time: new NaN, stale values or a cache."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from torchbench_native.protocol import Outputs, Rechecked
from torchbench_native.results.comparison import OutputFault
from torchbench_native.results.contents import OutputDifference, outputs_differ
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.workflows.common import agreement
from torchbench_native.workflows.common.benchmarks import OUTPUT_NOTICES

_MASKED = -9e3  # masking logits with -1e4 or less is equivalent to minus infinity
_NOTICES: dict[OutputFault, tuple[str, str, str]] = {
    "non_finite": (
        "nan_output",
        "{candidate} gives NaN or infinity where {baseline} does not.",
        "A broken model may run at a different speed.",
    ),
    "stale": (
        "cached_output",
        "For new input values, {candidate} returned its old output, but {baseline} did not.",
        "Look for a cache, or for inputs that a trace or a CUDA graph froze.",
    ),
    "cached": (
        "cached_output",
        "{candidate} is much quicker on input values that it has seen before.",
        "The timed calls reuse their inputs, so this measures a cache lookup. Turn the cache off.",
    ),
    "maybe_cached": (
        "cached_output",
        "{baseline} and {candidate} are much quicker on input values that they have seen before.",
        "The timed calls reuse their inputs, so these measure cache lookups. Turn the cache off.",
    ),
}


def _output_notices(benchmark: Benchmark) -> set[str]:
    of_its_case = benchmark.case.notices if benchmark.case else []
    return {*benchmark.output_notices, *(each.code for each in of_its_case)}


def from_notices(baseline: Benchmark, candidate: Benchmark) -> OutputFault | None:
    """Infers a fault from each benchmark's own notices, which are all that a saved result has."""
    before, now = _output_notices(baseline), _output_notices(candidate)
    if (now - before) & {"nan_output", "nan_loss"}:
        return "non_finite"
    if baseline.follows_inputs and candidate.follows_inputs is False:
        return "stale"
    return "maybe_cached" if "cached_output" in now else None


def note_recheck(benchmark: Benchmark, found: Rechecked) -> list[Notice]:
    """Stores what a later gate needs to know about a model that was measured by itself."""
    timed, name, new = found.on_timed_values, benchmark.name, []
    # A model may correctly return the same class or token for both inputs.
    if found.on_new_values is not None and _has_floats(timed):
        if found.on_new_values == timed:
            benchmark.follows_inputs = False
        elif differ(timed, found.on_new_values):
            benchmark.follows_inputs = True
    if has_new_non_finite({}, timed) and "nan_loss" not in benchmark.output_notices:
        message = f"The output of {name} holds NaN or infinity after many calls."
        new.append(Notice("nan_output", message, _NOTICES["non_finite"][2]))
    if found.remembers:
        new += notices("cached", "", name)
    new = [each for each in new if each.code not in benchmark.output_notices]
    benchmark.output_notices = sorted({*benchmark.output_notices, *(each.code for each in new)})
    return new


def with_output_notices(result: Result) -> Result:
    """Copies output notices to the benchmarks, since older files have them only on the result."""
    if any(each.output_notices or each.case for each in result.benchmarks):
        return result
    codes = sorted({each.code for each in result.notices} & OUTPUT_NOTICES)
    return replace(result, benchmarks=[replace(e, output_notices=codes) for e in result.benchmarks])


def has_new_non_finite(baseline: Outputs, candidate: Outputs) -> bool:
    import numpy as np

    def is_broken(values: Any) -> bool:
        finite = np.isfinite(values)
        return not (finite.all() or (finite.any() and (finite | np.isneginf(values)).all()))

    paths = baseline if baseline.keys() == candidate.keys() else candidate
    before = [np.frombuffer(data, dtype) for _, dtype, data in baseline.values()]
    now = [np.frombuffer(candidate[path][2], candidate[path][1]) for path in paths]
    if [*map(len, before)] != [*map(len, now)]:  # no value can be matched with its counterpart
        return any(map(is_broken, now)) and not any(map(is_broken, before))
    return any(
        (np.isfinite(old) & ~np.isfinite(new) & ~(np.isneginf(new) & (old < _MASKED))).any()
        for old, new in zip(before, now, strict=True)
    )


def differ(first: Outputs, second: Outputs) -> bool:
    return outputs_differ(agreement.difference(first, second, True) or {})


def _has_floats(outputs: Outputs) -> bool:
    return any(dtype.startswith("float") for _, dtype, _ in outputs.values())


def _is_stale(baseline: Rechecked, candidate: Rechecked) -> bool:
    timed = candidate.on_timed_values
    if baseline.on_new_values is None or candidate.on_new_values != timed:
        return False
    # A different model may correctly return the same class or token for both inputs.
    is_telling = _has_floats(timed) or not differ(baseline.on_timed_values, timed)
    return is_telling and differ(baseline.on_timed_values, baseline.on_new_values)


def from_recheck(baseline: Rechecked, candidate: Rechecked) -> OutputFault | None:
    """Infers a fault from the extra calls made after timing."""
    pairs = [(baseline.on_timed_values, candidate.on_timed_values)]
    if baseline.on_new_values is not None and candidate.on_new_values is not None:
        pairs.append((baseline.on_new_values, candidate.on_new_values))
    if any(has_new_non_finite(*pair) for pair in pairs):
        return "non_finite"
    if _is_stale(baseline, candidate):
        return "stale"
    if candidate.remembers:
        return "maybe_cached" if baseline.remembers else "cached"
    return None


def differences(baseline: Rechecked, candidate: Rechecked) -> Iterator[OutputDifference | None]:
    yield agreement.difference(baseline.on_timed_values, candidate.on_timed_values, True)
    if baseline.on_new_values is None:
        return
    if candidate.on_new_values is None:
        yield {"incomparable": "the candidate fails on new input values"}
    else:
        yield agreement.difference(baseline.on_new_values, candidate.on_new_values, True)


def notices(fault: OutputFault | None, baseline: str, candidate: str) -> list[Notice]:
    if fault is None:
        return []
    code, message, advice = _NOTICES[fault]
    return [Notice(code, message.format(baseline=baseline, candidate=candidate), advice)]
