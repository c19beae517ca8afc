"""The search, on a simulated server whose true limit is known."""

import math
import random
from types import SimpleNamespace

import pytest

from torchbench_native._native.request_queue import Served
from torchbench_native.processes.executors.serving import Server, Traffic
from torchbench_native.sampling.rules import highest_rate
from torchbench_native.stats import queueing
from torchbench_native.syntax.quantities import Bound

MS = 1e6


class Simulated(Server):
    def __init__(self, call_ms, seed):
        self.trials, self.chance = [], random.Random(seed)
        self.queue, self.saturation = queueing.Queue(1, [call_ms * MS]), 1000 / call_ms

    def send(self, rate, count, bound_ns, most_misses=0):
        arrivals = queueing.arrivals(rate, count, self.chance)
        responses = self.queue.responses(arrivals, [1])
        misses = [index for index, ns in enumerate(responses) if ns > bound_ns]
        kept = misses[most_misses] + 1 if misses[most_misses:] else count
        ended = [a + b for a, b in zip(arrivals[:kept], responses, strict=False)]
        began = [each - self.queue.call_ns[0] for each in ended]
        served = Served(arrivals[:kept], began, ended, [1] * kept, bool(misses[most_misses:]))
        self.trials.append(Traffic(rate, served, False, 0, [], self.queue))
        return self.trials[-1]


def searched(server, bound, max_time=None):
    rule = highest_rate.HighestRate(bound, max_time, lambda _: None)
    while rule.wants_round(history := SimpleNamespace()):
        for turn in rule.turns(server, history):
            turn.take(server)
    return max((e.rate for e in server.trials if highest_rate.holds(e, bound)), default=None)


def true_share_of_misses(rate, call_ms, bound_ms):
    """Erlang's formula for the wait in an M/D/1 queue."""
    load, calls = rate * call_ms / 1000, bound_ms / call_ms - 1
    if load >= 1:
        return 1
    terms = (
        (load * (k - calls)) ** k / math.factorial(k) * math.exp(load * (calls - k))
        for k in range(int(calls) + 1)
    )
    return 1 - (1 - load) * sum(terms)


@pytest.mark.parametrize(("call_ms", "least"), [(5, 0.8), (15, 0.5)])
def test_the_rate_truly_holds_and_is_near_the_limit(call_ms, least):
    for seed in range(3):
        rate = searched(Simulated(call_ms, seed), Bound(99, 50 * MS))
        assert true_share_of_misses(rate, call_ms, 50) < 0.01
        assert true_share_of_misses(rate / least, call_ms, 50) > 0.01


def test_a_trial_that_escapes_the_bursts_shows_nothing():
    bound = Bound(99, 50 * MS)
    assert true_share_of_misses(167, 5, 50) > 0.02
    trials = (Simulated(5, seed).send(167, 459, bound.ns) for seed in range(30))
    lucky = next(each for each in trials if not highest_rate.misses_in(each, bound))
    assert highest_rate.was_lucky(lucky, bound) and not highest_rate.holds(lucky, bound)


def test_calls_that_are_too_slow_end_it_at_once():
    server = Simulated(60, 0)
    assert searched(server, Bound(99, 50 * MS)) is None and len(server.trials) == 1


def test_it_keeps_to_its_time():
    server = Simulated(15, 0)
    assert searched(server, Bound(99, 50 * MS), max_time=10) is None
    assert sum(each.served.arrival[-1] for each in server.trials) <= 10e9
