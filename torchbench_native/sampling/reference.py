"""Times the reference workload between a measurement's rounds, to follow the machine's speed."""

from torchbench_native.protocol import OpenReference
from torchbench_native.sampling.history import History
from torchbench_native.sampling.turns import CACHES_MATTER_BELOW_NS, typical_ns

_SHARE = 0.09  # of the elapsed time; leaves room to stay under 10% after a slow turn
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 20  # per turn
_USUAL_CALL_SECONDS = 0.003


def _applies(history: History) -> bool:
    """Whether to time the reference workload.

    Checking that it tracks the model needs several processes, and it never tracks a GPU.
    """
    devices = (each.opened.settings.get("device", "cpu") for each in history.current.samplers)
    specs = history.executor.specs
    if any(spec.work.loader is not None for spec in specs):
        return False  # a loader's workers would get ahead meanwhile
    calls_model = specs[0].workload.calls_model
    return history.executor.new_processes and calls_model and set(devices) == {"cpu"}


class ReferenceTimer:
    """The sampling loop's `after_round` hook."""

    def __init__(self) -> None:
        self._spent, self._call_seconds = 0.0, _USUAL_CALL_SECONDS

    def __call__(self, history: History, is_last: bool) -> None:
        """Times the reference.

        For a fast model it waits for the last round, to spare its caches.
        """
        samplers = history.current.samplers
        if not _applies(history):
            return
        if is_last or all(typical_ns(each) >= CACHES_MATTER_BELOW_NS for each in samplers):
            self._take_samples(history)

    def _take_samples(self, history: History) -> None:
        began, replicate = history.elapsed(), history.current
        count = int((_SHARE * began - self._spent) / self._call_seconds) - 1
        if count < _FEWEST_SAMPLES:
            return
        if replicate.reference is None:
            replicate.reference = replicate.samplers[0].open_beside(OpenReference())
        # The model has evicted the reference from the caches.
        replicate.reference.take(1, warmup=True)
        samples = replicate.reference.take(min(count, _MOST_SAMPLES))
        self._call_seconds = typical_ns(replicate.reference, samples) / 1e9
        self._spent += history.elapsed() - began
