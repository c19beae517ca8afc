"""Several results as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from torchbench_native.errors import UsageError, require
from torchbench_native.results.model import Origin, Result
from torchbench_native.results.notices import Notice
from torchbench_native.text import distinct

if TYPE_CHECKING:
    from torchbench_native.results.contents import Environment

MOST_RESULTS = 1000


def shared_by(environments: Sequence[Environment]) -> Environment:
    first = environments[0].items()
    same = {key: value for key, value in first if all(e.get(key) == value for e in environments)}
    return cast("Environment", same)


def combine(labelled: Sequence[tuple[str, Result]]) -> Result:
    """Combines labelled results. Each benchmark keeps its own name and conditions in `origin`."""
    if not 1 <= len(labelled) <= MOST_RESULTS:
        raise UsageError(
            f"A report takes 1 to {MOST_RESULTS:,} results.",
            "Name a number of results in that range.",
        )
    if len(labelled) == 1:
        return labelled[0][1]
    whole = Result([], shared_by([result.environment for _, result in labelled]))
    for label, (_, result) in zip(distinct([name for name, _ in labelled]), labelled, strict=True):
        for each in result.benchmarks:
            own = each.case.environment if each.case else each.environment
            origin = Origin(label, each.name, result.environment | own)
            if each.origin:
                origin = replace(each.origin, result=f"{label}: {each.origin.result}")
            whole.benchmarks.append(replace(each, name=f"{label}: {each.name}", origin=origin))
        for pair in result.comparisons:
            baseline, candidate = f"{label}: {pair.baseline}", f"{label}: {pair.candidate}"
            whole.comparisons.append(replace(pair, baseline=baseline, candidate=candidate))
        whole.notices += [Notice(n.code, f"{label}: {n.message}", n.advice) for n in result.notices]
    return whole


def as_one(given: Result | Sequence[Result]) -> Result:
    """Combines an API argument that is a result or a list of results."""
    is_list = isinstance(given, Sequence) and not isinstance(given, str)
    results = cast("Sequence[Result]", given if is_list else [given])
    for each in results:
        require("result", each, Result, "a Result, or a list of them; read() opens a file")
    return combine([(f"result {index + 1}", each) for index, each in enumerate(results)])


def parts(whole: Result) -> list[tuple[str, Result]]:
    """The results that were combined, without their notices."""
    found: dict[str, Result] = {}
    origins = {each.name: each.origin or Origin("", each.name, {}) for each in whole.benchmarks}
    for each in whole.benchmarks:
        origin = origins[each.name]
        part = found.setdefault(origin.result, Result([], origin.environment))
        part.benchmarks.append(replace(each, name=origin.name, origin=None))
    for comparison in whole.comparisons:
        candidate = origins[comparison.candidate]
        baseline = comparison.baseline.removeprefix(f"{candidate.result}: ")
        renamed = replace(comparison, baseline=baseline, candidate=candidate.name)
        found[candidate.result].comparisons.append(renamed)
    return list(found.items())
