"""What the rules share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from torchbench_native.results.details.findings import Finding
from torchbench_native.results.metrics import CodeLine
from torchbench_native.results.model import Benchmark

Rule = Callable[[Benchmark], Iterable[Finding]]


def lines_of(benchmark: Benchmark) -> list[CodeLine]:
    return benchmark.metrics.get("lines", [])


def outside_the_loader(benchmark: Benchmark) -> list[CodeLine]:
    return [each for each in lines_of(benchmark) if each["part"] != "data"]


def step_ns(benchmark: Benchmark) -> float:
    summary = benchmark.headline and benchmark.headline.summary
    return summary.mean if summary else 0


def by_function(
    lines: Iterable[CodeLine], share_of: Callable[[CodeLine], float]
) -> Iterator[tuple[float, list[CodeLine]]]:
    """Yields each function's share, and its lines that have any, heaviest first."""
    groups = defaultdict(list)
    for each in sorted(filter(share_of, lines), key=share_of, reverse=True):
        groups[each["file"], each["function"]].append(each)
    return ((sum(map(share_of, own)), own) for own in groups.values())


def subject(line: CodeLine) -> str:
    """Names the code that a line belongs to."""
    return line["file"] if line["function"][:1] in ("<", "") else f"{line['function']}()"


def at(line: CodeLine | None, code: str, share: float, message: str, advice: str) -> Finding:
    if line is None:
        return Finding(code, min(share, 1), None, None, message, advice)
    return Finding(code, min(share, 1), line["file"], line["line"], message, advice, line["source"])
