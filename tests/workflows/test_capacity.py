import os
import time

import numpy
import pytest
import torch
import zoo

from torchbench_native import ModelError, UsageError, capacity, read

MS = 1e6
NAP = ("zoo:napping", "--arg", "milliseconds=5", "--warmup", 2)
two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def test_a_response_is_its_wait_and_its_call(cli, tmp_path):
    outputs = [f"-o{tmp_path}/r.{suffix}" for suffix in ("json", "html", "md", "xlsx", "csv")]
    outcome = cli("capacity", *NAP, "--rate", 60, "--iter", 120, *outputs)
    assert "at 60 requests/s" in outcome.out, outcome.err
    (found,) = read(tmp_path / "r.json").benchmarks
    responses, waits, calls = (series.samples for series in found.series)
    assert (found.kind, found.series[0].phase, len(responses)) == ("capacity", "response", 120)
    assert responses == [a + b for a, b in zip(waits, calls, strict=True)]
    # At least 30% busy, about a third of random arrivals find a call under way.
    assert min(calls) >= 5 * MS and sum(each > 0.5 * MS for each in waits) > 12
    assert "Latency against request rate" in (tmp_path / "r.html").read_text()


def test_overload_ends_with_a_sentence(cli, tmp_path):
    outcome = cli("capacity", *NAP, "--rate", 2000, "--iter", 500_000, "-o", tmp_path / "r.json")
    assert outcome.status == 0 and "At 2000 requests/s the model is overloaded" in outcome.out
    # It stops once a request has waited half a second, by which time about 110 were served.
    assert read(tmp_path / "r.json").benchmarks[0].capacity.trials[0].requests < 200


def test_a_bound_is_shown_or_the_requests_that_it_takes_are(cli):
    words = ("capacity", *NAP[:2], "milliseconds=0", "--within", "p99=10s", "--rate", 500)
    for count, rate, more in ((400, None, 59), (459, 500, None)):
        (found,) = cli(*words, "--warmup", 1, "--iter", count, "--format", "json").json[
            "benchmarks"
        ]
        assert found["metrics"]["max_rate"] == rate
        assert found["capacity"]["trials"][0].get("more_requests") == more


def test_no_rate_holds_a_bound_below_a_call(cli):
    assert "no rate achieves p99 within 2.00 ms" in cli("capacity", *NAP, "--within", "2ms").out


@two_cores
def test_replicas_share_one_queue(cli, tmp_path):
    """Each sleeps, so one serves 10 a second at most, however fast the machine."""
    words = ("capacity", *NAP[:2], "milliseconds=100", "--warmup", 1, "--replicas", "1,2")
    outcome = cli(
        *words, "--rate", 14, "--within", "p50=2s", "--iter", 28, "-o", tmp_path / "r.json"
    )
    assert "Best: 2 replicas of" in outcome.out and "not clearly ahead" not in outcome.out
    one, two = (each.capacity for each in read(tmp_path / "r.json").benchmarks)
    assert (one.trials[0].outcome, two.trials[0].requests) == ("overloaded", 28)
    assert one.saturation < 10 < two.saturation < 20


def test_the_longest_examples_are_among_the_requests(tmp_path):
    def model(x):
        time.sleep(float(x.max()))

    seconds = numpy.zeros((100, 1), "float32")
    seconds[37] = 0.3
    numpy.savez(tmp_path / "d.npz", x=seconds)
    result = capacity(model, data=tmp_path / "d.npz", rate=60, iterations=100, warmup=1)
    assert sum(each >= 300 * MS for each in result.benchmarks[0].phase("call").samples) == 1


def test_a_batch_is_one_call_on_that_many_rows():
    def model(rows):
        time.sleep(0.001 * len(rows))

    how = {"max_batch": 4, "max_wait": "1s", "warmup": 1, "iterations": 40}
    (found,) = capacity(model, torch.ones(2, 3), rate=100, **how).benchmarks
    assert found.capacity.trials[0].mean_batch == 4
    assert min(found.phase("call").samples) >= 8 * MS


def test_every_request_sees_the_same_inputs_and_state():
    result = capacity(zoo.Counter(), torch.ones(3), rate=500, iterations=20)
    assert result.summary.n == 20


def test_a_crash_is_named():
    with pytest.raises(ModelError, match="SIGSEGV"):
        arguments = {"calls": 30, "how": "SIGSEGV"}
        capacity("zoo:failing_after", rate=100, warmup=1, arguments=arguments)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"within": "p99=50"}, "not a latency bound with a unit, such as p99=50ms"),
        ({"within": "p100=5ms"}, "percentile from 50"),
        ({"rate": 0}, "above 0"),
        ({"rate": 1e-4}, "no request would arrive"),
        ({"rate": 5, "max_wait": "5ms"}, "Add max_batch="),
        ({"within": "5ms", "max_batch": 2, "max_wait": "5ms"}, "use up the bound"),
        ({"rate": 5, "replicas": 999}, "cannot each have their own"),
    ],
)
def test_mistakes(settings, cause):
    with pytest.raises(UsageError, match=cause):
        capacity("zoo:net", "2x8", **settings)


@pytest.mark.parametrize(
    ("failure", "status"),
    [("os.abort()", 3), ("raise ValueError", 3), ("os.kill({}, 2); time.sleep(9)", 130)],
)
def test_finished_requests_outlive_a_failure(cli, tmp_path, failure, status):
    """Only the trial leaves the model idle. It fails in the call that follows its 20th pause."""
    (tmp_path / "net.py").write_text(
        "import os, time\n"
        "last, pauses = time.monotonic(), 0\n"
        "def model(x):\n"
        "    global last, pauses\n"
        "    pauses += time.monotonic() - last > 0.015\n"
        f"    if pauses == 20: {failure.format(os.getpid())}\n"
        "    last = time.monotonic()\n"
        "    return x\n"
    )
    flags = "--input=1", "--warmup=1", "--rate=50", "--within=p50=10s", "--iter=5000"
    outcome = cli("capacity", f"{tmp_path}/net.py:model", *flags, "-o", tmp_path / "r.json")
    (found,) = read(tmp_path / "r.json").benchmarks
    assert outcome.status == status and found.error and "Incomplete" in outcome.out
    assert 5 <= len(found.headline.samples) < 500 and min(found.headline.samples) > 0
    assert found.metrics["max_rate"] is None
