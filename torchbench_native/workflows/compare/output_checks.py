"""Checks the candidates' outputs against the baseline's, before and after they are timed."""

from collections.abc import Sequence

from torchbench_native import protocol
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.comparison import OutputFault
from torchbench_native.results.contents import (
    TOLERANCE,
    OutputDifference,
    outputs_differ,
    tolerance_for,
)
from torchbench_native.workflows.common import agreement, output_faults


class OutputChecks:
    """What the checks of one comparison have found. The first sampler is the baseline."""

    def __init__(self) -> None:
        # By model and shape. With real data, the shape is None.
        self.differences: dict[tuple[int, str | None], OutputDifference | None] = {}
        self.faults: dict[int, OutputFault | None] = {}  # by model; None if it was cleared
        self._first_output: protocol.Outputs = {}  # the baseline's

    def _keep_worst(
        self,
        samplers: Sequence[Sampler],
        model: int,
        shape: str | None,
        found: OutputDifference | None,
    ) -> None:
        allowed = tolerance_for(*(samplers[each].opened.settings for each in (0, model)))
        if found and "max_rel" in found and allowed != TOLERANCE:
            found["tolerance"] = allowed
        self.differences[model, shape] = agreement.worse(
            self.differences.get((model, shape)), found
        )

    def check(self, samplers: Sequence[Sampler], on_data: bool) -> None:
        first = samplers[0]
        for turn, shape in enumerate(first.opened.shapes or [None]):
            shape = None if on_data else shape
            expected = first.ask(protocol.GetOutput(turn))
            if turn == 0:
                self._first_output = expected
            for model, sampler in enumerate(samplers[1:], start=1):
                if sampler.items != first.items:  # the losses of other batches cannot agree
                    continue
                alike = sampler.opened.fingerprint == first.opened.fingerprint
                if alike and sampler.cycle == first.cycle:
                    output = sampler.ask(protocol.GetOutput(turn))
                    found = agreement.difference(expected, output, True)
                    self._keep_worst(samplers, model, shape, found)
                    if output_faults.has_new_non_finite(expected, output):
                        self.faults[model] = "non_finite"
                elif turn == 0:
                    found = agreement.difference(expected, sampler.ask(protocol.GetOutput()), False)
                    self.differences[model, None] = self.differences[model, shape] = found

    def recheck(self, samplers: Sequence[Sampler], on_data: bool) -> None:
        """Checks the outputs again after timing, on the timed values and on new ones.

        A first call cannot reveal a cache, or outputs that degrade over time.
        """
        first, *others = samplers
        shape = None if on_data else next(iter(first.opened.shapes), None)
        if not (baseline := first.ask(protocol.Recheck())):
            return
        # If the baseline's outputs depend on earlier calls, its late outputs are not a valid
        # reference.
        is_repeatable = not output_faults.differ(self._first_output, baseline.on_timed_values)
        for model, sampler in enumerate(others, start=1):
            alike = sampler.opened.fingerprint == first.opened.fingerprint
            if not alike or not (candidate := sampler.ask(protocol.Recheck())):
                continue
            fault = self.faults.get(model) or output_faults.from_recheck(baseline, candidate)
            if fault or candidate.on_new_values is not None:
                self.faults[model] = fault
            # Keep the first call's difference, unless only the later calls exceed the tolerance.
            first_found = self.differences.get((model, shape))
            if is_repeatable and not outputs_differ(first_found or {}):
                for found in output_faults.differences(baseline, candidate):
                    self._keep_worst(samplers, model, shape, found)
                if not outputs_differ(self.differences[model, shape] or {}):
                    self.differences[model, shape] = first_found
