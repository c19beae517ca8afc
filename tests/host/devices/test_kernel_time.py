"""On a simulated stream, whose clock moves only when the host is said to take time."""

from types import SimpleNamespace

import pytest

from torchbench_native.host.devices import kernel_time
from torchbench_native.report.views.answer import verdict_details
from torchbench_native.results.comparison import Comparison
from torchbench_native.workflows.compare.kernel_times import KernelTimes

US = 1000


class Stream:
    """An event is stamped when the stream reaches it, and a full queue stops the host."""

    def __init__(self):
        self.now = self.busy_until = self.aside_until = 0
        self.ends = []

    def launch(self, length, host=10 * US):
        self.now = max(self.now, *self.ends[-1024:-1023], 0) + host
        self.busy_until = max(self.busy_until, self.now) + length
        self.ends.append(self.busy_until)

    def _sleep(self, cycles):
        self.launch(cycles // 2)

    def synchronize(self):
        self.now = max(self.now, self.busy_until, self.aside_until)

    def Event(self, enable_timing):
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "at", max(self.busy_until, self.now))
        event.synchronize = lambda: setattr(self, "now", max(self.now, event.at))
        event.query = lambda: self.now >= event.at
        event.elapsed_time = lambda later: (later.at - event.at) / 1e6
        return event


@pytest.fixture
def stream(monkeypatch):
    made = Stream()
    monkeypatch.setattr(kernel_time, "time", SimpleNamespace(monotonic_ns=lambda: made.now))
    return made


def measured(stream, kernels, length, after=int, before=None):
    def run(count):
        for _ in range(count):
            for _ in range(kernels):
                stream.launch(length)
            after()

    return kernel_time.KernelTimer(stream, stream.synchronize, run, before).metrics(False)


def held(*args, **kwargs):
    return measured(*args, **{"before": int, **kwargs}).get("kernel_ns")


def test_a_comparison_sees_the_kernels_that_launches_hide(stream):
    """Each launch takes 10 us, so the two calls' latencies differ by under 1%."""

    def sampler(length):
        timer = kernel_time.KernelTimer(
            stream, stream.synchronize, lambda _: [stream.launch(length) for _ in range(20)], None
        )
        return SimpleNamespace(
            cycle=1, column=lambda *_: [200 * US], ask=lambda asked: timer.briefly(asked.seconds)
        )

    times, comparison = KernelTimes(), Comparison("a", "b", "forward", 1, (1, 1), "equivalent")
    for _ in range(3):
        times.measure([sampler(2 * US), sampler(3 * US)])
    times.add_to(comparison, 1, 0.05)
    assert (comparison.kernel_ratio, comparison.kernel_verdict) == (pytest.approx(1.5), "slower")
    assert verdict_details(comparison)[0].startswith("kernel time, without launches: 1.50x slower")


@pytest.mark.parametrize("length", [3 * US, 500 * US])
def test_the_time_is_the_kernels_whatever_their_launches_take(stream, length):
    flush = lambda: stream.launch(9000 * US)  # noqa: E731
    assert held(stream, 100, length, before=flush) == pytest.approx(100 * length)


def test_a_stall_of_the_host_is_not_taken_for_the_devices_time(stream):
    stalls = iter([0, 0, 1e8])

    def stall():
        stream.now += next(stalls, 0)

    assert held(stream, 10, 3 * US, after=stall) == pytest.approx(30 * US)


def test_no_time_is_given_where_the_stream_cannot_be_held(stream):
    assert held(stream, 10, 3 * US, after=stream.synchronize) is None
    assert held(stream, 2000, 3 * US) is None

    def aside():
        stream.aside_until = stream.now + 15_000 * US

    assert held(stream, 10, 3 * US, after=aside) is None


def test_a_long_call_is_not_made_twenty_times_more(stream):
    assert measured(stream, 1, 20e9) == {} and stream.now < 21e9


@pytest.mark.parametrize(("length", "period"), [(3 * US, 10 * US), (500 * US, 500 * US)])
def test_the_pipelined_rate_is_that_of_the_slower_side(stream, length, period):
    rate = measured(stream, 1, length)["pipelined_calls_per_second"]
    assert rate == pytest.approx(1e9 / period, rel=0.001)


def test_overlapping_kernels_count_once():
    assert kernel_time.busy_time([(10, 14), (0, 5), (1, 2), (3, 7)]) == 11
