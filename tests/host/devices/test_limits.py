"""The machine's limits, and what is concluded from a share of them."""

import pytest
import torch

from torchbench_native.host.devices import limits
from torchbench_native.report.views.benchmarks import generation
from torchbench_native.results.model import Benchmark, Run, Series


@pytest.mark.parametrize("fastest", ["plain", "transposed", "one row"])
def test_the_limit_is_that_of_the_fastest_kind_of_product(monkeypatch, fastest):
    def nanoseconds(product, _device):
        left, right = product.args
        kind = "one row" if len(left) == 1 else "plain" if right.is_contiguous() else "transposed"
        return 2 * left.numel() * right.size(1) / (10 if kind == fastest else 2)

    monkeypatch.setattr(limits, "_best_ns", nanoseconds)
    assert limits._arithmetic_rate(torch.device("cpu"), torch.bfloat16) == pytest.approx(10e9)


def test_a_layer_that_beats_a_limit_is_not_said_to_be_bound_by_it():
    assert limits.Limits(100e9, 10e9, "float32").nearness(1000, 400, 20) == {}


@pytest.mark.parametrize(
    ("bandwidth", "compute", "bound"),
    [(0.5, 3.37, None), (1.4, 0.1, None), (0.5, 0.9, "arithmetic")],
)
def test_an_impossible_share_is_neither_shown_nor_advised_from(bandwidth, compute, bound):
    benchmark = Benchmark("it", {}, [Series("output_token", "ns", [Run(0, [], [1.0])])])
    benchmark.metrics = {
        "token_bytes": 1,
        "token_share_of_bandwidth": bandwidth,
        "token_share_of_compute": compute,
        "limits": {"flops_per_second": 1e9, "bytes_per_second": 1e9, "dtype": "bfloat16"},
    }
    (said,) = generation.bottleneck(benchmark)
    assert generation.bound_by(benchmark) == bound
    assert ("%" in said, "is unknown" in said) == (bool(bound), not bound)
    assert generation.GenerationView(benchmark).case_cells()["arithmetic"] == (bound and compute)
