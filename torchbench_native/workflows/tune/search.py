"""Looks for the fastest recipe: cheap steps, then compiled combinations, and then pruning."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.results.details.tuning import NO_TIME
from torchbench_native.sampling.turns import typical_ns
from torchbench_native.tuning.step import Recipe, Step
from torchbench_native.workflows.tune import proof
from torchbench_native.workflows.tune.checks import Check
from torchbench_native.workflows.tune.trials import Trial, Trials, screen

_LEAST_GAIN = 0.03
_CLEAR_GAIN = 0.1  # this much counts even if the short test's interval is too wide to show it
_FIRST_COMPILE_SECONDS, _TRIAL_SECONDS = 20, 4


class Search:
    """The state of a search. `best` is always a recipe that has passed its check."""

    def __init__(
        self,
        trials: Trials,
        original: Trial,
        check: Check,
        deadline: float,
        tell: Callable[[str], None],
    ) -> None:
        self._trials, self._check, self._deadline, self._tell = trials, check, deadline, tell
        self.original = self.best = original
        self.original_ns = typical_ns(original.sampler)
        self.speed_up = 1.0  # as the search saw it, which is too high on average
        # Each earlier best and its speed-up, in case the last fails its proof.
        self._earlier: list[tuple[Trial, float]] = []
        self.reasons: dict[str, str] = {}  # why each step is not in the best recipe
        self.longest_compile_ns = 0.0
        self._broken: set[str] = set()
        self._tried = {original.recipe.names}
        self._compile_seconds = _FIRST_COMPILE_SECONDS + original.opening_seconds
        self._timeout = trials.timeout

    def _seconds_left(self) -> float:
        needed = proof.seconds_needed(self.original, self.best, self.original_ns)
        return self._deadline - time.monotonic() - needed

    def _has_time_for(self, recipe: Recipe) -> bool:
        opening = self._compile_seconds if recipe.compiles else self.original.opening_seconds
        # A recipe that wins is opened again for its check and for the proof.
        again = 1 if self.best.recipe.compiles or not recipe.compiles else 2
        return self._seconds_left() > again * opening + _TRIAL_SECONDS

    def _fault_of(self, rival: Trial, slowdown: float) -> tuple[str, bool]:
        """Why a rival is not to be kept, if it is not, and whether it is broken or just slow."""
        if idle := [each.name for each in rival.recipe if not each.took_effect(rival.traits)]:
            return f"{idle[0]} ran without an error, but did not take effect.", True
        ratio = screen(self.best, rival, slowdown)
        is_shown = slowdown > 0 or ratio.exceeds(0) is False or ratio.value < 1 - _CLEAR_GAIN
        if ratio.value > 1 + slowdown or not is_shown:
            if ratio.exceeds(0) and ratio.value > 1 + _LEAST_GAIN:
                return f"It was {ratio.value:.2f}x slower.", False
            return "It gave no measurable gain.", False
        try:
            self._check(rival.recipe, held_out=False)
        except UsageError as error:
            if not rival.recipe.is_lossy:
                raise
            # The user may think the gain worth the loss.
            raise UsageError(f"It was about {1 / ratio.value:.1f}x faster. {error.cause}") from None
        self._earlier.append((self.best, self.speed_up))
        self.speed_up /= ratio.value
        return "", False

    def _try(self, recipe: Recipe, slowdown: float) -> tuple[str, bool]:
        """Makes a recipe the best, unless it is slower than allowed. Returns `_fault_of`."""
        self._tried.add(recipe.names)
        left = self._seconds_left()
        self._trials.timeout, rival = max(1, min(left, self._timeout or left)), None
        self._tell(f"Trying {recipe}")
        try:
            rival = self._trials.start(recipe)
            if recipe.compiles:
                self._compile_seconds = rival.opening_seconds
                self.longest_compile_ns = max(self.longest_compile_ns, rival.traits.one_off_ns)
            fault = self._fault_of(rival, slowdown)
        except BenchmarkError as error:
            if self.best.spec.name == error.model_name:
                raise
            name = self._trials.spec_for(recipe).name
            cause = error.cause.replace(f"`{name}`", "it").replace(name, "it")
            fault = NO_TIME if self._seconds_left() <= 0 else cause[:1].upper() + cause[1:], True
        finally:
            self._trials.timeout = self._timeout
        if rival is not None and not fault[0]:
            rival, self.best = self.best, rival
            self._tell(f"  kept: about {self.speed_up:.2f}x faster so far")
        if rival is not None:
            rival.process.close()
        return fault

    def _add(self, *steps: Step, to: Recipe | None = None) -> None:
        """Tries steps on top of the best recipe, or of the part of it in `to`."""
        before = self.best.recipe
        recipe = (before if to is None else to).adding(*steps)
        new = [each.name for each in steps if each.name not in before.names]
        if not new or recipe.names in self._tried or self._broken.intersection(new):
            return
        if not self._has_time_for(recipe):
            self.reasons = dict.fromkeys(new, NO_TIME) | self.reasons
            return
        reason, is_broken = self._try(recipe, -_LEAST_GAIN)
        if not reason:
            replaced = f"It was replaced by {' + '.join(new)}, which is faster."
            self.reasons |= dict.fromkeys(before.names - recipe.names, replaced)
        elif new[1:]:
            together = {name: f"Tried as {' + '.join(new)}. {reason}" for name in new}
            self.reasons = together | self.reasons
        else:
            self.reasons[new[0]] = reason
            self._broken |= {new[0]} if is_broken else set()

    def _share_cores(self, steps: Sequence[Step]) -> None:
        """Tries each step that takes cores with every thread count, the original's first."""
        for step in (each for each in steps if each.takes_cores):
            self._add(step, to=self.best.recipe.without_group("threads"))
            for threads in (each for each in steps if each.group == "threads"):
                self._add(step, threads)

    def _compiled_moves(self, steps: Sequence[Step]) -> Iterator[tuple[Step, ...]]:
        """The known combinations with torch.compile, the most promising first."""
        compilers = [each for each in steps if each.compiles]
        if not compilers:
            return
        helpers = [each for each in steps if each.needs_compiling]
        yield compilers[0], *helpers
        if not self.best.recipe.compiles:
            yield (compilers[0],)
        for each in steps:
            if each.suits_compiling:
                kept = [e for e in self.best.recipe if e.compiles or e.needs_compiling]
                yield each, *(kept or [compilers[0], *helpers])
        self._prune()
        yield from ((each,) for each in compilers[1:])

    def _prune(self) -> None:
        """Removes each step without which the best recipe is as fast."""
        for step in [*self.best.recipe]:
            recipe = self.best.recipe.without(step)
            is_new = step.name in self.best.recipe.names and recipe.names not in self._tried
            if is_new and self._has_time_for(recipe):
                removed = self.best.recipe.names - recipe.names
                if not self._try(recipe, _LEAST_GAIN / 2)[0]:
                    reason = "It made no difference once the other steps were in."
                    self.reasons |= dict.fromkeys(removed, reason)

    def reject_best(self, reason: str) -> None:
        """Goes back to the best recipe before this one."""
        self.reasons |= dict.fromkeys(self.best.recipe.names, reason)
        self.best, self.speed_up = self._earlier.pop()

    def run(self, steps: Sequence[Step], findings: Collection[str]) -> None:
        cheap = [each for each in steps if not (each.compiles or each.needs_compiling)]
        # On a busy machine threads stall each other, which would hide every other step's gain.
        cheap.sort(key=lambda each: (each.group != "threads", not {*each.findings} & {*findings}))
        for step in cheap:
            self._add(step)
        self._share_cores(cheap)
        for move in self._compiled_moves(steps):
            self._add(*move)
        self._prune()
