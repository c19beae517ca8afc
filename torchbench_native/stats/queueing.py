"""Poisson arrivals, and a simulated queue that can suggest or reject a rate, but not prove it."""

import heapq
import itertools
import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass


def arrivals(rate: float, count: int, chance: random.Random) -> list[int]:
    """Returns Poisson arrival times in nanoseconds, at exactly this rate.

    Given their number, Poisson arrivals are uniformly distributed.
    """
    length = 1e9 * count / rate
    return sorted(int(length * chance.random()) for _ in range(count))


@dataclass(frozen=True)
class Queue:
    """Simulates replicas that take batches from one queue, as in csrc/core/request_loop.h."""

    replicas: int
    call_ns: Sequence[float]  # for each batch size from 1 up
    max_wait_ns: float = 0

    def responses(self, times: Sequence[float], slowdowns: Sequence[float]) -> list[float]:
        """Returns the response times. Each call's usual time is multiplied by the next slowdown."""
        free, found = [0.0] * self.replicas, list[float]()
        for slowdown in itertools.cycle(slowdowns):
            if (first := len(found)) == len(times):
                break
            last = first + len(self.call_ns) - 1
            due = times[first] + self.max_wait_ns
            began = max(free[0], min(due, times[last]) if last < len(times) else due)
            end = bisect_right(times, began, first, min(last + 1, len(times)))
            ended = began + self.call_ns[end - first - 1] * slowdown
            heapq.heapreplace(free, ended)
            found += [ended - each for each in times[first:end]]
        return found

    def share_of_misses(
        self, rate: float, bound_ns: float, slowdowns: Sequence[float], count: int
    ) -> float:
        found = self.responses(arrivals(rate, count, random.Random(0)), slowdowns)
        return sum(each > bound_ns for each in found) / len(found)
