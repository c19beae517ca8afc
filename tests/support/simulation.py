"""A machine with a fake clock, on which the real method runs against times that we choose."""

import contextlib
import random
import struct

from torchbench_native._native.sample_buffer import BUFFER_BYTES
from torchbench_native.errors import ModelError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import (
    Findings,
    Finish,
    Opened,
    OpenReference,
    Readings,
    ReadReference,
    Record,
    Usage,
)
from torchbench_native.results.details.bisection import Bisection, Commit
from torchbench_native.sampling.rules.good_or_bad import GoodOrBad
from torchbench_native.spec import make_spec
from torchbench_native.workflows.bisect.measuring import with_effort
from torchbench_native.workflows.bisect.search import BrokenCommit, Search
from torchbench_native.workflows.compare.interleaved import Interleaving

CLOCK_NS = 30


class SimulatedMachine(Executor):
    """Each model is a function from (calls so far in its process, seconds) to nanoseconds."""

    def __init__(self, *models, seed=0, noise=0.0, process_noise=0.0, new_processes=True):
        super().__init__([make_spec(print, chr(65 + index)) for index in range(len(models))])
        self.new_processes = self.new_instances = new_processes
        self.random = random.Random(seed)
        self.noise, self.process_noise = noise, process_noise
        self.models, self.reference, self.reference_ns = models, constant(0.3e6), 0
        self.page_faults = lambda handle: 0
        self.now_ns, self.turns, self.other_cores = 0, [], 0
        self.threads, self.opening_ns, self.openings = 1, 40e6, 0
        self._buffer, self._samplers = bytearray(BUFFER_BYTES), []

    def seconds(self):
        return self.now_ns / 1e9

    @contextlib.contextmanager
    def replicate(self):
        if self.new_processes or not self._samplers:
            self.now_ns += self.opening_ns * self.new_processes
            self.openings += 1
            self.calls = [0] * len(self.models)
            self._offsets = [self.random.lognormvariate(0, self.process_noise) for _ in self.models]
            threads = {"threads": self.threads}
            self._samplers = [
                Sampler(self.ask, self._buffer, Opened(index, threads, threads, CLOCK_NS))
                for index in range(len(self.specs))
            ]
        yield self._samplers

    def ask(self, request, handle):
        if isinstance(request, Record):
            return self.record(handle, request.count, request.batch, request.budget_ns)
        if isinstance(request, OpenReference):
            return Opened(-1)
        if isinstance(request, ReadReference):
            return Readings(
                "simulated", self.threads, [self.read_reference() for _ in range(request.count)]
            )
        return Findings() if isinstance(request, Finish) else {}

    def read_reference(self):
        ns = self.reference(0, self.seconds()) * self.random.lognormvariate(0, self.noise)
        self.now_ns += 5 * ns  # a reading runs five kernels
        self.reference_ns += 5 * ns
        return ns

    def record(self, handle, count, batch, budget_ns):
        began = self.now_ns
        self.turns.append(handle)
        for index in range(count):
            per_call = self.models[handle](self.calls[handle], self.seconds())
            scale = self._offsets[handle] * self.random.lognormvariate(0, self.noise)
            elapsed = round(per_call * scale * batch) + CLOCK_NS
            self.calls[handle] += batch
            self.now_ns += elapsed
            sample = elapsed, elapsed, 0, 0, self.page_faults(handle)
            struct.pack_into("5q", self._buffer, 8 + 40 * index, *sample)
            struct.pack_into("q", self._buffer, 0, index + 1)
            if budget_ns is not None and self.now_ns - began >= budget_ns:
                break
        wall = self.now_ns - began
        helpers = wall * (self.threads - 1)
        return Usage(wall, wall + helpers, wall * self.other_cores, helpers, batch=batch)


class SimulatedHistory:
    """Commit "0" is the good end. `machine` makes one on which two levels of time take turns."""

    def __init__(self, levels, machine, broken=(), **options):
        self.levels, self.machine, self.broken = levels, machine, broken
        self.options, self.families = StoppingOptions(**options), []

    def compare(self, baseline, commit, family, effort, slow):
        if int(commit) in self.broken:
            raise BrokenCommit(commit, ModelError("It raised."))
        self.families.append(family)
        machine = self.machine(self.levels[int(baseline)], self.levels[int(commit)])
        options = with_effort(self.options, family, effort)
        rule = GoodOrBad(options, slow) if slow else None
        turns = Interleaving(machine, options, verdict=rule)
        return turns.measure(random.Random(0)).comparisons[0]

    def bisect(self):
        commits = [Commit(str(n), "", "", [str(n - 1)]) for n in range(len(self.levels))]
        Search(self, found := Bisection("model", "0", commits[-1].hash, commits=commits)).run()
        return found


def constant(ns):
    return lambda calls, seconds: ns


def codes(result):
    return {notice.code for notice in result.notices}
