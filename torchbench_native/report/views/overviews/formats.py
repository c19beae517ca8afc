"""The ranking of a model's forms, and the one to ship."""

import math
from collections.abc import Sequence
from typing import Any

from torchbench_native.report.document import Block, Code, Paragraph, Statement
from torchbench_native.report.views.benchmarks import compilation
from torchbench_native.report.views.overviews.overview import NOTE, Overview
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results.details.cases import Conversion
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.text import counted, duration, listed, rounded

Forms = Sequence[tuple[Benchmark, Conversion]]
_TABLES = (
    ("form", "call", "speed", "95% interval", "agreement", "size"),
    ("form", "cold", "load", "memory", "build", "takes"),
    ("form", "examples", "agreement", "its 95% interval", "worst"),
)
_SHOWS_AS_ONE = 0.99995


def _speeds(facts: Conversion) -> str | None:
    if facts.time_ratio_interval is None:
        return None
    return "{1:.2f} to {0:.2f}".format(*(1 / end for end in facts.time_ratio_interval))


def _agreements(facts: Conversion) -> str | None:
    return facts.agreement_interval and "{:.4f} to {:.4f}".format(*facts.agreement_interval)


def _differs(facts: Conversion) -> bool:
    return facts.lossy or (
        facts.agreement is not None and not _SHOWS_AS_ONE <= facts.agreement <= 1
    )


def _takes(benchmark: Benchmark, facts: Conversion) -> str | None:
    """Describes the input shapes on which the form was correct."""
    tried = {"batch size": facts.other_batches, "length": facts.other_lengths}
    if set(tried.values()) == {None}:
        return "recompiles" if benchmark.settings.get("compile") and facts.examples else None
    if all(tried.values()):
        return "any shape"
    return next((f"any {name}" for name, right in tried.items() if right), "one shape")


def _note(benchmark: Benchmark, facts: Conversion) -> str | None:
    if facts.held_back == "agreement":
        return f"Not recommended: its agreement is under {facts.min_agreement:g}."
    if facts.held_back == "lengths":
        return "Not recommended: it accepts only one input size, and the examples vary in size."
    if facts.held_back == "no data":
        return (
            "Not recommended: it loses precision, and was checked only on random inputs. Add "
            "--data."
        )
    if facts.held_back == "too few examples":
        more = f"Add examples to --data, and pass --examples {max(1000, 2 * facts.examples)}."
        shown = f"{counted(facts.examples, 'example')} cannot confirm an agreement"
        return f"Not recommended: {shown} of {facts.min_agreement:g}. {more}"
    return benchmark.error


def _row(benchmark: Benchmark, facts: Conversion, originals_ns: float | None) -> dict[str, Any]:
    """Returns a form's row.

    Its latency is the original's times its ratio, because its own median may be from other rounds.
    """
    is_ranked, ratio = not benchmark.error, facts.time_ratio
    is_detailed = is_ranked and _differs(facts)
    file = benchmark.model.get("size_bytes")
    return {
        "form": benchmark.name,
        "call": originals_ns and ratio and originals_ns * ratio,
        "speed": ratio and 1 / ratio,
        "cold": facts.cold_ns,
        "load": median_of(benchmark, "load") if is_ranked else None,
        "memory": benchmark.metrics.get("peak_bytes"),
        "file": file,
        "build": facts.build_ns,
        "95% interval": _speeds(facts),
        "agreement": facts.agreement,
        "size": facts.size_bytes or file,
        "takes": _takes(benchmark, facts),
        "examples": facts.examples if is_detailed else None,
        "its 95% interval": _agreements(facts) if is_detailed else None,
        "worst": facts.worst_agreement if is_detailed else None,
        NOTE: benchmark.error or _note(benchmark, facts),
    }


def _doubts(facts: Conversion) -> list[str]:
    """Returns caveats about a recommended form. Only results of earlier releases have any."""
    if not facts.lossy:
        return []
    if not facts.on_data:
        return ["It loses precision, and was checked on random inputs alone. Add --data."]
    least = facts.min_agreement or 0
    if facts.agreement_interval is None or facts.agreement_interval[0] < least:
        more = f"Try --examples {max(400, 2 * facts.examples)}, if --data has that many."
        return [f"Its agreement is not confirmed to be above {least:g}. {more}"]
    return []


def _cold_start(forms: Forms, best: Benchmark, facts: Conversion) -> list[str]:
    quickest, its = next(each for each in forms if "cold start" in each[1].best_for)
    if quickest is best or "cold start" in facts.tied_for:
        return []
    line = f"{quickest.name} gives its first output sooner, in {duration(its.cold_ns or 0, 3)}"
    if facts.overtakes_after:
        line += f", and is ahead for about {counted(rounded(facts.overtakes_after), 'call')}"
    return [f"{line}."]


def _recommendation(forms: Forms, best: Benchmark, facts: Conversion) -> Statement:
    original = forms[0][0]
    figures = [f"{duration((median_of(original) or 0) * (facts.time_ratio or 1), 3)} per call"]
    if best is not original:
        speed = f"{1 / (facts.time_ratio or 1):.2f}x the speed of {original.name}"
        figures.append(f"{speed}, 95% CI: {_speeds(facts)}" if _speeds(facts) else speed)
    if facts.agreement is not None and _differs(facts):
        agreement = f"agreement {facts.agreement:.4f} on {counted(facts.examples, 'example')}"
        figures.append(
            f"{agreement}, 95% CI: {_agreements(facts)}" if _agreements(facts) else agreement
        )
    details = _doubts(facts)
    ahead = [
        each.name
        for each, its in forms
        if not its.held_back and (its.time_ratio or math.inf) < (facts.time_ratio or 0)
    ]
    if ahead:
        details.append(f"It is about as fast as {listed(ahead)}, but smaller or more accurate.")
    tied = [e.name for e, its in forms if "steady state" in its.tied_for and e.name not in ahead]
    if tied:
        details.append(f"Within the noise, it is tied with {listed(tied)}.")
    if len(others := [each.name for each, its in _by_speed(forms) if its.unbeaten]) > 1:
        details.append(f"The Pareto front of speed, agreement and size: {listed(others, 10)}.")
    details += _cold_start(forms, best, facts)
    return Statement("Recommended", best.name, "; ".join(figures), details)


def _how_to_run(best: Benchmark, facts: Conversion) -> list[Block]:
    if facts.code:
        return [Paragraph(f"These lines run {best.name} as it was timed:"), Code(facts.code)]
    if facts.file and facts.examples:  # an older release's result has no lines in any case
        return [Paragraph("To get its file, and the lines that load it, add --keep DIR.")]
    return []


def _by_speed(forms: Forms) -> Forms:
    return sorted(forms, key=lambda form: form[1].time_ratio or math.inf)


def _remarks(forms: Forms) -> list[str]:
    sound = [(each, facts) for each, facts in _by_speed(forms) if not each.error]
    first, remarks = forms[0][1], []
    if first.agreement_metric:
        seen = (
            " that were not used for calibration"
            if any(f.calibration_examples for _, f in sound)
            else ""
        )
        counts = sorted({facts.examples for _, facts in sound})
        count = f"{counts[0]:,} to {counts[-1]:,}" if counts[1:] else f"{counts[0]:,}"
        examples = f"examples of --data{seen}" if first.on_data else "random inputs"
        remarks.append(f"Agreement is {first.agreement_metric}, on {count} {examples}.")
    worst: dict[str, list[str]] = {}
    for each, facts in sound:
        if facts.on_data and _differs(facts) and (facts.worst_agreement or 0) < _SHOWS_AS_ONE:
            worst.setdefault(str(facts.worst_example), []).append(each.name)
    remarks += [f"The worst example for {listed(names)}: {name}" for name, names in worst.items()]
    gap = max(facts.max_rel or 0 for _, facts in sound if not facts.lossy)
    agree = f"differs from the original by at most a relative error of {gap:.1g}"
    agree = agree if gap else "gives the same outputs as the original"
    which = "full-precision" if any(facts.lossy for _, facts in sound) else "timed"
    remarks += [
        f"On {counted(first.inputs_checked, 'input')}, every {which} form {agree}.",
        "Each latency is the original's median divided by the form's speed-up.",
        "Cold starts and memory exclude importing torch.",
    ]
    if broken := next((each for each, _ in sound if each.metrics.get("graph_breaks")), None):
        remarks += compilation.lines(broken, broken.name, rival=None)
    if reused := [each.name for each, facts in forms if facts.reused]:
        remarks.append(f"Built by an earlier run: {listed(reused, 10)}.")
    return remarks


def of_formats(result: Result) -> Overview | None:
    if not (forms := [(each, each.conversion) for each in result.benchmarks if each.conversion]):
        return None
    original = forms[0][0]
    model = str(original.settings.get("original"))
    rows = [_row(each, facts, median_of(original)) for each, facts in _by_speed(forms)]
    if all(each.error for each, _ in forms):  # it was interrupted
        return Overview(model, f"No form of {model} was timed.", [], rows, split=_TABLES)
    title = f"{model} on {original.settings.get('inputs')}"
    overview = Overview(
        title, f"No form of {model} is accurate enough.", [], rows, _remarks(forms), split=_TABLES
    )
    if best := next((each for each in forms if "steady state" in each[1].best_for), None):
        overview.statements, overview.how_to = [_recommendation(forms, *best)], _how_to_run(*best)
        overview.opening = f"Ship {model} as {best[0].name}."
    else:
        advice = (
            "Even the original falls short. Check that your metric is higher for a closer match."
        )
        overview.statements = [
            Statement("Recommended", "none", "no form reaches --min-agreement", [advice])
        ]
    return overview
