"""What generation and training share: a sample has parts, and more calls can explain it."""

from typing import Any

from torchbench_native import protocol
from torchbench_native.host.counting.memory import gauge_for, tensor_bytes
from torchbench_native.host.workloads.forward import Forward
from torchbench_native.models.inputs import config_inputs
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.results.contents import Metrics


class InParts(Forward):
    """Its `record_in_this_mode` fills in the parts."""

    def _open_model(self) -> None:
        super()._open_model()
        module = compile_internals.uncompiled(self.model.module)
        if config_inputs.is_from_transformers(module) and self.model.method == "forward":
            self.model.parameters = config_inputs.all_parameters(module, self.model.parameters)

    def _work(self) -> Metrics:
        """The arithmetic and the bytes of a mean sample, from more calls."""
        raise NotImplementedError

    def _turns_of_a_mean(self) -> list[Arguments]:
        """A few, spread evenly over the sizes, since counting is slow."""
        turns = sorted(self.feed.turns, key=tensor_bytes)
        return turns if len(turns) <= 4 else [turns[len(turns) * e // 8] for e in (1, 3, 5, 7)]

    def _explain(self, limits: bool) -> Metrics:
        self._feed(max(self.feed.turns, key=tensor_bytes))
        with self.conditions():
            with gauge_for(self.feed.device) as gauge:
                found = self.footprint(gauge).as_metrics() if gauge else {}
            work = self._work() if limits else {}
        if work:
            found |= work | {"limits": self.machine_limits().stored()}
        return found

    def answer(self, request: protocol.Request[Any]) -> object:
        if isinstance(request, protocol.ExplainCalls):
            return self._explain(request.limits)
        return super().answer(request)
