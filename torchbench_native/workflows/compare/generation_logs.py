"""Compares generation logs per token, because a run with fewer tokens is shorter, not faster."""

from collections.abc import Sequence

from msgspec.structs import replace

from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.text import listed

# For each stage, the times that grow with its number of tokens.
_GROW_WITH = {
    "prefill": ("prefill_ms", "ttft_ms", "inference_ms"),
    "decode": ("decode_ms", "inference_ms"),
}
_TOKENS = {"prefill": "prompt", "decode": "generated"}


def _derived(result: Result, phase: str) -> Benchmark | None:
    derived = (each for each in result.benchmarks if each.model.get("origin") == "derived")
    return next((each for each in derived if each.series[0].phase == phase), None)


def _token_counts(result: Result, stage: str) -> set[int] | None:
    """Returns a stage's token counts, recovered by multiplying its times and rates."""
    times, rates = _derived(result, f"{stage}_ms"), _derived(result, f"{stage}_tokens_per_s")
    if times is None or rates is None:
        return None
    spans = filter(None, times.series[0].samples)  # a span of 0 gave no rate
    pairs = zip(spans, rates.series[0].samples, strict=False)
    return {round(ms * rate / 1000) for ms, rate in pairs}


def _time_per_token(result: Result, stage: str) -> Benchmark:
    rates = _derived(result, f"{stage}_tokens_per_s")
    assert rates is not None
    runs = [
        Run(run.process, samples=[1000 / rate for rate in run.samples if rate])
        for run in rates.series[0].runs
    ]
    phase = f"{stage}_ms_per_token"
    return replace(rates, name=f"ExecuTorch {phase}", series=[Series(phase, "ms", runs)])


def by_token(results: Sequence[Result]) -> tuple[list[Result], list[Notice]]:
    """Replaces total times with per-token times where the results' token counts differ."""
    counts = {stage: [_token_counts(each, stage) for each in results] for stage in _GROW_WITH}
    stages = [
        stage
        for stage, sides in counts.items()
        if None not in sides and len({count for side in sides for count in side or ()}) > 1
    ]
    if not stages:
        return [*results], []
    unfair = [*dict.fromkeys(phase for stage in stages for phase in _GROW_WITH[stage])]
    changed = []
    for result in results:
        dropped = [_derived(result, phase) for phase in unfair]
        kept = [each for each in result.benchmarks if each not in dropped]
        added = [_time_per_token(result, stage) for stage in stages]
        changed.append(replace(result, benchmarks=kept + added))
    kinds = " and ".join(_TOKENS[stage] for stage in stages)
    message = f"The numbers of {kinds} tokens differ, so the time per token is compared, "
    message += f"instead of {listed(unfair, len(unfair))}."
    advice = "Each token takes longer in a longer sequence. For an exact answer, use equal lengths."
    return changed, [Notice("token_counts_differ", message, advice)]
