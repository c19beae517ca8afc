"""Predicts the peak, searches within a limit, verifies, and says what is left out."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torchbench_native import system
from torchbench_native.errors import BenchmarkError, CannotPredictError, UsageError
from torchbench_native.options import MOST_ROWS, MemoryOptions, StoppingOptions
from torchbench_native.processes.downloads import Downloads
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.contents import Metrics, ModelFacts, RealRun, Settings, TorchSetup
from torchbench_native.results.footprint import Footprint
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.spec import FORWARD, GENERATE, TRAIN, ModelSpec
from torchbench_native.text import size
from torchbench_native.workflows.benchmarks import machine, once_each
from torchbench_native.workflows.memory import search
from torchbench_native.workflows.memory.footprints import SMALL_BATCHES, At, RealRuns, predictions

_LONGEST_TRIED = 1 << 20  # tokens, for a model that sets no limit
_NOTABLE_ERROR = 0.05
Describe = Callable[..., ModelSpec]  # makes the spec, with any settings in place of the user's
Method = Literal["predicted", "extrapolated", "measured"]
Sizes = tuple[int | None, int | None]  # of the batch, and of the sequences


def _maker_of(optimizer: Any) -> Callable[..., Any]:
    """It is a twin or a copy of the model that is trained, which needs its own."""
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
        raise UsageError(cause, "Keep the flags of one.")
    if work.inputs.turns > 1 or work.loader is not None:
        cause = "`memory` takes one shape, and neither a range nor a loader."
        raise UsageError(cause, "Give the largest with --input.")
    spec = spec.changed(workload=GENERATE if generates else TRAIN if trains else FORWARD)
    if hasattr(work.optimizer, "param_groups"):
        spec = spec.changed(optimizer=_maker_of(work.optimizer))
    spec.require_runnable()
    if not spec.runtime.reports_operators:
        cause = (
            f"The memory of {spec.name} cannot be seen: its format is {spec.source.format.name}."
        )
        raise UsageError(cause, "Name the model that it was made from, or use `load --cold`.")
    return Downloads().for_spec(spec)


def _without_weights(describe: Describe) -> ModelSpec:
    """A named model's config is enough, so its weights are not even downloaded."""
    with contextlib.suppress(UsageError):  # it is not one, or has a checkpoint
        return describe(random_weights=True)
    return describe()


def _left_out(device: str | None, method: Method) -> Notice:
    message = "This counts tensors. It leaves out "
    if device == "cpu":
        message += "Python and its libraries, malloc's overhead"
    else:
        message += "the device's context (hundreds of MB), what its allocator keeps in reserve"
    message += ", and most workspaces inside kernels." if method == "predicted" else "."
    if device != "cpu" and method == "predicted":
        message += " The device's kernels are modelled, not run."
    return Notice("memory_left_out", message, "Leave some room.")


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
    """Fills the metrics and the notices in."""

    def __init__(self, spec: ModelSpec, at: At, real: RealRuns, method: Method) -> None:
        self._spec, self._at, self._real, self._method = spec, at, real, method
        self._given = spec.work.batch_size, spec.work.seq_len
        self._footprint = footprint = at(*self._given)
        self._metrics: Metrics = footprint.as_metrics() | {"memory_method": method}
        self.notices = [*footprint.notices]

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
        return lambda value: self._at(*dimension.sizes(value))

    def _search(self, limit: float) -> None:
        self._metrics["limit_bytes"] = int(limit)
        for each in self._dimensions():
            found = search.largest_within(limit, self._along(each), each.start, each.most)
            self._metrics[each.metric] = found
        if "largest_length" in self._metrics and self._footprint.longest:
            self._metrics["longest_length"] = self._footprint.longest

    def _run(self, sizes: Sizes) -> int | None:
        predicted = self._at(*sizes)
        needed, available = predicted.peak_bytes, system.available_bytes()
        if predicted.settings["device"] == "cpu" and needed > available:
            cause = f"A run would take {size(needed)}, and {size(available)} is available here."
            raise UsageError(cause, "Verify it on the machine that it is for.")
        real = self._real.at(*sizes)
        run: RealRun = {
            "batch_size": predicted.settings["batch_size"],
            "seq_len": predicted.length,
            "predicted_bytes": needed,
            "peak_bytes": real.peak_bytes if real else None,
        }
        if run not in (runs := self._metrics.setdefault("real_runs", [])):
            runs.append(run)
        return run["peak_bytes"]

    def _verify_largest(self, limit: float, dimension: _Dimension) -> None:
        def run(value: int) -> int | None:
            return self._run(dimension.sizes(value))

        first = self._metrics[dimension.metric] or 1
        found = search.verified(limit, self._along(dimension), run, first, dimension.most)
        if found is None:
            cause = f"None of the real runs fitted in {size(limit)}."
            raise UsageError(cause, "The prediction is too low for this model.")
        self._metrics[dimension.metric] = found

    def _verify(self, limit: float | None) -> None:
        """Whatever goes wrong, the prediction is not lost."""
        try:
            if limit is None:
                self._run(self._given)
            else:
                for each in self._dimensions():
                    self._verify_largest(limit, each)
        except BenchmarkError as error:
            message = f"The prediction is not verified. {error.cause}"
            self.notices.append(Notice("not_verified", message, error.advice))
        for run in self._metrics.get("real_runs", ()):
            peak = run["peak_bytes"]
            if peak is None or abs(run["predicted_bytes"] / peak - 1) > _NOTABLE_ERROR:
                took = "ran out of memory" if peak is None else f"took {size(peak)}"
                message = f"A real run {took}, where {size(run['predicted_bytes'])} was predicted."
                advice = (
                    "Go by the real runs."
                    if peak
                    else "A larger machine may fit more than this one."
                )
                self.notices.append(Notice("prediction_off", message, advice))
                break

    def result(self, asked: MemoryOptions, torch: TorchSetup) -> Result:
        if asked.limit is not None:
            self._search(asked.limit)
        if asked.verify:
            self._verify(asked.limit)
        source = self._spec.source
        settings: Settings = {**torch, **self._footprint.settings}
        self.notices.append(_left_out(settings["device"], self._method))
        facts: ModelFacts = {"format": source.format.name, **source.facts()}
        facts.pop("random_weights", None)  # which may be our doing, and changes no size
        benchmark = Benchmark(self._spec.name, facts, [], settings, self._metrics, kind="memory")
        return Result([benchmark], {**torch, **machine()}, once_each(self.notices))


def predict_memory(
    describe: Describe,
    asked: MemoryOptions,
    options: StoppingOptions,
    pool: WorkerPool | None = None,
) -> Result:
    spec = _with_workload(_without_weights(describe), asked)
    try:
        with predictions(spec, options, pool) as (at, torch), RealRuns(spec, options) as real:
            return _Answer(spec, at, real, "predicted").result(asked, torch)
    except CannotPredictError as error:
        reason = error.cause
    spec = _with_workload(describe(), asked)  # its shapes may depend on its weights' values too
    with RealRuns(spec, options) as real:
        is_measured = asked.limit is None and real.is_small(spec.work.batch_size)
        answer = _Answer(
            spec, real.extrapolated, real, "measured" if is_measured else "extrapolated"
        )
        message = f"The memory of {spec.name} cannot be predicted, since {reason}. "
        if is_measured:
            message += "So it was measured."
        else:
            message += "So it is extrapolated from real batches of {} and {}.".format(
                *SMALL_BATCHES
            )
        answer.notices.append(Notice("extrapolated", message, "Other data may take more."))
        return answer.result(asked, real.environment)
