"""The model that `formats` was given: its inputs, its answers, and its examples."""

import contextlib
import functools
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from torchbench_native import protocol
from torchbench_native.options import FormatsOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.processes.worker import Child
from torchbench_native.results.contents import tolerance_for
from torchbench_native.spec import ModelSpec, ObserverSpec
from torchbench_native.syntax.inputs import Inputs
from torchbench_native.workflows.formats.forms import Family, all_packages, is_lossy

_CONVERTER = ObserverSpec("formats", "torchbench_native.host.observers.formats.observer:Converter")
_MOST_TO_CALIBRATE, _MOST_HELD_OUT = 64, 32
_LONGEST_QUOTE = 60


@dataclass
class Processes:
    """Forks a process for each step, from a worker that has the imports of `preloaded`."""

    pool: WorkerPool
    preloaded: ModelSpec
    timeout: float | None

    @contextlib.contextmanager
    def child(self) -> Iterator[Child]:
        with self.pool.fork_server([self.preloaded], self.timeout) as self._server:
            child = self._server.ready().spawn()
            child.start()
            yield child

    @contextlib.contextmanager
    def opened(self, spec: ModelSpec, subject: str) -> Iterator[Sampler]:
        with self.child() as child:
            model = child.open(spec.changed(observer=_CONVERTER), subject)
            self._server.learn(model.opened)
            yield model


@dataclass(frozen=True)
class ExampleFile:
    """Examples that a host has saved."""

    path: str
    stored: protocol.StoredExamples


def _sendable(metric: str | Callable[..., Any] | None) -> str | bytes | None:
    return cloudpickle.dumps(metric) if callable(metric) else metric


class Original:
    """The model to convert. Construction examines it and saves its inputs for all the forms."""

    def __init__(
        self,
        given: ModelSpec,
        options: FormatsOptions,
        processes: Processes,
        scratch: str,
        holds_out: bool = False,
    ) -> None:
        """With `holds_out`, some examples are kept apart for a last check."""
        self._holds_out = holds_out
        self._given, self._options, self._processes = given, options, processes
        self._scratch, self.other_shapes = scratch, os.path.join(scratch, "other-shapes")
        self.provider, self.preprocessing = options.provider, os.path.join(scratch, "preprocessing")
        self.form, self.has_data = str(given.source.format.form), given.work.data is not None
        with processes.opened(given, given.name) as model:
            self.conditions = model.opened.environment
            self.device = str(model.opened.settings["device"])
            self.tolerance = tolerance_for(model.opened.settings)
            self.examined = model.ask(protocol.Examine(all_packages(), self.other_shapes))
            self.answers = model.ask(protocol.GetAnswers()).outputs
            shapes = range(len(self.examined.other_shapes))
            self.on_other_shapes = [
                model.ask(protocol.GetAnswerOnShape(self.other_shapes, each)) for each in shapes
            ]
            self.store_inputs(model, ())
            os.mkdir(self.preprocessing)
            saving = protocol.SavePreprocessing(self.preprocessing)
            self.image_recipe = model.ask(saving) if options.keep else None
        in_the_inputs = dict.fromkeys(("batch_size", "seq_len", "data"))
        self.spec = given.changed(inputs=self.inputs((), flat=False), **in_the_inputs)
        self._files: dict[tuple[bool, bool], ExampleFile] = {}

    def inputs(self, family: Family, flat: bool) -> Inputs:
        name = "-".join(["inputs", *family, "flat" if flat else "whole"])
        return Inputs(given=True, stored=os.path.join(self._scratch, name))

    def store_inputs(self, model: Sampler, family: Family) -> None:
        whole, flat = (str(self.inputs(family, flat).stored) for flat in (False, True))
        model.ask(protocol.StoreInputs(whole, flat))

    @functools.cached_property
    def _places(self) -> tuple[Sequence[int], Sequence[int]]:
        """The indices of the calibration and check examples. A repeated line is never in both."""
        if not self.has_data:
            return [], []
        data = self._given.examples()
        places = [*range(len(data.items))]
        if data.kind == "text":
            places = [*{text: place for place, text in enumerate(data.items)}.values()]
        random.Random(0).shuffle(places)
        count = min(_MOST_TO_CALIBRATE, len(places) // 2) if "int8" in self._options.also else 0
        count = min(_MOST_HELD_OUT, len(places) // 4) if self._holds_out else count
        return places[:count], places[count:][: self._options.examples]

    def _file(self, to_check: bool, at_one_shape: bool) -> ExampleFile:
        if (key := (to_check, at_one_shape)) not in self._files:
            path = os.path.join(self._scratch, f"examples-{len(self._files)}")
            (calibration, held_out), options = self._places, self._options
            request = protocol.StoreExamples(path, calibration, at_one_shape, with_answers=to_check)
            if to_check:
                request.places, request.metric = held_out, _sendable(options.metric)
                request.may_stop = options.examples is None
                request.for_lossy_forms = is_lossy(tuple(options.also)) or self._holds_out
            spec = self._given if self.has_data else self.spec
            with self._processes.opened(spec, spec.name) as model:
                self._files[key] = ExampleFile(path, model.ask(request))
        return self._files[key]

    def to_check_on(self, at_one_shape: bool) -> ExampleFile:
        return self._file(True, at_one_shape)

    @functools.cached_property
    def held_out(self) -> ExampleFile | None:
        """The examples that were kept apart, with the original's outputs."""
        if not self._places[0]:
            return None
        path, metric = os.path.join(self._scratch, "held-out"), _sendable(self._options.metric)
        request = protocol.StoreExamples(path, self._places[0], False, True, metric)
        with self._processes.opened(self._given, self._given.name) as model:
            return ExampleFile(path, model.ask(request))

    def to_calibrate_on(self, at_one_shape: bool) -> ExampleFile | None:
        return self._file(False, at_one_shape) if self._places[0] else None

    def example_named(self, place: int) -> str:
        if not self.has_data:
            return f"input {place + 1}"
        data = self._given.examples()
        if data.kind == "arrays":
            return f"row {place} of {data.name}"
        if data.kind != "text":
            return os.path.relpath(data.items[place], os.path.dirname(data.path))
        text = data.items[place]
        return f'"{text[:_LONGEST_QUOTE]}{"..." if text[_LONGEST_QUOTE:] else ""}"'
