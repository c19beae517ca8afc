"""Runs each model as a server: one or more pinned replicas that share a request queue."""

import contextlib
import functools
import os
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from torchbench_native import protocol, system
from torchbench_native._native import request_queue
from torchbench_native.errors import BenchmarkError
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler, Samples
from torchbench_native.processes.worker import Child, Worker
from torchbench_native.spec import ModelSpec
from torchbench_native.stats import queueing

NO_LIMIT = 1 << 62
_HEAD_START_NS = 50_000_000  # lets every replica be waiting before the first request arrives
_FEWEST_TO_SATURATE = 6
_REPLAYED = 200_000
_SATURATION_NS, _MOST_TO_SATURATE = 1e9, 50_000


@dataclass(frozen=True)
class SetUp:
    """One way of serving a model."""

    spec: ModelSpec
    cores: Sequence[Sequence[int]]  # for each replica
    max_batch: int
    max_wait_ns: int


@dataclass
class Traffic:
    """The requests of one trial, and their outcomes."""

    rate: float
    served: request_queue.Served
    is_overloaded: bool
    busy: float
    usage: list[protocol.Usage]  # for each replica, and each time that it served
    queue: queueing.Queue
    _replayed: dict[float, float] = field(default_factory=dict)

    @property
    def slowdowns(self) -> list[float]:
        """Each call's time, divided by the usual time for its batch size."""
        served = self.served
        calls = dict.fromkeys(zip(served.began, served.ended, served.batch, strict=True))
        return [(ended - began) / self.queue.call_ns[size - 1] for began, ended, size in calls]

    def replayed_misses(self, bound_ns: float) -> float:
        """The share of responses over the bound, in a longer simulation with these call times."""
        if bound_ns not in self._replayed:
            share = self.queue.share_of_misses(self.rate, bound_ns, self.slowdowns, _REPLAYED)
            self._replayed[bound_ns] = share
        return self._replayed[bound_ns]

    @functools.cached_property
    def responses(self) -> list[int]:
        return [
            end - start for start, end in zip(self.served.arrival, self.served.ended, strict=True)
        ]

    @functools.cached_property
    def calls(self) -> list[int]:
        """The time of the call that served each request."""
        return [
            end - start for start, end in zip(self.served.began, self.served.ended, strict=True)
        ]


def _overload_ns(load: float, call_ns: float) -> int:
    """The wait that proves an overload. The higher the load, the shorter the wait needed."""
    if load < 1:
        return int(max(2e9, 100 * call_ns))
    return int(max(0.5e9, (20 if load < 2 else 3) * call_ns))


class Server(Sampler):
    """A sampler whose samples are whole trials, which `send` adds to `trials`."""

    def __init__(self, set_up: SetUp, worker: Worker, takes_turns: bool) -> None:
        self.set_up, self._queue = set_up, os.path.join(worker.folder, "queue")
        self.trials: list[Traffic] = []
        self._children: list[Child] = []
        self.replicas: list[Sampler] = []
        self._chance = random.Random(set_up.spec.work.seed)
        for cores in set_up.cores:
            self._children.append(child := worker.spawn())
            child.sleeps_between_calls = takes_turns or len(set_up.cores) > 1
            child.start(set_up.spec)
            child.asker(set_up.spec.name)(
                protocol.CallFunction(functools.partial(system.pin, cores))
            )
            self.replicas.append(child.open(set_up.spec))
        Samples.__init__(self, self.replicas[0].opened)

    def _serve(
        self, arrivals: Sequence[int], *limits: int
    ) -> tuple[request_queue.Served, list[protocol.Usage]]:
        request_queue.write(self._queue, arrivals)
        start, wait = time.monotonic_ns() + _HEAD_START_NS, self.set_up.max_wait_ns
        request = protocol.Serve(self._queue, start, wait, *limits)
        message = protocol.Message(request, self.set_up.spec.name, self.opened.handle)
        usage = Child.ask_at_once(self._children, message, arrivals[-1] / 1e9)
        return request_queue.read(self._queue), usage

    def prepare(self) -> None:
        """Prepares the batches and measures the peak throughput. The replicas must be warm."""
        size, count = self.set_up.max_batch, len(self.replicas)
        call_ns = [each.ask(protocol.PrepareBatches(size)) for each in self.replicas][-1]
        self.queue = queueing.Queue(count, call_ns, self.set_up.max_wait_ns)
        calls = max(
            _FEWEST_TO_SATURATE,
            min(int(_SATURATION_NS / call_ns[-1]), _MOST_TO_SATURATE // size // count),
        )
        served, _ = self._serve([0] * (calls * count * size), NO_LIMIT, NO_LIMIT, 0)
        self.saturation = 1e9 * len(served.ended) / (max(served.ended) - min(served.began))

    def _busy(self, served: request_queue.Served) -> float:
        return min(1.0, served.working_ns / len(self.replicas) / max([*served.ended, 1]))

    def _keep_finished_requests(self, rate: float) -> None:
        """Keeps the finished requests as a stopped trial, which never counts as meeting a bound."""
        # The failure came while the queue was being written.
        with contextlib.suppress(OSError, IndexError):
            served = replace(request_queue.read(self._queue), stopped=True)
            if served.ended:
                self.trials.append(Traffic(rate, served, False, self._busy(served), [], self.queue))

    def send(
        self, rate: float, count: int, bound_ns: float = NO_LIMIT, most_misses: int = NO_LIMIT
    ) -> Traffic:
        """Runs a trial. It ends early once more than `most_misses` responses exceed the bound."""
        overload = _overload_ns(rate / self.saturation, self.queue.call_ns[-1])
        arrivals = queueing.arrivals(rate, count, self._chance)
        # Cleared, so that a failure cannot read the previous trial.
        request_queue.write(self._queue, [])
        try:
            served, usage = self._serve(arrivals, overload, int(bound_ns), most_misses)
        except (BenchmarkError, KeyboardInterrupt):
            self._keep_finished_requests(rate)
            raise
        working, busy = served.working_ns, self._busy(served)
        # The load is each replica's working time, divided by the time over which requests arrived.
        load = working / len(self.replicas) / (1e9 * count / rate)
        traffic = Traffic(rate, served, False, busy, usage, self.queue)
        gave_up = served.stopped and sum(ns > bound_ns for ns in traffic.responses) <= most_misses
        traffic.is_overloaded = gave_up or (rate > self.saturation and load >= 1)
        if not traffic.is_overloaded and busy > 0.5 and self.set_up.max_batch == 1:
            # The machine may have been briefly slow when the peak throughput was measured.
            self.saturation = max(
                self.saturation, 1e9 * len(served.ended) * len(self.replicas) / working
            )
        self.trials.append(traffic)
        return traffic

    def join_last_trials(self) -> Traffic:
        """Merges the last two trials, which ran at the same rate."""
        later, first = self.trials.pop(), self.trials.pop()
        served, usage = first.served.followed_by(later.served), first.usage + later.usage
        self.trials.append(
            Traffic(first.rate, served, later.is_overloaded, first.busy, usage, self.queue)
        )
        return self.trials[-1]

    def finish(self, first: bool) -> None:
        self.replicas[0].finish(first)


class Serving(Executor):
    """Runs each set-up as a server. Servers are paused while another one is being tried."""

    new_processes = new_instances = False

    def __init__(self, set_ups: Sequence[SetUp], timeout: float | None, pool: WorkerPool) -> None:
        super().__init__([each.spec for each in set_ups])
        self._set_ups, self.servers = set_ups, list[Server]()
        self._fork_server = self.enter_context(pool.fork_server(self.specs, timeout))

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        for set_up in self._set_ups:
            self.servers.append(Server(set_up, self._fork_server.ready(), len(self._set_ups) > 1))
            self._fork_server.learn(self.servers[-1].opened)
        yield [*self.servers]
