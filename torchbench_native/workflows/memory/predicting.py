"""Predicts the peak, searches within a limit, verifies, and says what is left out."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, cast

from torchbench_native.errors import BenchmarkError, CannotPredictError, UsageError
from torchbench_native.options import MOST_ROWS, MemoryOptions, StoppingOptions
from torchbench_native.processes.downloads import Downloads
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.contents import ModelFacts, Settings, TorchSetup
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import FORWARD, GENERATE, TRAIN
from torchbench_native.spec import ModelSpec
from torchbench_native.text import size
from torchbench_native.workflows.common.benchmarks import machine, once_each
from torchbench_native.workflows.memory import search
from torchbench_native.workflows.memory.confirming import Estimator, NoRoomError
from torchbench_native.workflows.memory.footprints import (
    SMALL_BATCHES,
    RealRuns,
    Sizes,
    predictions,
)

_LONGEST_TRIED = 1 << 20  # tokens, for a model that sets no limit
_MOST_TO_LEARN_FROM = 2 << 30  # bytes of a smaller run, beyond those of its smallest size
Describe = Callable[..., ModelSpec]  # makes the spec; keywords override the user's settings
Method = Literal["predicted", "extrapolated", "measured"]


def _maker_of(optimizer: Any) -> Callable[..., Any]:
    """Returns a factory for an equivalent optimiser, because a copy of the model is trained."""
    kind: Callable[..., Any] = type(optimizer)
    takes = inspect.signature(kind).parameters
    settings = {name: value for name, value in optimizer.defaults.items() if name in takes}
    return functools.partial(kind, **settings)


def _with_workload(spec: ModelSpec, asked: MemoryOptions) -> ModelSpec:
    work = spec.work
    generates = asked.generate or work.new_tokens or work.cache
    trains = work.train or work.optimizer or work.loss or work.accumulate
    if generates and trains:
        cause = "Both a training step and a generation were asked for."
        raise UsageError(cause, "Keep the flags for only one of them.")
    if work.inputs.turns > 1 or work.loader is not None:
        cause = "`memory` takes one shape, not a range or a data loader."
        raise UsageError(cause, "Give the largest with --input.")
    spec = spec.changed(workload=GENERATE if generates else TRAIN if trains else FORWARD)
    if hasattr(work.optimizer, "param_groups"):
        spec = spec.changed(optimizer=_maker_of(work.optimizer))
    spec.require_runnable()
    if not spec.runtime.reports_operators:
        cause = (
            f"The memory of {spec.name} cannot be inspected, because its format is "
            f"{spec.source.format.name}."
        )
        raise UsageError(cause, "Name the model that it was made from, or use `load --cold`.")
    return Downloads().for_spec(spec)


def _without_weights(describe: Describe) -> ModelSpec:
    """Returns the spec with random weights if possible, so that no weights are downloaded."""
    with contextlib.suppress(UsageError):  # not a published model, or it has a checkpoint
        return describe(random_weights=True)
    return describe()


@dataclass
class _Dimension:
    """The batch size or the length, which is searched while the other stays as it was given."""

    metric: Literal["largest_batch", "largest_length"]
    given: Sizes
    start: int  # its value in `given`
    most: int

    def sizes(self, value: int) -> Sizes:
        if value == self.start:
            return self.given
        return (value, self.given[1]) if self.metric == "largest_batch" else (self.given[0], value)


class _Answer:
    """Builds the result of `memory`, with its metrics and notices."""

    def __init__(
        self, spec: ModelSpec, estimator: Estimator, method: Method, tell: Callable[[str], None]
    ) -> None:
        self._spec, self._estimator, self._method, self._tell = spec, estimator, method, tell
        self._given = spec.work.batch_size, spec.work.seq_len
        self._footprint = estimator.at(self._given)
        self._metrics: Metrics = {}
        self.notices = [*self._footprint.notices]

    def _dimensions(self) -> list[_Dimension]:
        footprint = self._footprint
        if not (batch := footprint.settings.get("batch_size")):
            cause = f"The inputs of {self._spec.name} have no batch dimension to search."
            raise UsageError(cause, "Leave --limit out, or give --batch-size.")
        found = [_Dimension("largest_batch", self._given, batch, MOST_ROWS)]
        if footprint.length and self._method == "predicted":
            most = footprint.longest or _LONGEST_TRIED
            found.append(_Dimension("largest_length", self._given, footprint.length, most))
        return found

    def _along(self, dimension: _Dimension) -> Callable[[int], Footprint]:
        return lambda value: self._estimator.at(dimension.sizes(value))

    def _estimated_largest(self, limit: float, dimension: _Dimension) -> int:
        return search.largest_within(limit, self._along(dimension), dimension.start, dimension.most)

    def _learn_from_a_smaller_run(self, dimension: _Dimension) -> None:
        least = min(2, dimension.start)  # batch norm cannot train on one example
        smallest = self._along(dimension)(least).process_bytes
        room = min(self._estimator.room(self._given), smallest + _MOST_TO_LEARN_FROM)
        if smallest <= room and (value := self._estimated_largest(room, dimension)):
            self._estimator.run(dimension.sizes(value))

    def _confirmed_largest(self, limit: float, dimension: _Dimension) -> int:
        def run(value: int) -> int | None:
            return self._estimator.run(dimension.sizes(value))

        first = self._estimated_largest(search.AIM * limit, dimension) or 1
        try:
            found = search.confirmed(limit, self._along(dimension), run, first, dimension.most)
        except NoRoomError:
            if not self._estimator.runs:
                self._learn_from_a_smaller_run(dimension)
            raise
        if found is None:
            cause = f"None of the real runs fitted in {size(limit)}."
            raise UsageError(cause, "The prediction is too low for this model.")
        return found

    @contextlib.contextmanager
    def _confirming(self) -> Iterator[None]:
        """Context manager that turns a failed real run into a notice, and keeps the prediction."""
        try:
            yield
        except BenchmarkError as error:
            is_a_clause = isinstance(error, CannotPredictError)
            reason = f", since {error.cause}." if is_a_clause else f". {error.cause}"
            message = f"The prediction is not verified{reason}"
            self.notices.append(Notice("not_verified", message, error.advice))

    def _search(self, limit: float, dimension: _Dimension, verify: bool) -> None:
        self._tell(f"Searching for the {dimension.metric.replace('_', ' ')}")
        found = None
        if verify:
            with self._confirming():
                found = self._confirmed_largest(limit, dimension)
        if found is None:
            found = self._estimated_largest(search.AIM * limit, dimension)
        self._metrics[dimension.metric] = found
        if found:
            there = self._along(dimension)(found)
            peaks = {"peak_bytes": there.peak_bytes, "process_bytes": there.process_bytes}
            self._metrics |= cast(Metrics, {f"{dimension.metric}_{k}": v for k, v in peaks.items()})

    def _note_the_real_runs(self, verify: bool) -> None:
        runs = self._estimator.runs
        if verify and self._method == "predicted" and not any(e["peak_bytes"] for e in runs):
            message = "Only the tensors are predicted. The libraries, the allocator and kernels' "
            message += "workspaces are estimates, since no real run measured them."
            if self._footprint.settings["device"] != "cpu":
                message += " The device's kernels are modelled, not run."
            self.notices.append(Notice("memory_left_out", message, "Leave some headroom."))
        if ran_out := next((each for each in runs if each["peak_bytes"] is None), None):
            message = "A real run ran out of memory, where tensors of "
            message += f"{size(ran_out['predicted_bytes'])} were predicted."
            advice = "A larger machine may fit more than this one."
            self.notices.append(Notice("prediction_off", message, advice))

    def result(self, asked: MemoryOptions, torch: TorchSetup) -> Result:
        if asked.limit is not None:
            self._metrics["limit_bytes"] = int(asked.limit)
            for each in self._dimensions():
                self._search(asked.limit, each, asked.verify)
            if "largest_length" in self._metrics and self._footprint.longest:
                self._metrics["longest_length"] = self._footprint.longest
        elif asked.verify and self._method != "measured":
            with self._confirming():
                self._estimator.run(self._given)
        method = "measured" if self._estimator.is_measured(self._given) else self._method
        self._metrics |= self._estimator.at(self._given).as_metrics() | {"memory_method": method}
        if self._estimator.runs:
            self._metrics["real_runs"] = self._estimator.runs
        self._note_the_real_runs(asked.verify)
        source = self._spec.source
        settings: Settings = {**torch, **self._footprint.settings}
        facts: ModelFacts = {"format": source.format.name, **source.facts()}
        facts.pop("random_weights", None)  # which may be our doing, and changes no size
        name, workload = self._spec.name, self._spec.workload.name
        benchmark = Benchmark(
            name, facts, [], settings, self._metrics, workload=workload, observer="memory"
        )
        return Result([benchmark], {**torch, **machine()}, once_each(self.notices))


def predict_memory(
    describe: Describe,
    asked: MemoryOptions,
    options: StoppingOptions,
    pool: WorkerPool | None = None,
    tell: Callable[[str], None] = lambda _line: None,
) -> Result:
    spec = _with_workload(_without_weights(describe), asked)
    tell(f"Predicting the memory of {spec.name}")
    try:
        with predictions(spec, options, pool) as (at, torch), RealRuns(spec, options) as real:
            return _Answer(spec, Estimator(at, real, tell), "predicted", tell).result(asked, torch)
    except CannotPredictError as error:
        reason = error.cause
    spec = _with_workload(describe(), asked)  # its shapes may depend on its weights' values too
    with RealRuns(spec, options) as real:
        is_measured = asked.limit is None and real.is_small(spec.work.batch_size)
        tell("Measuring the memory, because it cannot be predicted")
        estimator = Estimator(functools.cache(real.extrapolated), real, tell)
        answer = _Answer(spec, estimator, "measured" if is_measured else "extrapolated", tell)
        message = f"The memory of {spec.name} cannot be predicted, since {reason}. "
        if is_measured:
            message += "It was measured instead."
        else:
            message += "It was extrapolated from real runs at batch sizes {} and {}.".format(
                *SMALL_BATCHES
            )
        answer.notices.append(Notice("extrapolated", message, "Other inputs may need more memory."))
        return answer.result(asked, real.environment)
