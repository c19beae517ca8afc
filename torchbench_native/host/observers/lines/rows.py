"""Joins the samples and the logged operators into a row for each line."""

import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from torchbench_native.host.observers.lines.operators import Operator, OperatorLog
from torchbench_native.host.observers.lines.sampler import Sample, Tally
from torchbench_native.models.frames import Code, Place, shown_file
from torchbench_native.redaction import redacted
from torchbench_native.results.metrics import CodeLine, Metrics
from torchbench_native.text import storable

_MOST_ROWS, _LEAST_SHARE, _LONGEST_SOURCE = 60, 0.001, 200
_SETS_THREADS = re.compile(r"^[^#]*\bset_num_threads\(")


def _row(place: Place, part: str, share: float) -> CodeLine:
    source = redacted(linecache.getline(place.file, place.line).strip())[:_LONGEST_SOURCE]
    file, function = shown_file(place.file), storable(place.function)
    row: CodeLine = {"file": file, "line": place.line, "function": function}
    return row | {"source": storable(source), "part": part, "share": share}


def _is_host_code(sample: Sample) -> bool:
    """Whether a sample is outside the Python with which torch runs a model or an optimiser."""
    if sample.stack.compiled in (Code.COMPILER, Code.COMPILED_GRAPH):
        return False
    return sample.stack.innermost not in (Code.TORCH, Code.OURS) or sample.part == "other"


def _sampled_rows(tally: Tally) -> dict[Place, CodeLine]:
    whole, faults = tally.nanoseconds.total(), tally.page_faults.total() or 1
    by_place: defaultdict[Place, Counter[Sample]] = defaultdict(Counter)
    for sample, ns in tally.nanoseconds.items():
        if sample.stack.place:
            by_place[sample.stack.place][sample] = ns
    rows = {}
    for place, samples in by_place.items():
        parts: Counter[str] = Counter()
        for sample, ns in samples.items():
            parts[sample.part] += ns
        row = rows[place] = _row(place, parts.most_common(1)[0][0], samples.total() / whole)
        row["host_share"] = sum(ns for each, ns in samples.items() if _is_host_code(each)) / whole
        row["share_of_page_faults"] = sum(tally.page_faults[each] for each in samples) / faults
    return rows


def _add_operators(rows: dict[Place, CodeLine], log: OperatorLog, tally: Tally, steps: int) -> None:
    whole = tally.nanoseconds.total()
    backward = sum(ns for each, ns in tally.nanoseconds.items() if each.part == "backward") / whole
    # The logged step was slowed by the logging, so only its proportions are used.
    per_backward_ns = backward / (sum(each.backward_ns for each in log.operators) or 1)
    by_place: defaultdict[Place, list[Operator]] = defaultdict(list)
    for each in log.operators:
        if each.place:
            by_place[each.place].append(each)
    attention, repeats = set(map(id, log.attention())), log.repeats()
    for place, operators in by_place.items():
        row = rows.setdefault(place, _row(place, "forward", 0))
        own_ns = sum(each.nanoseconds for each in operators) or 1
        row["operators"], row["repeats"] = len(operators), repeats[place]
        row["operator_share"] = own_ns * steps / whole
        row["backward_share"] = per_backward_ns * sum(each.backward_ns for each in operators)
        row["waits_for_device"] = any(each.waits_for_device for each in operators)
        row["attention_share"] = sum(
            row["share"] * each.nanoseconds / own_ns + per_backward_ns * each.backward_ns
            for each in operators
            if id(each) in attention
        )


def share_waiting(tally: Tally) -> float:
    waiting = sum(ns for each, ns in tally.nanoseconds.items() if each.part == "data")
    return waiting / (tally.nanoseconds.total() or 1)


def _in_workers(tally: Tally, waiting: float) -> Iterator[CodeLine]:
    """Yields the workers' lines. Together they get the share of the step that waits for them."""
    for row in _sampled_rows(tally).values():
        yield {**row, "share": waiting * row["share"], "host_share": 0, "in_worker": True}


def _heaviest(rows: list[CodeLine]) -> list[CodeLine]:
    def weight(row: CodeLine) -> float:
        return row["share"] + row.get("backward_share", 0)

    kept = sorted((e for e in rows if weight(e) >= _LEAST_SHARE), key=weight, reverse=True)
    return sorted(kept[:_MOST_ROWS], key=lambda row: -row["share"])


def _where_threads_are_set(places: list[Place]) -> Iterator[CodeLine]:
    for file in dict.fromkeys(each.file for each in places):
        for number, text in enumerate(linecache.getlines(file), start=1):
            if _SETS_THREADS.match(text):
                yield _row(Place(file, number, ""), "other", 0)


def metrics(tally: Tally, of_workers: Tally, log: OperatorLog | None, steps: int) -> Metrics:
    if not (whole := tally.nanoseconds.total()):
        return {"lines": []}

    def share(compiled: Code) -> float:
        return (
            sum(ns for e, ns in tally.nanoseconds.items() if e.stack.compiled is compiled) / whole
        )

    rows = _sampled_rows(tally)
    if log is not None:
        _add_operators(rows, log, tally, steps)
    every = [*rows.values()]
    if of_workers.nanoseconds:
        every += _in_workers(of_workers, share_waiting(tally))
    found: Metrics = {"lines": _heaviest(every), "lines_sampled_ns": whole}
    if compiling := share(Code.COMPILER):
        found["compiling_share"] = compiling
    if outside := share(Code.COMPILED_CALL):
        found["outside_graphs_share"] = outside
    if setting := next(_where_threads_are_set([*rows]), None):
        found["threads_set_at"] = setting
    return found
