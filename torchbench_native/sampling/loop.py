"""The sampling loop: replicates made of rounds, in which each sampler has a turn."""

import dataclasses
from collections.abc import Callable
from random import Random

from torchbench_native.options import Progress
from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling import free_pages
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.unchanged import UnchangedFiles
from torchbench_native.sampling.warmup import WarmUp


@dataclasses.dataclass
class Hooks:
    """Callbacks that a workflow runs at points of the loop, while the models are open."""

    before_rounds: Callable[[Replicate], None] = lambda _replicate: None
    after_replicate: Callable[[Replicate, bool], None] = lambda _replicate, _is_last: None
    after_round: Callable[[History, bool], None] = lambda _history, _is_last: None


def _take_turns(sampler: Sampler, history: History, rule: StoppingRule) -> list[float]:
    samples: list[float] = []
    for turn in rule.turns(sampler, history):
        if history.executor.specs[0].workload.calls_model:
            free_pages.refresh_for(sampler, history.current.samplers)
        samples += turn.take(sampler)
    return samples


def _rounds(
    history: History, rule: StoppingRule, progress: Progress | None, hooks: Hooks, chance: Random
) -> None:
    replicate = history.current
    order = list(replicate.samplers)
    replicate.start = {sampler: len(sampler.blocks) for sampler in order}
    more = rule.wants_round(history)
    while more:
        if replicate.rounds % 2:
            order.reverse()  # each order is followed by its reverse, which cancels a steady drift
        elif history.samples:
            # The very first round keeps the executor's order. Under torchrun, ranks would deadlock
            # if one of them had taken its first step alone.
            chance.shuffle(order)
        taken = {sampler: _take_turns(sampler, history, rule) for sampler in order}
        for sampler, samples in taken.items():
            if samples:
                replicate.samples[sampler].append(samples)
        history.samples += len(taken[replicate.samplers[0]])
        replicate.rounds += 1
        if progress:
            progress(rule.progress(history), rule.status(history))
        more = rule.wants_round(history)
        hooks.after_round(history, not more)
    replicate.complete = True


def sample(
    history: History,
    rule: StoppingRule,
    warm_up: WarmUp,
    progress: Progress | None = None,
    hooks: Hooks | None = None,
    chance: Random | None = None,
) -> None:
    """Measures until the rule is satisfied, and records everything in the history."""
    hooks, chance = hooks or Hooks(), chance or Random()
    executor, more = history.executor, True
    warm_ups = [dataclasses.replace(warm_up) for _ in executor.specs]
    files = UnchangedFiles(executor.specs)
    while more:
        files.check()
        opening, started, first = executor.seconds(), history.elapsed(), not history.replicates
        with executor.replicate() as samplers:
            files.check()
            history.replicates.append(replicate := Replicate([*samplers], started))
            models = [*zip(samplers, warm_ups, strict=True)]
            if first:
                for sampler, own in models:
                    own.first_call(sampler)
                history.began = executor.seconds()
                history.first_opening = history.began - opening
            if first or executor.new_instances:
                for sampler, own in models:
                    own.run(sampler, executor.seconds)
            hooks.before_rounds(replicate)
            replicate.warm = history.elapsed()
            try:
                _rounds(history, rule, progress, hooks, chance)
            finally:  # a partial result must not count warm-up calls either
                too_early = [own.learn(sampler) for sampler, own in models]
                for sampler, own in models:
                    own.keep_steady_calls(sampler, first)
            if any(too_early) and history.elapsed() < warm_up.starts_over_within:
                history.count_as_warm_up()
                _rounds(history, rule, progress, hooks, chance)
            if not executor.specs[0].workload.calls_model:  # each load read the files again
                files.check()
            more = rule.wants_replicate(history)
            if executor.new_instances or not more:
                first_instances = first or not executor.new_instances
                for sampler in samplers:
                    sampler.finish(first_instances)
            hooks.after_replicate(replicate, not more)
