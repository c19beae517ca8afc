"""Stop as another rule does, and time the reference workload between its rounds."""

from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import OpenReference
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.turns import CACHES_MATTER_BELOW_NS, typical_ns

_SHARE = 0.09  # of the time so far, which leaves room under a tenth for a slow turn
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 20  # in a turn
_USUAL_CALL_SECONDS = 0.003


class WithReference(StoppingRule):
    """A quick model would feel its caches emptied, so there it waits for the replicate's end."""

    def __init__(self, rule: StoppingRule) -> None:
        self._rule, self._spent, self._call_seconds = rule, 0.0, _USUAL_CALL_SECONDS

    def wants_round(self, history: History) -> bool:
        more, replicate = self._rule.wants_round(history), history.current
        if replicate.rounds and self._applies(history):
            slow = all(typical_ns(each) >= CACHES_MATTER_BELOW_NS for each in replicate.samplers)
            if slow or not more:
                self._time_reference(history)
        return more

    def _applies(self, history: History) -> bool:
        """One process's times cannot show whether it follows the model, and a device's never do."""
        devices = (each.opened.settings.get("device", "cpu") for each in history.current.samplers)
        specs = history.executor.specs
        if any(spec.work.loader is not None for spec in specs):
            return False  # a loader's workers would get ahead meanwhile
        calls_model = specs[0].workload.calls_model
        return history.executor.new_processes and calls_model and set(devices) == {"cpu"}

    def _time_reference(self, history: History) -> None:
        began, replicate = history.elapsed(), history.current
        count = int((_SHARE * began - self._spent) / self._call_seconds) - 1
        if count < _FEWEST_SAMPLES:
            return
        if replicate.reference is None:
            replicate.reference = replicate.samplers[0].open_beside(OpenReference())
        replicate.reference.take(1, warmup=True)  # the model has pushed it out of the caches
        samples = replicate.reference.take(min(count, _MOST_SAMPLES))
        self._call_seconds = typical_ns(replicate.reference, samples) / 1e9
        self._spent += history.elapsed() - began

    def take_turn(self, sampler: Sampler, history: History) -> list[float]:
        return self._rule.take_turn(sampler, history)

    def wants_replicate(self, history: History) -> bool:
        return self._rule.wants_replicate(history)

    def progress(self, history: History) -> float:
        return self._rule.progress(history)

    def status(self, history: History) -> str:
        return self._rule.status(history)
