"""The step spends its time in Python, NumPy or I/O, outside torch's operators."""

from collections.abc import Iterator

from torchbench_native.findings import small_operators
from torchbench_native.findings.rule import at, by_function, outside_the_loader, step_ns, subject
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.metrics import CodeLine
from torchbench_native.results.model import Benchmark

# Operators are timed in another step than the lines are, so the two may differ by a factor of two.
_MOSTLY_OUTSIDE = 4


def find(benchmark: Benchmark) -> Iterator[Finding]:
    def share_of(line: CodeLine) -> float:
        host, operators = line.get("host_share", 0), line.get("operator_share", 0)
        is_explained = line.get("waits_for_device") or small_operators.is_one(
            line, step_ns(benchmark)
        )
        return host - operators if host > _MOSTLY_OUTSIDE * operators and not is_explained else 0

    for share, (line, *_) in by_function(outside_the_loader(benchmark), share_of):
        message = (
            f"The time of {subject(line)} goes to Python, NumPy or I/O, not to torch's operators."
        )
        advice = "Take this work out of the step: compute it once, do it only every N steps, or "
        yield at(line, "slow_host_code", share, message, advice + "write it with tensors.")
