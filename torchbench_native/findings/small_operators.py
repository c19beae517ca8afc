"""A Python loop runs many tiny operators, whose overhead costs more than their work."""

from collections.abc import Iterator

from torchbench_native.findings.rule import at, by_function, outside_the_loader, step_ns, subject
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.metrics import CodeLine
from torchbench_native.results.model import Benchmark
from torchbench_native.text import duration

_FEWEST_REPEATS = 30  # more than the layers of most models
_TINY_NS = 50e3


def is_one(line: CodeLine, step: float) -> bool:
    is_repeated = line.get("repeats", 0) >= _FEWEST_REPEATS
    return is_repeated and line["share"] * step < _TINY_NS * line["operators"]


def find(benchmark: Benchmark) -> Iterator[Finding]:
    step = step_ns(benchmark)

    def share_of(line: CodeLine) -> float:
        return line["share"] + line["backward_share"] if is_one(line, step) else 0

    for share, lines in by_function(outside_the_loader(benchmark), share_of):
        count = sum(each["operators"] for each in lines)
        each_takes = duration(step * sum(each["share"] for each in lines) / count, 2)
        message = f"A Python loop runs {count:,} operators per step in {subject(lines[0])}, of "
        message += f"about {each_takes} each, which is mostly overhead."
        advice = "Replace the loop with one operation on the whole tensor."
        yield at(lines[0], "small_operators", share, message, advice)
