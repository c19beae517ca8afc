"""Latency at each request rate, and the highest rate that met the bound."""

from collections.abc import Sequence
from typing import Any

from torchbench_native.report.document import Statement
from torchbench_native.report.views.overviews.overview import NOTE, Overview
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results.details.capacity import Capacity, Trial
from torchbench_native.results.metrics import COUNT
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.text import counted, duration, figure, listed, span, time_writer

Servers = Sequence[tuple[Benchmark, Capacity]]
_CLEAR_LEAD = 1.1


def _tail_interval(trial: Trial) -> str | None:
    if trial.tail_interval is None:
        return None
    low, high = trial.tail_interval
    return f"{duration(low, 3)} or more" if high is None else span(low, high, time_writer(low, 3))


def _row(benchmark: Benchmark, found: Capacity, trial: Trial) -> dict[str, Any]:
    return {
        "set-up": benchmark.name,
        "rate/s": trial.rate,
        "requests": trial.requests,
        "busy": trial.busy,
        "mean batch": trial.mean_batch if found.max_batch > 1 else None,
        "mean": trial.mean_ns,
        "median": trial.median_ns,
        "tail": trial.tail_ns,
        "95% interval": _tail_interval(trial),
        "outcome": None if trial.outcome == "served" else trial.outcome,
        NOTE: None,
    }


def _latency(found: Capacity, trial: Trial) -> str:
    words = f"median {duration(trial.median_ns or 0, 3)}"
    if trial.tail_ns is None:
        return f"{words}; too few requests for p{found.percentile:g}"
    tail = f"p{found.percentile:g} {duration(trial.tail_ns, 3)}"
    return f"{words}; {tail}, 95% CI: {_tail_interval(trial)}"


def _overload(found: Capacity, rate: float) -> str:
    most = figure(found.saturation, 3)
    if rate <= found.saturation:
        stalled = (
            f"At {rate:g} requests/s the queue fell seconds behind, although the model can serve "
            f"{most} requests/s."
        )
        return f"{stalled} The model or the machine stalled."
    overloaded = (
        f"At {rate:g} requests/s the model is overloaded, and the queue grows without limit."
    )
    return f"{overloaded} Its maximum throughput is about {most} requests/s."


def _what_it_would_take(found: Capacity, trial: Trial) -> str:
    if trial.replayed_misses is not None:
        replay = (
            f"in a longer simulation with the same call times, {trial.replayed_misses:.1%} of "
            "requests miss the bound"
        )
        return f"At {trial.rate:g}/s no burst of requests happened to arrive; {replay}."
    more = trial.more_requests or 0
    seconds = round(2 * (trial.requests + more) / trial.rate) + 1
    needed = (
        f"At {trial.rate:g}/s, {counted(more, 'more request')} without a miss would confirm the "
        "bound."
    )
    return f"{needed} Try --rate {trial.rate:g} --max-time {seconds}."


def _held(name: str, found: Capacity, trial: Trial) -> Statement:
    details = []
    above = [each for each in found.trials if each.rate > trial.rate]
    if failed := [each.rate for each in above if each.outcome in ("misses", "overloaded")]:
        details.append(f"At {min(failed):g}/s it could not meet the bound.")
    if unproven := [each for each in above if each.outcome == "unproven" and each.tail_ns]:
        details.append(_what_it_would_take(found, min(unproven, key=lambda each: each.rate)))
    if found.searched and not details and trial.rate < 0.8 * found.saturation:
        details.append(
            "The time ran out before a higher rate could be confirmed. Raise --max-time."
        )
    missed = f"{trial.misses:,} of {trial.requests:,} missed"
    headline = f"{trial.rate:g} requests/s with {found.bound_in_words}"
    return Statement(name, headline, f"{missed}; {_latency(found, trial)}", details)


def _statement(benchmark: Benchmark, found: Capacity) -> Statement:
    name, overloads = benchmark.name, [e.rate for e in found.trials if e.outcome == "overloaded"]
    details = [_overload(found, min(overloads))] if overloads else []
    if found.headline is None:
        return Statement(name, "overloaded", "", details)
    trial = found.trials[found.headline]
    if trial.outcome == "holds":
        return _held(name, found, trial)
    if trial.outcome == "served":
        headline = f"mean latency {duration(trial.mean_ns or 0, 3)} at {trial.rate:g} requests/s"
        return Statement(name, headline, _latency(found, trial), details)
    if found.too_slow:
        call = duration(median_of(benchmark, "call") or 0, 3)
        why = f"too many calls exceed it even without queueing; the median call takes {call}"
        advice = "Loosen the bound, or find a faster form with `formats`."
        return Statement(name, f"no rate achieves {found.bound_in_words}", why, [advice])
    at = f"at {trial.rate:g}/s, {trial.misses:,} of {trial.requests:,} missed"
    if trial.outcome == "unproven":
        details.insert(0, _what_it_would_take(found, trial))
        return Statement(name, f"{found.bound_in_words} is not yet confirmed", at, details)
    return Statement(name, f"{found.bound_in_words} was not met", at, details)


def _best(servers: Servers) -> list[Statement]:
    """Returns the statement that names the best set-up.

    Another set-up is clearly behind only if it failed or saturated well below the best one's rate.
    """
    best, its = max(servers, key=lambda each: each[0].metrics.get("max_rate") or 0)
    if not (rate := best.metrics.get("max_rate")):
        return []

    def is_behind(other: Benchmark, found: Capacity) -> bool:
        held = other.metrics.get("max_rate") or 0  # a failure below that was a stall
        above = (each for each in found.trials if each.rate > held)
        failed = [each.rate for each in above if each.outcome in ("misses", "overloaded")]
        return found.too_slow or _CLEAR_LEAD * min([found.saturation, *failed]) <= rate

    tied = [each.name for each, found in servers if each is not best and not is_behind(each, found)]
    details = [f"It is not clearly ahead of {listed(tied)}."] if tied else []
    return [Statement("Best", best.name, f"{rate:g} requests/s with {its.bound_in_words}", details)]


def _opening(servers: Servers) -> str:
    best, its = max(servers, key=lambda each: each[0].metrics.get("max_rate") or 0)
    model, rate = best.settings.get("original"), best.metrics.get("max_rate")
    if rate:
        held = f"{rate:g} requests/s with {its.bound_in_words}"
        return (
            f"The best set-up is {best.name}, at {held}."
            if servers[1:]
            else f"{model} serves {held}."
        )
    if its.headline is None:
        return f"{model} is overloaded at every request rate that was tried."
    if its.bound_ns:
        return f"No request rate was confirmed to achieve {its.bound_in_words} for {model}."
    trial = its.trials[its.headline]
    mean = duration(trial.mean_ns or 0, 3)
    return f"{model} takes {mean} per response at {trial.rate:g} requests/s."


def of_capacity(result: Result) -> Overview | None:
    if not (servers := [(each, each.capacity) for each in result.benchmarks if each.capacity]):
        return None
    first, its = servers[0]
    rows = [
        _row(each, found, trial)
        for each, found in servers
        for trial in sorted(found.trials, key=lambda trial: trial.rate)
    ]
    statements = [_statement(*each) for each in servers]
    settings = first.settings
    title = f"{settings.get('original')} on {settings.get('data') or settings.get('inputs')}"
    if not servers[1:]:
        threads = counted(settings.get("threads", 1), "thread")
        title += f", {counted(its.replicas, 'replica')} of {threads}"
    if len({found.max_batch for _, found in servers}) == 1 and its.max_batch > 1:
        title += f", batches of up to {its.max_batch}"
    if wait := max(found.max_wait_ns for _, found in servers):
        title += f", waiting up to {duration(wait, 3)}"
    tail = f" The tail is p{its.percentile:g}." if any(row["tail"] for row in rows) else ""
    most = (
        f"{COUNT.write(found.saturation)} requests/s" + (f" ({each.name})" if servers[1:] else "")
        for each, found in servers
    )
    remarks = [
        f"Latency is measured from each request's scheduled arrival.{tail}",
        f"Throughput with no idle time, whatever the latency: {', '.join(most)}.",
    ]
    remarks += dict.fromkeys(f"Incomplete: {each.error}" for each, _ in servers if each.error)
    if servers[1:]:
        return Overview(
            title,
            _opening(servers),
            _best(servers) + statements,
            rows,
            remarks,
            grouped_by="set-up",
        )
    return Overview(title, _opening(servers), statements, rows, remarks, in_title=["set-up"])
