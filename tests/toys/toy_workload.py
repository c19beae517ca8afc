"""A workload whose sample is three calls, each fed the output of the one before."""

from torchbench_native.host.workloads.forward import Forward


class Chain(Forward):
    def step(self):
        call = super().step()
        return lambda x: call(call(call(x)))
