"""What every observer does: it opens the spec's workload, and passes on what is not its own."""

import pkgutil
from typing import Any

from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.opening import Loaded
from torchbench_native.host.workloads.forward import Forward
from torchbench_native.protocol import Opened, Request
from torchbench_native.spec import ModelSpec


class Observer(Instance):
    """`calls` is the workload that it wraps."""

    def __init__(
        self, spec: ModelSpec, context: Context, loaded: Loaded | None = None, feeds: bool = True
    ) -> None:
        self.spec, workload = spec, pkgutil.resolve_name(spec.workload.instance)
        self.calls: Forward = workload(spec, context, loaded, feeds=feeds)

    def opened(self) -> Opened:
        return self.calls.opened()

    def answer(self, request: Request[Any]) -> object:
        return self.calls.answer(request)
