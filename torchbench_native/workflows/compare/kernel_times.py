"""A verdict on kernel time, beside that on latency. Launches hide two small kernels' difference."""

import random
from collections import defaultdict
from collections.abc import Sequence

from torchbench_native import protocol
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.comparison import Comparison
from torchbench_native.stats.paired import Rounds, Turn, typical_ratio

_ROUNDS, _TURN_SECONDS = 4, 0.01
_LONGEST_CALL_NS = 50e6  # a longer call would make these extra calls cost more than the samples


class KernelTimes:
    """The interleaved kernel times of a comparison's models, from each replicate."""

    def __init__(self) -> None:
        self._replicates: defaultdict[int, list[Rounds]] = defaultdict(list)
        self._is_possible = True

    def measure(self, samplers: Sequence[Sampler]) -> None:
        """Times one replicate, unless a model runs on the CPU, or waits for its device."""
        for each in samplers:
            self._is_possible &= any(each.column("device")) and each.cycle == 1
            self._is_possible &= min(each.column(), default=0) < _LONGEST_CALL_NS
        rounds: list[dict[int, Turn]] = [{} for _ in range(_ROUNDS)]
        for turns in rounds:
            for model in random.sample(range(len(samplers)), len(samplers)):
                request = protocol.TimeKernels(_TURN_SECONDS)
                if not (self._is_possible and (ns := samplers[model].ask(request))):
                    self._is_possible = False
                    return
                turns[model] = Turn(ns, ns, 1)
        for model in range(1, len(samplers)):
            self._replicates[model].append([(each[0], each[model]) for each in rounds])

    def add_to(self, comparison: Comparison, model: int, alpha: float) -> None:
        if self._is_possible and (replicates := self._replicates.get(model)):
            ratio = typical_ratio(replicates).ratio(alpha)
            comparison.kernel_ratio, comparison.kernel_interval = ratio.value, ratio.interval
            comparison.kernel_verdict = ratio.verdict(comparison.margin)
