"""The headline statements of a result, shared by every output format."""

from torchbench_native.report.document import Statement, and_more
from torchbench_native.report.views.benchmarks import compilation
from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.results.comparison import Comparison, verdict_and_bounds
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.workloads import clause_for, part_with_verdict
from torchbench_native.text import counted, ratio_bounds


def machine(result: Result) -> str:
    known = result.environment
    if not {"torch", "cpu", "cores"} <= known.keys():
        return ""
    threads = f"{counted(known['threads'], 'thread')}, " if "threads" in known else ""
    return f"torch {known['torch']}, {threads}{known['cpu']} ({counted(known['cores'], 'core')})"


def _shown(condition: object) -> str:
    return "none" if condition in (None, "") else str(condition)


def _differences(name: str, ours: object, theirs: object) -> list[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = (key for key in ours | theirs if ours.get(key) != theirs.get(key))
        return [
            line for k in keys for line in _differences(f"{name} {k}", ours.get(k), theirs.get(k))
        ]
    return [f"{name}: {_shown(ours)} in the baseline, {_shown(theirs)} in the candidate"]


def changed_conditions(comparison: Comparison) -> list[str]:
    changes = comparison.differing_conditions.items()
    return [line for name, sides in changes for line in _differences(name, *sides)]


def verdict_details(comparison: Comparison, of_the_models: bool = True) -> list[str]:
    """Returns the lines under a verdict. If not `of_the_models`, only those about this shape."""
    details = [comparison.advice] if comparison.advice else []
    if comparison.other_ratio is not None:
        is_total = comparison.statistic == "total"
        other = "a typical call takes" if is_total else "counting the slowest calls too, it takes"
        bounds = ratio_bounds(comparison.other_interval)
        details.insert(0, f"{other} {comparison.other_ratio:.3f}x as long ({bounds})")
    if kernels := comparison.of_kernels():
        details.append(
            "kernel time, without launches: {} ({})".format(*verdict_and_bounds(kernels))
        )
    if ratio := comparison.reference_ratio:
        details.append(
            f"corrected for the machine's speed: a fixed workload took {ratio:.2f}x as long"
        )
    if comparison.gate:
        why = f"; {comparison.objection}" if comparison.objection else ""
        details.append(f"--fail-if-slower: {comparison.gate}{why}")
    if (difference := comparison.output_difference) and "max_abs" in difference:
        gap = difference["max_abs"]
        what = "first losses" if comparison.phase == "step" else "outputs"
        largest = f"largest absolute difference between the {what}: {gap:.3g}"
        details.append(largest if gap else f"{what} are identical")
    if difference and "tokens" in difference and of_the_models:
        count, place = difference["tokens"], difference.get("first_different_token")
        if place is None:
            details.append(f"the outputs agree in all {count} tokens")
        else:
            details.append(f"the outputs diverge at token {place + 1} of {count}")
    if not of_the_models:
        return details
    if difference is None and comparison.paired and comparison.phase == "forward":
        details.append("the outputs were not compared, because they hold no numbers")
    return details + changed_conditions(comparison)


def _verdict(comparison: Comparison) -> Statement:
    words, bounds = verdict_and_bounds(comparison)
    method = "interleaved" if comparison.paired else "measured separately"
    if not part_with_verdict(comparison.phase):  # or else the subject names the part
        method = f"{comparison.phase}, {method}"
    certainty = f"95% CI: {bounds}; {method}" if comparison.interval else f"{bounds}; {method}"
    subject = f"{comparison.candidate} against {comparison.baseline}"
    subject += f", {comparison.scope}" if comparison.scope else ""
    return Statement(subject, words, certainty, verdict_details(comparison), comparison.verdict)


def _measurement(benchmark: Benchmark) -> Statement:
    statement = view_of(benchmark).statement()
    error = [f"Incomplete: {benchmark.error}"] if benchmark.error else []
    statement.details = error + statement.details + compilation.lines(benchmark)
    return statement


def _verdict_sentence(each: Comparison) -> str:
    scope = f" ({each.scope})" if each.scope else f" {clause_for(each.phase)}".rstrip()
    if each.verdict in ("faster", "slower"):
        return f"{each.candidate} is {verdict_and_bounds(each)[0]} than {each.baseline}{scope}."
    if each.verdict == "equivalent":
        margin = f"within {100 * each.margin:g}%"
        return f"{each.candidate} is as fast as {each.baseline}{scope}, {margin}."
    if (ends := each.interval) and not ends[0] <= 1 <= ends[1] and each.other_ratio is None:
        side = "slower" if each.ratio > 1 else "faster"
        return f"{each.candidate} is {side} than {each.baseline}{scope}, perhaps only slightly."
    return f"It is not clear whether {each.candidate} or {each.baseline} is faster{scope}."


def opening(result: Result) -> str:
    """The sentence that a page opens with, for a result without an overview or a history."""
    if not (benchmarks := result.benchmarks):
        return "This result holds no measurement."
    if any(each.origin for each in benchmarks):
        count = counted(len(benchmarks), "benchmark")
        return f"These results have {count}, and none of them was timed more than once."
    if result.comparisons:
        worst_first = sorted(result.comparisons, key=lambda each: each.verdict != "slower")
        shown = " ".join(map(_verdict_sentence, worst_first[:2]))
        return shown + and_more(len(worst_first[2:]), "verdict")
    first = benchmarks[0]
    own = f"The measurement of {first.name} did not finish."
    return (own if first.error else view_of(first).opening()) + and_more(
        len(benchmarks[1:]), "result"
    )


def statements(result: Result, most: int) -> tuple[list[Statement], int]:
    """The verdicts, then each benchmark that is in none; and how many were left out."""
    compared = {name for each in result.comparisons for name in (each.baseline, each.candidate)}
    alone = [each for each in result.benchmarks if each.error or each.name not in compared]
    found = [_verdict(each) for each in result.comparisons[:most]]
    unmentioned = {each.name: each for each in result.benchmarks}
    for statement, comparison in zip(found, result.comparisons, strict=False):
        for name in (comparison.baseline, comparison.candidate):
            if benchmark := unmentioned.pop(name, None):
                statement.details += compilation.lines(benchmark, name, rival=None)
    found += [_measurement(each) for each in alone[: most - len(found)]]
    return found, len(result.comparisons) + len(alone) - len(found)


def gate_failure(result: Result) -> list[Statement]:
    """The statement to open with, if a gate was not passed and no comparison's own gate says so."""
    if not result.gate_failure or {e.gate for e in result.comparisons} & {"failed", "undecided"}:
        return []
    return [Statement("the gate", "Not passed", "", [result.gate_failure], "slower")]
