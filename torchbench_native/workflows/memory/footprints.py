"""The sources of footprints: predictions, real runs, and extrapolation from small real runs."""

import contextlib
import functools
import signal
from collections.abc import Callable, Iterator
from dataclasses import replace

from torchbench_native import system
from torchbench_native.errors import ModelError, UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.processes.executors.fresh import Fresh
from torchbench_native.processes.live_models import in_temporary_files
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import GetFootprint, GetFreeMemory
from torchbench_native.results.contents import TorchSetup
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.spec import ModelSpec, ObserverSpec
from torchbench_native.syntax.inputs import Tensor, leaves
from torchbench_native.workflows.memory.overheads import Overheads

_OBSERVERS = "torchbench_native.host.observers.memory.footprints"
_PREDICTION = ObserverSpec("memory", f"{_OBSERVERS}:Prediction", only_counts=True, allocates=False)
_REAL_RUN = ObserverSpec("memory", f"{_OBSERVERS}:RealRun", only_counts=True)
SMALL_BATCHES = (2, 4)  # batch norm cannot always train on 1

Sizes = tuple[int | None, int | None]  # batch size and sequence length
At = Callable[[int | None, int | None], Footprint]  # returns the footprint at those sizes


@contextlib.contextmanager
def predictions(
    spec: ModelSpec, options: StoppingOptions, pool: WorkerPool | None
) -> Iterator[tuple[At, TorchSetup]]:
    with (
        executor_for([spec.changed(observer=_PREDICTION)], options, pool) as executor,
        executor.replicate() as (sampler,),
    ):

        @functools.cache
        def at(batch_size: int | None, seq_len: int | None) -> Footprint:
            found = sampler.ask(GetFootprint(batch_size, seq_len))
            assert found is not None
            return found

        yield at, sampler.opened.environment


class RealRuns(contextlib.ExitStack):
    """Runs the model in a new interpreter each time, so that running out of memory loses one run.

    A fork would not work, because its resident size omits library pages that it has not touched.
    """

    def __init__(self, spec: ModelSpec, options: StoppingOptions) -> None:
        super().__init__()
        self._spec, self._timeout = spec, options.timeout
        self._executor: Fresh | None = None
        self.environment: TorchSetup = {}
        self.at, self.free_bytes = functools.cache(self._run), functools.cache(self._free_bytes)

    def _new_process(self) -> contextlib.AbstractContextManager[list[Sampler]]:
        if self._executor is None:
            (saved,) = self.enter_context(
                in_temporary_files([self._spec.changed(observer=_REAL_RUN)])
            )
            worker = self.enter_context(WorkerPool(most_idle=0).bare(saved, self._timeout))
            self._executor = Fresh(saved, worker)
        return self._executor.replicate()

    def _free_bytes(self, device: str | None) -> float:
        if device == "cpu":
            return system.available_bytes()
        with self._new_process() as (sampler,):
            return sampler.ask(GetFreeMemory(str(device)))

    def _run(self, batch_size: int | None, seq_len: int | None) -> Footprint | None:
        try:
            with self._new_process() as (sampler,):
                self.environment = sampler.opened.environment
                return sampler.ask(GetFootprint(batch_size, seq_len))
        except ModelError as error:
            if error.signal != signal.SIGKILL:
                raise
            return None

    def _own_batch(self) -> int:
        """Returns the batch size of the given inputs. A model's own example inputs count as 1."""
        inputs = self._spec.work.inputs
        for each in leaves([inputs.args, inputs.kwargs]):
            shape = each.shape(0) if isinstance(each, Tensor) else getattr(each, "shape", ())
            if len(shape) > 1:
                return int(shape[0])
        return 1

    def is_small(self, batch_size: int | None) -> bool:
        return (batch_size or self._own_batch()) <= SMALL_BATCHES[-1]

    def _small(self, batch_size: int | None, seq_len: int | None) -> Footprint:
        if (found := self.at(batch_size, seq_len)) is None:
            cause = f"{self._spec.name} ran out of memory even on a small batch."
            raise UsageError(cause, "Use a larger machine, or smaller inputs.")
        return found

    def extrapolated(self, batch_size: int | None, seq_len: int | None) -> Footprint:
        if self.is_small(batch_size):
            return self._small(batch_size, seq_len)
        rows, (a, b) = batch_size or self._own_batch(), SMALL_BATCHES
        found = self._small(a, seq_len).towards(self._small(b, seq_len), (rows - a) / (b - a))
        # Heap fragmentation in a small run does not predict that of a large run.
        seen = replace(
            Overheads.assumed(found.settings["device"]), libraries=found.overheads["libraries"]
        )
        found = seen.added_to(found)
        found.settings = found.settings | {"batch_size": rows}
        del found.settings["inputs"]  # they describe the small batch
        return found
