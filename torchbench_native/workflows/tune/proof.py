"""Measures a recipe again in new processes, since picking the best of many inflates its gain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import INSTANCE_MARGIN, StoppingOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.results.contents import outputs_differ
from torchbench_native.results.model import Result
from torchbench_native.sampling.rules.elimination import ratio_between
from torchbench_native.stats.paired import FEWEST_REPLICATES
from torchbench_native.stats.ratios import Ratio
from torchbench_native.tuning.step import Recipe
from torchbench_native.workflows.compare.interleaved import Interleaving
from torchbench_native.workflows.tune.trials import Trial, Trials

_MOST_PROCESSES = 6
_ROUNDS_IN_A_PROCESS, _LEAST_SECONDS_IN_A_PROCESS = 4, 2
_CACHED_COMPILE_SHARE = 0.5  # of the time that the search took to compile


@dataclass
class Proof:
    """The measured ladder. Each ratio is a time divided by the time before."""

    result: Result
    total: Ratio
    rungs: Sequence[Ratio]  # one for each step, or none if only the whole recipe could be timed


def _seconds_for_a_process(original: Trial, best: Trial, call_ns: float) -> float:
    rungs = _rungs(best.recipe)
    compiling = _CACHED_COMPILE_SHARE * best.opening_seconds
    opening = sum(compiling if each.compiles else original.opening_seconds for each in rungs)
    calls = _ROUNDS_IN_A_PROCESS * len(rungs) * original.sampler.cycle
    return opening + max(_LEAST_SECONDS_IN_A_PROCESS, opening / 2, calls * call_ns / 1e9)


def seconds_needed(original: Trial, best: Trial, call_ns: float) -> float:
    """The time to keep for the proof, including its check of the outputs."""
    return (FEWEST_REPLICATES + 1) * _seconds_for_a_process(original, best, call_ns)


def _rungs(recipe: Recipe) -> list[Recipe]:
    return [Recipe(recipe.steps[:count]) for count in range(len(recipe) + 1)]


def _measured(trials: Trials, recipes: Sequence[Recipe], options: StoppingOptions) -> Proof:
    with executor_for([*map(trials.spec_for, recipes)], options, trials.pool) as executor:
        turns = Interleaving(executor, options)
        result, last = turns.measure(), len(recipes) - 1
    # This comparison has also called both on new input values.
    for each in (e for e in result.comparisons if e.candidate == result.benchmarks[-1].name):
        if each.has_wrong_answers:
            raise UsageError(f"In the proof, {each.objection}.")
        is_comparable = each.phase == "forward" and not recipes[-1].is_lossy
        if is_comparable and outputs_differ(each.output_difference or {}):
            raise UsageError("Its outputs differ on inputs that the search did not see.")
    total = ratio_between(turns.history, last, 0)
    # The user's own process is one more instance, whose memory lies elsewhere.
    widened = Ratio(total.log, math.hypot(total.radius, math.log1p(INSTANCE_MARGIN)))
    rungs = [ratio_between(turns.history, index + 1, index) for index in range(last)]
    return Proof(result, widened, rungs if last == len(recipes[-1]) else [])


def prove(trials: Trials, original: Trial, best: Trial, call_ns: float, seconds: float) -> Proof:
    """Times every rung of the ladder, in as many processes as the time allows."""
    each = _seconds_for_a_process(original, best, call_ns)
    count = max(FEWEST_REPLICATES, min(_MOST_PROCESSES, int(seconds / each)))
    options = StoppingOptions(processes=count, max_time=count * each, timeout=trials.timeout)
    rungs = _rungs(best.recipe)
    try:
        return _measured(trials, rungs, options)
    except BenchmarkError as error:  # the search may never have run some of the middle rungs
        if error.model_name not in [trials.spec_for(each).name for each in rungs[1:-1]]:
            raise
    return _measured(trials, [rungs[0], rungs[-1]], options)
