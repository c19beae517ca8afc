"""Findings: rules that read a benchmark's evidence, and say what to change. One file each."""

from torchbench_native.findings import (
    attention,
    compiling,
    data_wait,
    device_sync,
    in_traces,
    page_faults,
    slow_host_code,
    small_operators,
    too_many_threads,
)
from torchbench_native.findings.rule import Rule
from torchbench_native.results.details.findings import LEAST_SHARE
from torchbench_native.results.model import Benchmark

RULES: list[Rule] = [
    data_wait.find,
    slow_host_code.find,
    small_operators.find,
    attention.find,
    compiling.find,
    device_sync.find,
    page_faults.find,
    too_many_threads.find,
    in_traces.find,
]


def add_to(benchmark: Benchmark) -> None:
    found = (each for rule in RULES for each in rule(benchmark) if each.share >= LEAST_SHARE)
    benchmark.findings = sorted(found, key=lambda each: -each.share)
