"""The ladder of `tune`: each kept step, the total, the lines, and what was dropped."""

from collections.abc import Iterator
from typing import Any

from torchbench_native.report.document import Block, Code, Paragraph, Section, Statement, details
from torchbench_native.report.views.overviews.overview import NOTE, Overview
from torchbench_native.results.details.tuning import NO_TIME, Tuning, TuningStep
from torchbench_native.results.model import Result
from torchbench_native.text import counted, duration, listed


def _bounds(interval: tuple[float, float] | None) -> str | None:
    return interval and f"{interval[0]:.2f} to {interval[1]:.2f}"


def _statement(found: Tuning, kept: list[TuningStep], unit: str) -> Statement:
    untried = sum(each.reason == NO_TIME for each in found.steps)
    short = [f"There was too little time to try {counted(untried, 'more step')}. Raise --max-time."]
    if not kept and untried:
        return Statement(found.model, "no gain so far", "", short, "inconclusive")
    if not kept:
        return Statement(found.model, "nothing helped", "", verdict="equivalent")
    figure = f"{found.speed_up:.2f}x faster"
    if found.interval is None:
        why = "The search was cut short. Picking the best inflates a gain, so expect less."
        return Statement(found.model, f"about {figure}", "not confirmed", [why], "inconclusive")
    lines = [found.checked, *short] if untried else [found.checked]
    if found.pays_off_after and found.pays_off_after > 1:
        cost, calls = duration(found.one_off_ns, 3), counted(found.pays_off_after, unit)
        lines.append(f"The one-off cost of {cost} is won back after {calls}.")
    certainty = f"95% CI: {_bounds(found.interval)}; measured again in new processes"
    return Statement(found.model, figure, certainty, lines, "faster")


def _how_to(found: Tuning, kept: list[TuningStep]) -> Iterator[Block]:
    places: dict[tuple[str, int, str], list[str]] = {}
    for edit in (edit for step in kept for edit in step.edits):
        places.setdefault((edit.file, edit.line, edit.source), []).append(edit.change)
    for (file, line, source), changes in places.items():
        if changes[0].startswith("#"):
            lead, shown = f"At {file}:{line}, change this call:", [source, *changes]
        else:
            lead = f"After {file}:{line} ({source}), once the model is ready to run, add:"
            shown = changes
        yield Section([Paragraph(lead), Code("\n".join(shown))])
    if kept and not places:
        yield Section([Paragraph("Add these lines after building the model:"), Code(found.code)])
    if found.file:
        which = "the tuned model" if kept else "the model as it is"
        yield Paragraph(f"build() in {found.file} returns {which}.", detail=True)
    if dropped := [f"{each.name}: {each.reason}" for each in found.steps if not each.kept]:
        yield Section([Paragraph("Not kept:"), *details(dropped)])


def of_tuning(result: Result) -> Overview | None:
    if (found := result.tuning) is None:
        return None
    kept, first = [each for each in found.steps if each.kept], result.benchmarks[0]
    rows: list[dict[str, Any]] = [
        {
            "step": "as it is",
            "median": found.baseline_ns,
            "speed": None,
            "interval": None,
            NOTE: None,
        }
    ]
    for each in kept:
        row = {"step": f"+ {each.name}", "median": each.time_ns, "speed": each.speed_up}
        note = "It lowers the precision." if each.lossy else None
        rows.append(row | {"interval": _bounds(each.interval), NOTE: note})
    statement = _statement(found, kept, "step" if first.descriptor.headline == "step" else "call")
    opening = f"Tuning makes {found.model} {statement.figure}."
    opening = opening if kept else f"No tuning step made {found.model} faster."
    remarks = [f"Tuning took {found.seconds:.0f} s."]
    if made := first.metrics.get("files_made"):
        remarks.append(f"The script made {listed(made, 20)}.")
    title = f"{found.model}, tuned step by step"
    return Overview(title, opening, [statement], rows, remarks, how_to=[*_how_to(found, kept)])
