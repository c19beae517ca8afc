"""Builds each form and checks its outputs, every step in a process of its own."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from torchbench_native import protocol
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import FormatsOptions
from torchbench_native.processes.pool import ForkServer
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.cases import Conversion
from torchbench_native.results.contents import TOLERANCE
from torchbench_native.results.model import Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.interface import Form
from torchbench_native.spec import LOAD, ModelSpec, ObserverSpec, make_spec
from torchbench_native.syntax.inputs import Inputs
from torchbench_native.workflows import benchmarks, inspection
from torchbench_native.workflows.compare import agreement
from torchbench_native.workflows.formats.build_folder import BuildFolder
from torchbench_native.workflows.formats.forms import EXTRAS, all_forms, with_their_sources

_LOADS, _LOADS_NS = 4, 0.1e9
_CONVERTER = ObserverSpec("torchbench_native.host.observers.conversion:Converter")
_SHARED_OPTIONS = ("device", "threads", "seed", "imports", "libraries", "python", "search_path")
Family = Sequence[str]  # the extras that some forms have in common


@dataclass
class Candidate:
    """One form, with what has been measured of it, or why it is out."""

    name: str
    spec: ModelSpec | None = None
    facts: Conversion = field(default_factory=Conversion)
    series: list[Series] = field(default_factory=list)
    peak_bytes: float | None = None
    error: str | None = None


def _file_name(form: Form, family: Family) -> str:
    return ".".join([form.name, *family]) + (form.suffix or "")


class Builder:
    """Making it examines the original. `any_threads` says that several counts will be tried."""

    def __init__(
        self,
        original: ModelSpec,
        options: FormatsOptions,
        any_threads: bool,
        server: ForkServer,
        folder: BuildFolder,
        scratch: str,
        tell: Callable[[str], None],
    ) -> None:
        self._options, self._server, self._folder, self._tell = options, server, folder, tell
        self._scratch, self._any_threads = scratch, any_threads
        self._forms, self._own_form = all_forms(), str(original.source.format.form)
        self.checked: list[Candidate] = []
        self._made: dict[tuple[str, Family], Candidate] = {}
        sizes = range(len(options.also) + 1)
        self._families = [f for size in sizes for f in itertools.combinations(options.also, size)]
        names = (
            _file_name(form, family)
            for form, family in itertools.product(with_their_sources(options.only), self._families)
            if form.suffix and form.name != self._own_form
        )
        file = original.source.weights
        folder.refuse_to_overwrite(names, file.path if file else None)
        with self._opened(original, original.name) as model:
            packages = [form.needs for form in self._forms.values() if form.needs]
            self._examined = model.ask(protocol.Examine(packages))
            self._expected = model.ask(protocol.GetAnswers()).outputs
            self._store_inputs(model, ())
        in_the_inputs = dict.fromkeys(("batch_size", "seq_len", "data"))
        self._original = original.changed(inputs=self._inputs((), flat=False), **in_the_inputs)
        self._identity = hashlib.sha256(repr(getattr(original.source, "arguments", {})).encode())
        if self._own_form != "eager":
            self._identity.update(inspection.inspect(original)["sha256"].encode())
        for _, _, values in self._expected[0].values():
            self._identity.update(values)
        self.notices: list[Notice] = list(self._examined.notices)

    @contextlib.contextmanager
    def _opened(self, spec: ModelSpec, subject: str) -> Iterator[Sampler]:
        child = self._server.ready().spawn()
        try:
            child.start()
            model = child.open(spec.changed(observer=_CONVERTER), subject)
            self._conditions = model.opened.environment
            self._server.learn(model.opened)
            yield model
        finally:
            child.end()

    def _inputs(self, family: Family, flat: bool) -> Inputs:
        name = "-".join(["inputs", *family, "flat" if flat else "whole"])
        return Inputs(given=True, stored=os.path.join(self._scratch, name))

    def _store_inputs(self, model: Sampler, family: Family) -> None:
        whole, flat = (str(self._inputs(family, flat).stored) for flat in (False, True))
        model.ask(protocol.StoreInputs(whole, flat))

    def _start_family(self, candidate: Candidate, family: Family) -> None:
        settings = {key: value for extra in family for key, value in EXTRAS[extra][0].items()}
        spec = self._original.changed(name=candidate.name, **settings)
        if family:
            with self._opened(spec, candidate.name) as model:
                self._store_inputs(model, family)
        candidate.spec = spec

    def _build(self, candidate: Candidate, form: Form, family: Family) -> None:
        made_from = form.made_from
        if made_from is None or (form.suffix is None and self._own_form == "eager"):
            made_from = self._own_form
        parent, facts = self._make(made_from, family), candidate.facts
        if (source := parent.spec) is None:
            raise UsageError(f"It is made from {parent.name}, which failed.")
        # TorchScript keeps its own signature.
        flatten = form.tensors_only and not self._examined.flat and self._own_form != "traced"
        facts.flat = flatten or parent.facts.flat
        if form.suffix is None:
            candidate.spec = source.changed(name=candidate.name, compile=True)
            return

        def build(path: str) -> int:
            self._tell(f"Building {candidate.name}")
            with self._opened(source, "Its build") as model:
                return model.ask(protocol.Convert(form, path, flatten, self._any_threads))

        identity, name, known = self._identity.copy(), _file_name(form, family), self._conditions
        device = source.runtime_options.device
        depends: list[object] = [self._examined.fingerprint, known["torch"], device]
        if form.for_this_machine:
            depends += [benchmarks.machine()["cpu"], self._any_threads or known["threads"]]
        identity.update(repr(depends).encode())
        path, facts.build_ns, facts.reused = self._folder.get(name, identity.hexdigest(), build)
        facts.file, inputs = name, self._inputs(family, facts.flat)
        shared = {each: source.option_values[each] for each in _SHARED_OPTIONS}
        candidate.spec = make_spec(path, candidate.name, inputs=inputs, **shared)

    def _make(self, form: str, family: Family) -> Candidate:
        if (form, family) not in self._made:
            label = "torchscript" if form == self._own_form == "traced" else form
            candidate = self._made[form, family] = Candidate(" ".join([label, *family]))
            try:
                if form == self._own_form:
                    self._start_family(candidate, family)
                else:
                    self._build(candidate, self._forms[form], family)
            except BenchmarkError as error:
                candidate.error = error.cause
        return self._made[form, family]

    def _check(self, candidate: Candidate, family: Family) -> None:
        spec, facts = candidate.spec, candidate.facts
        assert spec is not None
        if compiles := spec.runtime_options.compile:
            self._tell(f"Compiling {candidate.name}")
        with self._opened(spec, "It") as model:
            answers = model.ask(protocol.GetAnswers())
            facts.build_ns = answers.first_call_ns if compiles else facts.build_ns
            with contextlib.suppress(UsageError):  # a module that its import builds has no load
                loads = model.open_beside(protocol.Open(spec.changed(workload=LOAD)))
                first, later = loads.take(1), loads.take(_LOADS, budget_ns=_LOADS_NS)
                candidate.series.append(Series("load", "ns", [Run(0, first, later)]))
        usual = max([TOLERANCE, *(EXTRAS[extra][1] for extra in family)])
        allowed = self._options.tolerance or usual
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
        at_hand = (None, *self._examined.installed)
        wanted = self._options.only or [f.name for f in self._forms.values() if f.needs in at_hand]
        forms = dict.fromkeys([self._own_form, *(form for form in wanted if form != "eager")])
        for family, form in itertools.product(self._families, forms):
            candidate = self._make(form, family)
            try:
                if candidate.error is None:
                    self._check(candidate, family)
            except BenchmarkError as error:
                candidate.error = error.cause
            self.checked.append(candidate)
        return self.checked

    def discard_unsound(self, candidates: Sequence[Candidate]) -> None:
        """A file stays only if it passed, or a form that was made from it did."""
        passed = {each.facts.file for each in candidates if each.error is None}
        failed = {each.facts.file for each in candidates} - passed
        vouched_for = {
            (self._forms[form].made_from, family)
            for (form, family), each in self._made.items()
            if each.facts.file and each.facts.file in passed
        }
        for key, each in self._made.items():
            name = each.facts.file
            if name and name not in passed and (name in failed or key not in vouched_for):
                self._folder.discard(name)
        for each in candidates:
            each.facts.file = each.facts.file if each.facts.file in passed else None
