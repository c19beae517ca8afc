"""Times the reference workload between a measurement's rounds, to follow the machine's speed."""

from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import OpenReference, ReadReference
from torchbench_native.sampling.history import History, Replicate, TimedReference
from torchbench_native.sampling.turns import typical_ns

_SHARE = 0.04  # of the time that the rounds take
_USUAL_READING_SECONDS = 0.0015
_MOST_READINGS = 8  # at a time
# The reference evicts a small model from the caches, which slows its next call. Such a model makes
# enough calls in between that those do not reach its 99th percentile.
_SMALL_CALL_NS, _CALLS_IN_BETWEEN = 2e6, 128


def _applies(history: History) -> bool:
    """Whether to time the reference workload, which cannot follow a GPU or a disk."""
    settings = [each.opened.settings for each in history.current.samplers]
    specs, devices = history.executor.specs, (each.get("device", "cpu") for each in settings)
    if any(spec.work.loader is not None for spec in specs) or any(
        e.get("workers") for e in settings
    ):
        return False  # a loader's workers would get ahead meanwhile
    return specs[0].workload.calls_model and set(devices) == {"cpu"}


class ReferenceTimer:
    """The sampling loop's `before_rounds` and `after_round` hooks."""

    def __init__(self, history: History) -> None:
        self._history, self._reading_seconds = history, _USUAL_READING_SECONDS
        self._reference: Sampler | None = None
        self._last_read = 0.0

    def before_rounds(self, replicate: Replicate) -> None:
        if _applies(self._history):
            self._reference = replicate.samplers[0].open_beside(OpenReference())
        self._last_read = self._history.elapsed()

    def _spares_the_caches(self, sampler: Sampler) -> bool:
        """Whether a reading now would leave the model's percentiles unaffected."""
        replicate = self._history.current
        taken_before = replicate.reference[-1].blocks if replicate.reference else replicate.start
        blocks = sampler.blocks[taken_before[sampler] :]
        calls = sum(each.batch * len(each.columns["elapsed"]) for each in blocks)
        return calls >= _CALLS_IN_BETWEEN or typical_ns(sampler) >= _SMALL_CALL_NS

    def after_round(self, history: History, is_last: bool) -> None:
        replicate, began = history.current, history.elapsed()
        count = round(_SHARE * (began - self._last_read) / self._reading_seconds)
        if self._reference is None or not count:
            return
        if is_last or all(map(self._spares_the_caches, replicate.samplers)):
            readings = self._reference.ask(ReadReference(count := min(count, _MOST_READINGS)))
            blocks = {sampler: len(sampler.blocks) for sampler in replicate.samplers}
            replicate.reference.append(TimedReference(readings, blocks))
            self._last_read = history.elapsed()
            # One interrupted reading must not hold back the next ones for long.
            took = (self._last_read - began) / count
            self._reading_seconds = min(took, 1.2 * self._reading_seconds)
