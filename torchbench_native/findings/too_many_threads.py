"""The step is faster with fewer threads."""

from collections.abc import Iterator

from torchbench_native.findings.rule import at, lines_of
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted


def find(benchmark: Benchmark) -> Iterator[Finding]:
    metrics = benchmark.metrics
    if "fewer_threads" not in metrics:
        return
    fewer, share = metrics["fewer_threads"], metrics["fewer_threads_saving"]
    line = metrics.get("threads_set_at") or next(iter(lines_of(benchmark)), None)
    message = f"torch's {benchmark.settings['threads']} threads wait for each other. With "
    message += f"{counted(fewer, 'thread')}, the step took this much less."
    yield at(line, "too_many_threads", share, message, f"Call torch.set_num_threads({fewer}).")
