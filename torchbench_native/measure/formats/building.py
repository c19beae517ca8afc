"""Builds each form and checks its outputs, every step in a process of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.measure import agreement, environment
from torchbench_native.measure.formats.recipes import EXTRAS, ORIGINALS, RECIPES, Wishes
from torchbench_native.measure.formats.shelf import Shelf
from torchbench_native.measure.pool import Loan
from torchbench_native.measure.sampler import Sampler
from torchbench_native.models import inspection
from torchbench_native.models.input_syntax import Inputs
from torchbench_native.models.spec import ModelSpec, make_spec
from torchbench_native.results.cases import Conversion
from torchbench_native.results.model import Run, Series
from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    from torchbench_native.measure.host import Host

_LOADS, _LOADS_NS = 4, 0.1e9


@dataclass
class Candidate:
    name: str
    spec: ModelSpec | None = None
    facts: Conversion = field(default_factory=Conversion)
    series: list[Series] = field(default_factory=list)
    peak_bytes: float | None = None
    error: str | None = None


def _file_name(form: str, extras: Sequence[str]) -> str:
    return ".".join([form, *extras]) + (RECIPES[form].suffix or "")


class Builder:
    def __init__(
        self,
        original: ModelSpec,
        wishes: Wishes,
        loan: Loan,
        shelf: Shelf,
        scratch: str,
        tell: Callable[[str], None],
    ) -> None:
        self._wishes, self._loan, self._shelf, self._tell = wishes, loan, shelf, tell
        self._scratch, self._own_form = scratch, ORIGINALS[original.format]
        self._made: dict[tuple[str, Sequence[str]], Candidate] = {}
        sizes = range(len(wishes.extras) + 1)
        self._families = [f for size in sizes for f in itertools.combinations(wishes.extras, size)]
        names = (
            _file_name(form, family)
            for form, family in itertools.product(wishes.with_their_sources(), self._families)
            if RECIPES[form].suffix and form != self._own_form
        )
        shelf.refuse_to_overwrite(names, original.file.path if original.file else None)
        original = dataclasses.replace(original, threads=wishes.threads[0])
        with self._opened(original, original.name) as (host, handle):
            self._examined = host.in_workshop(handle, "examine")
            self._expected = host.in_workshop(handle, "answers").outputs
            host.in_workshop(handle, "store_inputs", *self._paths(()))
        self._original = dataclasses.replace(
            original, inputs=self._inputs((), flat=False), batch_size=None
        )
        self._identity = hashlib.sha256(repr(original.arguments).encode())
        if self._own_form != "eager":
            self._identity.update(inspection.inspect(original)["sha256"].encode())
        for _, _, values in self._expected[0].values():
            self._identity.update(values)
        self.notices: list[Notice] = list(self._examined.notices)

    @contextlib.contextmanager
    def _host(self, subject: str) -> Iterator[Host]:
        child = self._loan.ready().spawn()
        try:
            child.start()
            yield child.host(subject)
        finally:
            child.end()

    @contextlib.contextmanager
    def _opened(self, spec: ModelSpec, subject: str) -> Iterator[tuple[Host, int]]:
        with self._host(subject) as host:
            opened = host.open_forward(dataclasses.replace(spec, job="check"))
            self._conditions = opened.environment
            self._loan.learn(opened)
            yield host, opened.handle

    def _inputs(self, family: Sequence[str], flat: bool) -> Inputs:
        name = "-".join(["inputs", *family, "flat" if flat else "whole"])
        return Inputs(given=True, stored=os.path.join(self._scratch, name))

    def _paths(self, family: Sequence[str]) -> list[str | None]:
        return [self._inputs(family, flat).stored for flat in (False, True)]

    def _start_family(self, candidate: Candidate, family: Sequence[str]) -> None:
        settings = {key: value for extra in family for key, value in EXTRAS[extra][0].items()}
        spec = dataclasses.replace(self._original, name=candidate.name, **settings)  # type: ignore[arg-type]
        if family:
            with self._opened(spec, candidate.name) as (host, handle):
                host.in_workshop(handle, "store_inputs", *self._paths(family))
        candidate.spec = spec

    def _build(self, candidate: Candidate, form: str, family: Sequence[str]) -> None:
        recipe = RECIPES[form]
        made_from = recipe.made_from
        if made_from is None or (recipe.suffix is None and self._own_form == "eager"):
            made_from = self._own_form
        parent = self._make(made_from, family)
        if (source := parent.spec) is None:
            raise UsageError(f"It is made from {parent.name}, which failed.")
        # TorchScript keeps its own signature.
        flatten = recipe.tensors_only and not self._examined.flat
        flatten &= self._own_form != "traced"
        candidate.facts.flat = flatten or parent.facts.flat
        if recipe.suffix is None:
            candidate.spec = dataclasses.replace(source, name=candidate.name, compile=True)
            return
        any_threads = len(self._wishes.threads) > 1

        def build(path: str) -> int:
            self._tell(f"Building {candidate.name}")
            with self._opened(source, "Its build") as (host, handle):
                return int(host.in_workshop(handle, "convert", form, path, flatten, any_threads))

        identity, name = self._identity.copy(), _file_name(form, family)
        depends = [self._examined.fingerprint, self._conditions["torch"], source.device]
        if recipe.for_this_machine:
            depends += [environment.machine()["cpu"], any_threads or self._conditions["threads"]]
        identity.update(repr(depends).encode())
        facts = candidate.facts
        path, facts.build_ns, facts.reused = self._shelf.get(name, identity.hexdigest(), build)
        facts.file = name
        shared = ("device", "threads", "seed", "imports", "libraries", "python", "search_path")
        candidate.spec = make_spec(
            path,
            name=candidate.name,
            inputs=self._inputs(family, facts.flat),
            **{setting: getattr(source, setting) for setting in shared},
        )

    def _make(self, form: str, family: Sequence[str]) -> Candidate:
        if (form, family) not in self._made:
            label = "torchscript" if form == self._own_form == "traced" else form
            candidate = self._made[form, family] = Candidate(" ".join([label, *family]))
            try:
                if form == self._own_form:
                    self._start_family(candidate, family)
                else:
                    self._build(candidate, form, family)
            except BenchmarkError as error:
                candidate.error = error.cause
        return self._made[form, family]

    def _check(self, candidate: Candidate, family: Sequence[str]) -> None:
        spec, facts = candidate.spec, candidate.facts
        assert spec is not None
        if spec.compile:
            self._tell(f"Compiling {candidate.name}")
        with self._opened(spec, "It") as (host, handle):
            answers = host.in_workshop(handle, "answers")
            facts.build_ns = answers.first_call_ns if spec.compile else facts.build_ns
            with contextlib.suppress(UsageError):  # a module that its import builds has no load
                loads = Sampler(host, self._loan.worker.tape, host.open_load(spec))
                first, later = loads.take(1), loads.take(_LOADS, budget_ns=_LOADS_NS)
                candidate.series.append(Series("load", "ns", [Run(0, first, later)]))
        allowed = self._wishes.tolerance or max(
            agreement.TOLERANCE, *(EXTRAS[extra][1] for extra in family), 0
        )
        for number, pair in enumerate(zip(self._expected, answers.outputs, strict=True), start=1):
            found = agreement.difference(*pair, same_inputs=True) or {}
            which = f"On input {number} of {len(self._expected)}, its outputs"
            if "incomparable" in found:
                raise UsageError(f"{which} do not match the original's: {found['incomparable']}.")
            facts.max_rel = max(facts.max_rel or 0, found["max_rel"])
            if facts.max_rel > allowed:
                gap = f"{100 * facts.max_rel:.3g}% of the largest value"
                raise UsageError(f"{which} differ by {gap}; {100 * allowed:g}% is allowed.")
        facts.inputs_checked = len(self._expected)

    def candidates(self) -> list[Candidate]:
        """The original is first. Those without an error are fit to be timed."""
        wanted = self._wishes.forms or [
            form for form in RECIPES if form != "executorch" or self._examined.has_executorch
        ]
        forms = dict.fromkeys([self._own_form, *(form for form in wanted if form != "eager")])
        found = []
        for family, form in itertools.product(self._families, forms):
            found.append(candidate := self._make(form, family))
            try:
                if candidate.error is None:
                    self._check(candidate, family)
            except BenchmarkError as error:
                candidate.error = error.cause
        return found

    def discard_unsound(self, candidates: Sequence[Candidate]) -> None:
        """A file stays only if it passed, or a form that was made from it did."""
        passed = {each.facts.file for each in candidates if each.error is None}
        failed = {each.facts.file for each in candidates} - passed
        for (form, family), each in self._made.items():
            children = (
                c
                for (f, own), c in self._made.items()
                if RECIPES[f].made_from == form and own == family
            )
            vouched = any(child.facts.file in passed - {None} for child in children)
            if (name := each.facts.file) and name not in passed and (name in failed or not vouched):
                self._shelf.discard(name)
        for each in candidates:
            each.facts.file = each.facts.file if each.facts.file in passed else None
