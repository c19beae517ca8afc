"""The cases of a suite or a sweep."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from torchbench_native.report.document import Statement
from torchbench_native.report.views import answer
from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.report.views.overviews.overview import NOTE, Overview
from torchbench_native.report.views.statistics import median_of
from torchbench_native.report.views.sweeps import title_of
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.details.cases import Case
from torchbench_native.results.metrics import COUNT
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.text import counted, duration, figure, listed, span, time_writer

_OF_A_GENERATION = (
    ("first token", "later token", "p90 gap", "prompt tokens/s", "tokens/s"),
    ("cache a token", "bandwidth", "arithmetic", "bound by"),
)


def _case_row(each: Benchmark, case: Case) -> dict[str, Any]:
    summary = None if each.error or not each.headline else each.headline.summary
    error = None
    if summary and summary.interval:
        error = max(abs(end / summary.p50 - 1) for end in summary.interval)
    uncounted = "Some operators are uncounted." if each.counts and each.counts.uncounted else None
    place = case.sweep and case.sweep.place
    return {
        "model": case.model,
        "measure": case.measure,
        "input": case.input,
        "dtype": case.dtype,
        "device": case.device,
        "batch": case.batch_size,
        "seq len": case.seq_len,
        "threads": case.threads,
        # A column named "size" would be taken for a number of bytes.
        **{title_of(k).replace("size", "input size"): str(v) for k, v in case.others.items()},
        "median": summary and summary.p50,
        "+/-": error,
        "p90": summary.p90 if summary and case.sweep and summary.supports(90) else None,
        **dict.fromkeys(key for keys in _OF_A_GENERATION for key in keys),
        "items/s": each.items_per_second if summary and each.times_steady_calls else None,
        "memory": each.metrics["peak_bytes"] if "memory_parts" in each.metrics else None,
        "MACs": each.counts and (each.counts.macs or (None if uncounted else 0)),
        "ratio": None,
        "verdict": None if place == "behind" else place,
        "host": case.host,
        NOTE: each.error or uncounted,
    } | view_of(each).case_cells()


def _setting(case: Case) -> str:
    parts = [case.batch_size and f"batch size {case.batch_size}"]
    parts.append(case.threads and counted(case.threads, "thread"))
    parts += [case.dtype, case.device]
    parts += [
        f"{title_of(k)} {v}" for k, v in case.others.items() if k not in ("size", "new_tokens")
    ]
    return ", ".join(part for part in parts if part) or "the given settings"


def _conditions(cases: Sequence[tuple[Benchmark, Case]]) -> str:
    """The budget and the length under which a setting is the best, to follow a noun."""
    budget = next(case.sweep.budget_ns for _, case in cases if case.sweep)
    words = f" within {duration(budget, 3)}" if budget else ""
    return words + (f" at {work}" if (work := cases[0][1].work) else "")


def _best_setting(cases: Sequence[tuple[Benchmark, Case]]) -> Statement:
    subject = f"Highest throughput{_conditions(cases)}"
    placed = defaultdict(list)
    for each, case in cases:
        placed[case.sweep and case.sweep.place].append((each, case))
    details = []
    if tied := [_setting(case) for _, case in placed["tied"]]:
        details.append(f"Within the noise, it is tied with {'; '.join(tied)}.")
    if near := [_setting(case) for _, case in placed["near budget"]]:
        details.append(f"Too close to the budget to tell: {'; '.join(near)}.")
    if not placed["best"]:
        return Statement(subject, "none", "no setting is clearly within the budget", details)
    best, case = placed["best"][0]
    rate, call = COUNT.write(best.items_per_second or 0), duration(median_of(best) or 0, 3)
    figures = f"{rate} items/s, {call} per call"
    if tokens := best.metrics.get("output_tokens_per_second"):
        first = duration(median_of(best, "first_token") or 0, 3)
        figures = (
            f"{first} to the first token, {figure(tokens, 3)} output tokens/s, {call} per request"
        )
    return Statement(subject, _setting(case), figures, details)


def _totals(result: Result) -> Statement:
    failed = sum(bool(each.error) for each in result.benchmarks)
    outcome = f"{failed:,} failed or did not finish" if failed else "all measured"
    is_a_sweep = any(each.case and each.case.others for each in result.benchmarks)
    subject = "Sweep" if is_a_sweep else "Suite"
    return Statement(subject, counted(len(result.benchmarks), "case"), outcome)


def _tally(words: Iterable[str]) -> str:
    return ", ".join(f"{n:,} {word}" for word, n in sorted(Counter(words).items()))


def _against_baselines(comparisons: Sequence[Comparison]) -> Statement:
    details = []
    if outcomes := _tally(each.gate for each in comparisons if each.gate):
        details.append(f"--fail-if-slower: {outcomes}")
    if failed := [each.candidate for each in comparisons if each.gate == "failed"]:
        details.append(f"Failed: {listed(failed)}")
    slower = sum(each.verdict == "slower" for each in comparisons)
    rest = _tally(each.verdict for each in comparisons if each.verdict != "slower")
    tone = "slower" if slower else ""
    return Statement(
        "Compared with the baselines",
        f"{slower:,} slower",
        rest and f"the others: {rest}",
        details,
        tone,
    )


def _add_verdicts(comparisons: Sequence[Comparison], rows: dict[str, dict[str, Any]]) -> list[str]:
    """Fills in the verdict column, and returns remarks.

    The column holds one kind of verdict. Verdicts against an earlier result take priority.
    """
    earlier = [each for each in comparisons if each.baseline not in rows]
    remarks = []
    if earlier:
        label = earlier[0].baseline.removesuffix(f": {earlier[0].candidate}")
        remarks.append(f"Ratios are times relative to {label}.")
    elif comparisons:
        models = [*dict.fromkeys(rows[each.baseline]["model"] for each in comparisons)]
        remarks.append(f"Ratios are times relative to each case's baseline: {listed(models)}.")
    for each in comparisons:
        outside = each.baseline not in rows
        if in_column := (outside or not earlier) and not each.scope:
            verdict = f"{each.verdict}, fails" if each.gate == "failed" else each.verdict
            rows[each.candidate] |= {"ratio": each.ratio, "verdict": verdict}
        changes = answer.changed_conditions(each) if outside else []
        if changes or not in_column:
            verdict = f"{each.sentence(each.candidate)} against {each.baseline}"
            remarks.append("; ".join([verdict, *changes]) + ".")
    return remarks


def _split(overview: Overview) -> list[list[str]]:
    """Returns the columns of each table, if generation figures make one table too wide."""
    if not any(row["first token"] for row in overview.rows):
        return []
    columns = [key for key in overview.rows[0] if key not in (*overview.in_title, NOTE)]
    names = columns[: columns.index("median")]
    rest = [key for key in columns if not any(key in keys for keys in _OF_A_GENERATION)]
    return [rest, *([*names, *keys] for keys in _OF_A_GENERATION)]


def _sweep_opening(cases: Sequence[tuple[Benchmark, Case]]) -> str:
    best = next((case for _, case in cases if case.sweep and case.sweep.place == "best"), None)
    if best is None:
        return f"No setting is clearly{_conditions(cases) or ' the best'}."
    return f"{_setting(best).capitalize()} has the highest throughput{_conditions(cases)}."


def _suite_opening(result: Result) -> str:
    cases = result.benchmarks
    finished = [each for each in cases if not each.error]
    sentence = f"{len(finished):,} of {counted(len(cases), 'case')} gave a result"
    if result.comparisons:
        slower = sum(each.verdict == "slower" for each in result.comparisons)
        return (
            f"{sentence}, and {slower or 'none'} {'are' if slower > 1 else 'is'} measurably slower."
        )
    if len(times := sorted({median_of(each) or 0 for each in finished} - {0})) > 1:
        sentence += f", with medians from {duration(times[0], 3)} to {duration(times[-1], 3)}"
    return f"{sentence}."


def _generation_speeds(rows: Sequence[dict[str, Any]]) -> tuple[str, str] | None:
    """The ranges of the time to first token and of the token rate, if every case has them."""
    firsts, rates = ([row[key] or 0 for row in rows] for key in ("first token", "tokens/s"))
    if not all(firsts + rates):
        return None
    times = span(min(firsts), max(firsts), time_writer(min(firsts), 3))
    return times, f"{figure(min(rates), 3)} to {figure(max(rates), 3)} tokens/s"


def of_cases(result: Result) -> Overview | None:
    if not (cases := [(each, each.case) for each in result.benchmarks if each.case]):
        return None
    rows = {each.name: _case_row(each, case) for each, case in cases}
    remarks = _add_verdicts(result.comparisons, rows)
    summaries = (each.headline.summary for each, _ in cases if each.headline and not each.error)
    if any(each and each.interval_scope == "samples" for each in summaries):
        remarks.append("For cases measured in a single process, +/- holds only within this run.")
    remarks += dict.fromkeys(line for each, _ in cases for line in view_of(each).case_remarks())
    same = {}
    for key in ("model", "measure", "input", "dtype", "device", "host"):
        values = {row[key] for row in rows.values() if row[key] or key != "host"}
        if len(values) == 1 and None not in values:
            same[key] = f"on host {values.pop()}" if key == "host" else values.pop()
    swept = any(case.sweep for _, case in cases)
    lengths = dict.fromkeys(case.work for _, case in cases if case.sweep)
    by_length = [[each for each in cases if each[1].work == length] for length in lengths]
    statements = [*map(_best_setting, by_length)] or [_totals(result)]
    if result.comparisons and not swept:
        statements.append(_against_baselines(result.comparisons))
    title = ", ".join(same.values() if "model" in same else ["Several models", *same.values()])
    slowed = {each.candidate for each in result.comparisons if each.verdict == "slower"}
    slower = {index for index, name in enumerate(rows) if name in slowed}
    opening = _sweep_opening(by_length[0]) if swept else _suite_opening(result)
    if not result.comparisons and (speeds := _generation_speeds([*rows.values()])):
        subject = same.get("model", "These models")
        opening = f"{subject}: {speeds[0]} to the first token, and then {speeds[1]}."
        if not swept:
            lead = f"{speeds[0]} to the first token, then {speeds[1]}"
            statements = [Statement(subject, lead, f"over {counted(len(rows), 'case')}")]
    overview = Overview(title, opening, statements, list(rows.values()), remarks, same, slower)
    overview.split = _split(overview)
    return overview
