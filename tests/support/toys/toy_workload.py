"""A workload with two parts: one call, and then two more on its output."""

import time

from torchbench_native.host.workloads.interface import Implementation
from torchbench_native.results.workloads import Part, Workload


class Chain(Implementation):
    def step(self):
        call = self.model.forward_pass()

        def step(x):
            began = time.monotonic_ns()
            x, between = call(x), time.monotonic_ns()
            x = call(call(x))
            self.times.append((between - began, time.monotonic_ns() - between))
            return x

        self.times = []
        return step

    def preparation(self):
        return self.model.prepare_call  # so that each sample is one step

    def record(self, request, time_block):
        self.times.clear()
        usage = time_block(request)
        usage.parts = {"head": [a for a, _ in self.times], "tail": [b for _, b in self.times]}
        return usage


CHAIN = Workload(
    "chain",
    "chain of calls",
    f"{__name__}:Chain",
    parts=(Part("head", "leading call", "head"), Part("tail", "trailing calls", "tail")),
)
