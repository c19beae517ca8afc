"""Checks that a recipe computes what the original does. A failed check raises a UsageError."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from torchbench_native import protocol
from torchbench_native.errors import UsageError
from torchbench_native.options import FormatsOptions, TuneOptions
from torchbench_native.results.details.cases import Conversion
from torchbench_native.spec import ModelSpec, ObserverSpec
from torchbench_native.stats import channels
from torchbench_native.text import counted
from torchbench_native.tuning.step import Recipe
from torchbench_native.workflows.formats.checking import Checker, reason_to_hold_back
from torchbench_native.workflows.formats.original import Original, Processes
from torchbench_native.workflows.tune.trials import Trials

# Under any observer, a loader's batches are taken one by one, and none is skipped.
_EVERY_BATCH = ObserverSpec("tune", "torchbench_native.host.observers.interface:Observer")
# Adam's update has the gradient's sign, which rounding flips wherever the gradient is near zero.
_LEAST_FOR_UPDATES = 0.9
_LEAST_TO_SUGGEST = 0.9  # as a value for --min-agreement


class Check(Protocol):
    """Returns a sentence on how well a recipe agrees. `held_out` uses inputs kept for the proof."""

    def __call__(self, recipe: Recipe, held_out: bool) -> str: ...


class OutputCheck:
    """Checks a forward pass as `formats` does: on similar inputs, and on the examples."""

    def __init__(self, trials: Trials, asked: TuneOptions, scratch: str) -> None:
        self._trials, self._least = trials, asked.min_agreement
        options = FormatsOptions(min_agreement=asked.min_agreement, metric=asked.metric)
        self._processes = Processes(trials.pool, trials.given, trials.timeout)
        self._original = Original(
            trials.spec_for(Recipe(), is_checked=True),
            options,
            self._processes,
            scratch,
            holds_out=True,
        )
        self._checker = Checker(self._original, options, self._processes, lambda _line: None)
        self._in_search: dict[frozenset[str], str] = {}  # each recipe's agreement

    def __call__(self, recipe: Recipe, held_out: bool) -> str:
        original, facts = self._original, Conversion(lossy=recipe.is_lossy)
        examples = original.has_data and (
            original.held_out if held_out else original.to_check_on(False)
        )
        self._processes.timeout = self._trials.timeout
        spec = self._trials.spec_for(recipe, original.spec, is_checked=True)
        with self._processes.opened(spec, "It") as model:
            allowed = None if recipe.is_lossy else original.tolerance
            self._checker.check_outputs(facts, model.ask(protocol.GetAnswers()), allowed)
            if not examples:
                inputs = counted(facts.inputs_checked or 0, "input")
                return f"The outputs differ by at most {facts.max_rel or 0:.1e}, on {inputs}."
            self._checker.score(facts, model, examples)
        found = f"{facts.agreement:.4f} on {counted(facts.examples or 0, 'example')}"
        low, high = facts.agreement_interval or (0, facts.agreement or 0)
        # The held-out examples are too few to prove the agreement, but they can disprove it.
        if high < self._least or (not held_out and reason_to_hold_back(facts)):
            cause = f"Its agreement is {found}, and may be as low as {low:.4f}, where "
            cause += f"{self._least:g} is required."
            if not held_out and reason_to_hold_back(facts) == "too few examples":
                cause += " More examples in --data would narrow that."
            if not held_out and (enough := math.floor(100 * low) / 100) >= _LEAST_TO_SUGGEST:
                cause += f" To accept it, give --min-agreement {enough:g}."
            raise UsageError(cause)
        if not held_out:
            self._in_search[recipe.names] = found
        elif earlier := self._in_search.get(recipe.names):
            found = f"{earlier}, and {found}"
        return f"The agreement is {found} that the search did not see: {facts.agreement_metric}."


def _of_vectors(expected: Any, found: Any) -> float:
    """The cosine if the two are equally long, and less than that if they are not."""
    return float(1 - np.square(found - expected).sum() / (2 * np.square(expected).sum() or 1))


def _of_values(expected: Any, found: Any) -> float:
    finite = np.isfinite(expected)  # masked logits are minus infinity
    sides = (np.atleast_1d(np.where(finite, each, 0)) for each in (expected, found))
    return 1 - channels.relative_norm_error(*sides)


def _of_distributions(expected: Any, found: Any) -> float:
    return float(np.minimum(expected, found).sum())


# How each kind of evidence is scored, and how its scores are combined. 1 is perfect agreement.
_SCORES: dict[str, tuple[Callable[[Any, Any], float], Callable[[Any], Any]]] = {
    "losses": (_of_values, np.min),
    "gradients": (_of_vectors, np.min),
    "updates": (_of_vectors, np.min),
    "outputs": (_of_values, np.min),
    "probabilities": (_of_distributions, np.mean),
}


def _scores(expected: protocol.Evidence, found: protocol.Evidence) -> Iterator[tuple[str, float]]:
    for kind in (each for each in _SCORES if each in expected):
        ours, theirs = (
            [np.frombuffer(data, dtype).reshape(shape).astype(float) for shape, dtype, data in own]
            for own in (expected[kind], found.get(kind, ()))
        )
        if [each.shape for each in ours] != [each.shape for each in theirs]:
            raise UsageError(f"Its {kind} have other shapes than the original's.")
        score, combine = _SCORES[kind]
        yield kind, float(combine([*map(score, ours, theirs)]))


class EvidenceCheck:
    """Checks training, generation or a script, by what the first few steps compute."""

    def __init__(self, trials: Trials, asked: TuneOptions, tolerance: float) -> None:
        self._trials, self._least, self._tolerance = trials, asked.min_agreement, tolerance
        self._expected = functools.cache(functools.partial(self._evidence, Recipe()))

    def _evidence(self, recipe: Recipe, held_out: bool) -> protocol.Evidence:
        base: ModelSpec = self._trials.given
        base = base.changed(seed=base.work.seed ^ 1) if held_out else base
        if base.work.loader is not None:
            base = dataclasses.replace(base, observer=_EVERY_BATCH)
        return self._trials.evidence(recipe, protocol.EVIDENCE_STEPS if held_out else 0, base)

    def __call__(self, recipe: Recipe, held_out: bool) -> str:
        if not (expected := self._expected(held_out)):
            raise UsageError("No output or loss was seen, so it cannot be checked.")
        scores = dict(_scores(expected, self._evidence(recipe, held_out)))
        least = min(self._least if recipe.is_lossy else 1, 1 - self._tolerance)
        for kind, score in scores.items():
            needed = least if kind != "updates" else 0 if recipe.is_lossy else _LEAST_FOR_UPDATES
            if not score >= needed:
                raise UsageError(f"The agreement of its {kind} is {score:.4f}, below {needed:g}.")
        found = ", ".join(f"{kind} {score:.4f}" for kind, score in scores.items())
        return f"The agreement on steps that the search did not see is: {found}."
