"""The base class of observers, which look inside the calls of a workload."""

from typing import Any

from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.opened_model import Handling
from torchbench_native.host.opening import Loaded
from torchbench_native.host.workloads.calls import Calls
from torchbench_native.protocol import Opened, Request
from torchbench_native.spec import ModelSpec


def handling_for(spec: ModelSpec, feeds: bool = True) -> Handling:
    """Returns how an observer needs its model to be handled."""
    return Handling(
        feeds, is_called_again=not spec.only_counts, keeps_calls_apart=True, looks_for_a_cache=False
    )


class Observer(Instance):
    """Opens the spec's workload as `calls`, and passes on the requests that it does not handle."""

    def __init__(
        self, spec: ModelSpec, context: Context, loaded: Loaded | None = None, feeds: bool = True
    ) -> None:
        self.spec, self.calls = spec, Calls(spec, context, loaded, handling_for(spec, feeds))
        self.model = self.calls.model

    def opened(self) -> Opened:
        return self.calls.opened()

    def answer(self, request: Request[Any]) -> object:
        return self.calls.answer(request)
