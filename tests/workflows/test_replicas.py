import os

import pytest

from torchbench_native import ModelError, UsageError, benchmark
from torchbench_native.processes.sampler import Block, Samples
from torchbench_native.protocol import Opened
from torchbench_native.workflows.replica_process import ReplicaSamples
from torchbench_native.workflows.replicas import replication

CORES = len(os.sched_getaffinity(0))
two_cores = pytest.mark.skipif(CORES < 2, reason="needs two cores")


def log(rank, together_ms, alone_ms):
    def blocks(ms, index):
        return [Block({"elapsed": [ms * 1e6 * (1 + index % 2)] * 3}, False, 1, None)]

    rounds = range(12)  # the machine has half the speed in every other one
    alone = {index: blocks(alone_ms, index) for index in rounds if index % 3 == rank}
    together = [blocks(together_ms, index) for index in rounds]
    return ReplicaSamples(Samples(Opened(0, {}, {"device": "cpu"}, 30)), together, alone)


def test_throughput_scaling_and_stragglers():
    found = replication([log(0, 10, 8), log(1, 10, 8), log(2, 20, 8)], [[0], [1], [2]])
    assert found.calls_per_second == pytest.approx(0.75 * (100 + 100 + 50))
    assert found.scaling == pytest.approx(250 / 125)
    assert [each.straggles_by for each in found.replicas] == [None, None, pytest.approx(2)]


@two_cores
def test_real_replicas_have_their_own_cores(tmp_path, cli):
    arguments = ("--arg", f"log={tmp_path / 'log'}", "--iter", 16, "--warmup", 1)
    (row,) = cli("run", "zoo:gated", *arguments, "--replicas", 2, "--format", "json").json[
        "benchmarks"
    ]
    used = sorted(list(map(int, line.split()[1:])) for line in (tmp_path / "log").open())
    assert used == [each["cores"] for each in row["replication"]["replicas"]]
    assert set(used[0]).isdisjoint(used[1])
    assert [len(run["samples"]) for run in row["series"][0]["runs"]] == [16, 16]


@two_cores
def test_a_replica_that_dies():
    with pytest.raises(ModelError, match=r"Replica \d .* was killed"):
        benchmark("zoo:failing_after", replicas=2, arguments={"calls": 20, "how": "SIGKILL"})


def test_more_replicas_than_cores():
    with pytest.raises(UsageError, match=f"Start at most {CORES}"):
        benchmark("zoo:net", replicas=CORES + 1)
