"""Builds each form, every step in a process of its own.

ONNX and OpenVINO files are made for any batch size and length that the original takes. Exports and
compiled forms are made for any length only if the lengths in --data vary.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence

from torchbench_native import protocol
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.host.observers.formats import file_conversion
from torchbench_native.options import FormatsOptions
from torchbench_native.runtimes.forms import Form
from torchbench_native.spec import ModelSpec, make_spec
from torchbench_native.workflows.common import benchmarks, inspection
from torchbench_native.workflows.formats import forms
from torchbench_native.workflows.formats.build_folder import BuildFolder
from torchbench_native.workflows.formats.candidate import Candidate
from torchbench_native.workflows.formats.forms import Family
from torchbench_native.workflows.formats.original import Original, Processes

_SHARED_OPTIONS = ("device", "threads", "seed", "imports", "libraries", "python", "search_path")
_RECIPE = 2  # increase it when builds change, so that older files are not reused
Build = Callable[[str], int]  # writes a file at the path, and returns the nanoseconds taken


def _stem(form: Form, family: Family) -> str:
    return ".".join([form.name, *family])


def file_names(options: FormatsOptions, own_form: str) -> list[str]:
    """Returns the names of all files that the build may write."""
    wanted = forms.with_their_sources([own_form, *options.only] if options.only else ())
    return [
        _stem(form, family) + suffix
        for form, family in itertools.product(wanted, forms.families(options.also))
        if forms.can_be_made(form, family, own_form)
        if form.name != own_form or (form.quantize and family)
        for suffix in (form.suffix, form.weights_suffix)
        if suffix
    ]


class Builder:
    """Builds the forms of one model. `any_threads` says that several thread counts are tried."""

    def __init__(
        self,
        original: Original,
        any_threads: bool,
        processes: Processes,
        folder: BuildFolder,
        tell: Callable[[str], None],
    ) -> None:
        self._original, self._any_threads, self._processes = original, any_threads, processes
        self._folder, self._tell, self._forms = folder, tell, forms.all_forms()
        self._made: dict[tuple[str, Family], Candidate] = {}
        spec, examined = original.spec, original.examined
        self._identity = hashlib.sha256(repr(getattr(spec.source, "arguments", {})).encode())
        if original.form != "eager":
            self._identity.update(inspection.inspect(spec)["sha256"].encode())
        for _, _, values in original.answers[0].values():
            self._identity.update(values)
        depends = _RECIPE, examined.fingerprint, examined.other_shapes, examined.data_varies
        self._identity.update(
            repr([depends, original.conditions["torch"], original.device]).encode()
        )

    @property
    def identity(self) -> str:
        """A hash of the original model and of everything that its forms depend on."""
        return self._identity.hexdigest()

    def _source_of(self, parent: Candidate) -> ModelSpec:
        if parent.spec is None:
            raise UsageError(f"It is made from {parent.name}, which failed.")
        return parent.spec

    def _change_original(self, candidate: Candidate) -> None:
        extras = (forms.EXTRAS[each].settings for each in candidate.family)
        settings = {key: value for each in extras for key, value in each.items()}
        spec = self._original.spec.changed(name=candidate.name, **settings)
        if candidate.family:
            with self._processes.opened(spec, "It") as model:
                self._original.store_inputs(model, candidate.family)
        candidate.spec = spec

    def _write(self, candidate: Candidate, build: Build, *depends: object) -> None:
        form, facts, original = candidate.form, candidate.facts, self._original

        def announced(path: str) -> int:
            self._tell(f"Building {candidate.name}")
            return build(path)

        if form.for_this_machine:
            threads = self._any_threads or original.conditions["threads"]
            depends += benchmarks.machine()["cpu"], threads
        identity, name = self._identity.copy(), f"{_stem(form, candidate.family)}{form.suffix}"
        identity.update(repr(depends).encode())
        path, facts.build_ns, facts.reused = self._folder.get(name, identity.hexdigest(), announced)
        facts.file = name
        inputs = original.inputs(candidate.family if forms.is_torchs(form.name) else (), facts.flat)
        shared = {each: original.spec.option_values[each] for each in _SHARED_OPTIONS}
        spec = make_spec(path, candidate.name, inputs=inputs, **shared)
        candidate.spec = (
            spec.changed(provider=original.provider) if spec.runtime.takes_provider else spec
        )

    def _in_a_child(self, function: Callable[..., int], *args: object) -> Build:
        def build(path: str) -> int:
            with self._processes.child() as child:
                call = functools.partial(function, *args, path)
                return child.asker("Its build")(protocol.CallFunction(call))

        return build

    def _in_own_precision(self, candidate: Candidate) -> None:
        """Builds a lower-precision form for a non-torch runtime, from that runtime's plain form."""
        plain, facts = self.make(candidate.form.name, ()), candidate.facts
        source, facts.flat = self._source_of(plain), plain.facts.flat
        if "autocast" in candidate.family:
            candidate.spec = source.changed(name=candidate.name, autocast=True)
            facts.file = plain.facts.file
            return
        assert source.source.file is not None
        at_one_shape = self._original.examined.data_varies and not plain.facts.other_lengths
        examples = self._original.to_calibrate_on(at_one_shape)
        facts.calibration_examples = examples.stored.count if examples else 0
        arguments = candidate.form, source.source.file.path, examples and examples.path
        build = self._in_a_child(file_conversion.quantize, *arguments)
        self._write(candidate, build, examples and examples.stored.digest)

    def _from_another_form(self, candidate: Candidate) -> None:
        form, facts, original = candidate.form, candidate.facts, self._original
        made_from = form.made_from
        if made_from is None or (form.suffix is None and original.form == "eager"):
            made_from = original.form
        parent = self.make(made_from, candidate.family)
        source = self._source_of(parent)
        # TorchScript keeps its own signature.
        flatten = form.tensors_only and not original.examined.flat and original.form != "traced"
        facts.flat = flatten or parent.facts.flat

        def convert(path: str) -> int:
            how = flatten, self._any_threads, original.examined, original.other_shapes
            with self._processes.opened(source, "Its build") as model:
                return model.ask(protocol.Convert(form, path, *how))

        if form.suffix is None:
            dynamic, facts.file = original.examined.data_varies, parent.facts.file
            candidate.spec = source.changed(name=candidate.name, compile=True, dynamic=dynamic)
        elif form.translate and (file := source.source.file):
            self._write(candidate, self._in_a_child(file_conversion.translate, form, file.path))
        else:
            facts.flat |= not forms.is_torchs(form.name) and not original.examined.flat
            self._write(candidate, convert)

    def make(self, form: str, family: Family) -> Candidate:
        """Builds a form, or returns the cached one. A failed build has an error and no spec."""
        if (form, family) not in self._made:
            label = "torchscript" if form == self._original.form == "traced" else form
            candidate = Candidate(" ".join([label, *family]), self._forms[form], family)
            self._made[form, family] = candidate
            try:
                if family and not forms.is_torchs(form):
                    self._in_own_precision(candidate)
                elif form == self._original.form:
                    self._change_original(candidate)
                else:
                    self._from_another_form(candidate)
            except BenchmarkError as error:
                candidate.error = error.cause
        return self._made[form, family]

    def discard_unsound(self, candidates: Sequence[Candidate]) -> None:
        """Deletes each built file unless it, or a form made from it, passed the checks."""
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
