"""Checks a form against the original: on similar inputs, on other shapes, and on the examples.

Similar inputs are derived from the timed input in three ways. Its floats are mirrored, which takes
the other side of most branches. Its values are resampled from its own, so that ids stay valid. Half
of any all-ones mask is cleared. A model with random output will not match its compiled forms.
"""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from torchbench_native import protocol
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import METRICS, FormatsOptions
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.details.cases import Conversion, HeldBack
from torchbench_native.results.model import Run, Series
from torchbench_native.results.workloads import LOAD
from torchbench_native.stats.intervals import Interval, mean_radius
from torchbench_native.stats.proportions import wilson
from torchbench_native.text import storable
from torchbench_native.workflows.common import agreement
from torchbench_native.workflows.formats.candidate import Candidate
from torchbench_native.workflows.formats.forms import EXTRAS, Family, is_lossy
from torchbench_native.workflows.formats.original import ExampleFile, Original, Processes

_LOADS, _LOADS_NS = 4, 0.1e9


def _interval(scores: list[float], is_share: bool, most: float | None) -> Interval | None:
    if is_share and set(scores) <= {0, 1}:
        return wilson(fmean(scores), len(scores))
    if (radius := mean_radius(scores)) == math.inf:
        return None
    low, high = fmean(scores) - radius, fmean(scores) + radius
    return low, high if most is None else min(high, most)


def reason_to_hold_back(facts: Conversion) -> HeldBack | None:
    """Returns the reason why a form must not be recommended, if there is one.

    A full-precision form has also passed a tolerance check. A lossy form is judged on agreement
    alone, so it needs real data and a confidence interval above the minimum.
    """
    least = facts.min_agreement or 0
    if facts.agreement is not None and facts.agreement < least:
        return "agreement"
    if not facts.lossy:
        return None
    if not facts.on_data:
        return "no data"
    is_shown = facts.agreement_interval is not None and facts.agreement_interval[0] >= least
    return None if is_shown else "too few examples"


class Checker:
    """Checks candidates against the original, and fills in their facts. A failed check raises."""

    def __init__(
        self,
        original: Original,
        options: FormatsOptions,
        processes: Processes,
        tell: Callable[[str], None],
    ) -> None:
        self._original, self._options = original, options
        self._processes, self._tell = processes, tell
        self._checked: dict[tuple[str, Family], Conversion] = {}

    def _tolerance(self, candidate: Candidate) -> float | None:
        """Returns the allowed output error, or None if the form is judged by agreement instead."""
        if self._options.tolerance or not candidate.facts.lossy:
            return self._options.tolerance or self._original.tolerance
        stated = (EXTRAS[extra].tolerance for extra in candidate.family)
        return None if self._original.has_data else next(filter(None, stated), None)

    def check_outputs(
        self, facts: Conversion, answers: protocol.Answers, allowed: float | None
    ) -> None:
        expected = self._original.answers
        for number, pair in enumerate(zip(expected, answers.outputs, strict=True), start=1):
            found = agreement.difference(*pair, same_inputs=True) or {}
            which = f"On input {number} of {len(expected)}, its outputs"
            if "incomparable" in found:
                raise UsageError(f"{which} do not match the original's: {found['incomparable']}.")
            facts.max_rel = max(facts.max_rel or 0, found["max_rel"])
            if allowed is not None and facts.max_rel > allowed:
                gap = f"{100 * facts.max_rel:.3g}% of their channel's scale"
                raise UsageError(f"{which} differ by {gap}; {100 * allowed:g}% is allowed.")
        facts.inputs_checked = len(expected)

    def _is_right_on(
        self, model: Sampler, candidate: Candidate, kind: protocol.OtherShape
    ) -> bool | None:
        """Whether the form is correct on other shapes of this kind. A crash is raised.

        Returns None if the original accepts no such shape.
        """
        original, allowed = self._original, self._options.tolerance or self._original.tolerance
        if candidate.facts.lossy:
            # A tolerance cannot separate rounding from a wrong graph, so rely on the full-precision
            # form, which has the same graph.
            exact = tuple(each for each in candidate.family if not EXTRAS[each].lossy)
            sibling = self._checked.get((candidate.form.name, exact), Conversion())
            if {"batch": sibling.other_batches, "length": sibling.other_lengths}[kind] is False:
                return False
            allowed = math.inf
        indices = [i for i, each in enumerate(original.examined.other_shapes) if each == kind]
        for index in indices:
            try:
                answer = model.ask(protocol.GetAnswerOnShape(original.other_shapes, index))
            except BenchmarkError as error:
                if error.signal is not None:
                    raise
                return False
            found = agreement.difference(original.on_other_shapes[index], answer, True) or {}
            if "incomparable" in found or found.get("max_rel", 0) > allowed:
                return False
        return True if indices else None

    def _try_shapes(self, model: Sampler, candidate: Candidate, batches: bool = True) -> None:
        """Records whether the form accepts other lengths and batch sizes. A crash leaves False."""
        facts = candidate.facts
        if facts.other_lengths is None:
            facts.other_lengths = False
            facts.other_lengths = self._is_right_on(model, candidate, "length")
        if batches and facts.other_batches is None:
            facts.other_batches = False
            facts.other_batches = self._is_right_on(model, candidate, "batch")

    def check_shapes(self, candidate: Candidate) -> None:
        """Checks the shapes that `check` skipped."""
        assert candidate.spec is not None
        with (
            contextlib.suppress(BenchmarkError),
            self._processes.opened(candidate.spec, "It") as model,
        ):
            self._try_shapes(model, candidate)

    def _note_scores(
        self, facts: Conversion, by_metric: Sequence[Mapping[int, float]], shares: Sequence[bool]
    ) -> None:
        """Records the scores of the weakest metric. A lossy form is ranked by its lower bound."""
        most = None if self._options.metric not in (None, *METRICS) else 1
        judged = [
            (scores, _interval([*scores.values()], is_share, most))
            for scores, is_share in zip(by_metric, shares, strict=True)
        ]
        scores, facts.agreement_interval = min(
            judged,
            key=lambda each: each[1][0] if each[1] and facts.lossy else fmean(each[0].values()),
        )
        worst = min(scores, key=scores.__getitem__)
        facts.agreement, facts.examples = fmean(scores.values()), len(scores)
        facts.worst_example = storable(self._original.example_named(worst))
        facts.worst_agreement = scores[worst]

    def _needs_one_shape(self, facts: Conversion) -> bool:
        """Whether the form takes one length only, so that the examples must be padded or cut."""
        return self._original.examined.data_varies and facts.other_lengths is False

    def score(self, facts: Conversion, model: Sampler, examples: ExampleFile) -> None:
        original, options = self._original, self._options
        count = examples.stored.count if facts.lossy else examples.stored.usual_count
        if (scores := model.ask(protocol.Score(examples.path, count)))[0]:
            self._note_scores(facts, scores, examples.stored.are_shares)
        facts.agreement_metric, facts.on_data = storable(examples.stored.metric), original.has_data
        facts.min_agreement = options.min_agreement
        facts.held_back = "lengths" if self._needs_one_shape(facts) else reason_to_hold_back(facts)

    def _check_in(self, model: Sampler, candidate: Candidate) -> None:
        spec, facts = candidate.spec, candidate.facts
        assert spec is not None
        compiles, answers = spec.runtime_options.compile, model.ask(protocol.GetAnswers())
        facts.build_ns = answers.first_call_ns if compiles else facts.build_ns
        self.check_outputs(facts, answers, self._tolerance(candidate))
        is_its_file = candidate.form.suffix and not spec.runtime_options.dtype
        file = spec.source.file
        facts.size_bytes = file.size if file and is_its_file else answers.weight_bytes
        if not candidate.series:
            # A module built at import time has no load to time.
            with contextlib.suppress(UsageError):
                loads = model.open_beside(protocol.Open(spec.changed(workload=LOAD)))
                first, later = loads.take(1), loads.take(_LOADS, budget_ns=_LOADS_NS)
                candidate.series.append(Series("load", "ns", [Run(0, first, later)]))
        # torch.compile recompiles for each shape, so this waits until the form is recommended.
        if not compiles or self._original.examined.data_varies:
            self._try_shapes(model, candidate, batches=not compiles)

    def check(self, candidate: Candidate) -> None:
        spec, facts = candidate.spec, candidate.facts
        assert spec is not None
        facts.lossy, examples = is_lossy(candidate.family), self._original.to_check_on(False)
        self._checked[candidate.form.name, candidate.family] = facts
        verb = "Compiling" if spec.runtime_options.compile else "Checking"
        self._tell(f"{verb} {candidate.name}")
        while True:
            known = facts.other_lengths, facts.other_batches
            try:
                with self._processes.opened(spec, "It") as model:
                    self._check_in(model, candidate)
                    if not self._needs_one_shape(facts):
                        return self.score(facts, model, examples)
                break
            except BenchmarkError as error:
                # A crash on another shape only marks that shape as unsupported. The check restarts
                # without it.
                if error.signal is None or known == (facts.other_lengths, facts.other_batches):
                    raise
        examples = self._original.to_check_on(at_one_shape=True)
        with self._processes.opened(spec, "It") as model:
            return self.score(facts, model, examples)
