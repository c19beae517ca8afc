"""The ranking of a model's forms."""

from collections.abc import Sequence

from torchbench_native.report.document import Statement
from torchbench_native.report.views.overviews.overview import NOTE, Overview
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results.cases import Conversion
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, listed


def _winners(forms: Sequence[tuple[Benchmark, Conversion]]) -> list[Statement]:
    found, best = [], {use: each for each, facts in forms for use in facts.best_for}
    for each, facts in forms:
        for use in facts.best_for:
            details = []
            if tied := [other.name for other, its in forms if use in its.tied_for]:
                details.append(f"Within the noise, it is not clearly ahead of {listed(tied)}.")
            if use == "cold start":
                series = each.phase("after_import")
                starts = counted(len(series.samples) if series else 0, "start")
                what = f"{duration(facts.cold_ns or 0, 3)} to a first answer, over {starts}"
            else:
                what = f"{duration(median_of(each, 'forward') or 0, 3)} a call"
                if each is not forms[0][0]:
                    what += f", {1 / (facts.time_ratio or 1):.2f}x the speed of {forms[0][0].name}"
                if facts.overtakes_after:
                    calls = counted(int(float(f"{facts.overtakes_after:.2g}")), "call")
                    details.append(f"It overtakes {best['cold start'].name} after about {calls}.")
                elif "cold start" in facts.tied_for:
                    details.append("It starts about as quickly, so it is the choice either way.")
                elif best["cold start"] is not each and best["cold start"].name not in tied:
                    details.append(f"It is not clear when it overtakes {best['cold start'].name}.")
            found.append(Statement(f"Best for {use}", each.name, what, details))
    return sorted(found, key=lambda each: each.subject)


def of_formats(forms: Sequence[tuple[Benchmark, Conversion]]) -> Overview:
    rows = [
        {
            "form": each.name,
            "call": median_of(each, "forward"),
            "speed": facts.time_ratio and 1 / facts.time_ratio,
            "cold": facts.cold_ns,
            "load": None if each.error else median_of(each, "load"),
            "memory": each.metrics.get("peak_bytes"),
            "file": each.model.get("size_bytes"),
            "build": facts.build_ns,
            NOTE: each.error,
        }
        for each, facts in sorted(forms, key=lambda form: form[1].time_ratio or float("inf"))
    ]
    original, sound = forms[0][0], [facts for each, facts in forms if not each.error]
    if not sound:  # it was interrupted
        return Overview(str(original.settings.get("original")), [], rows)
    gap = max(facts.max_rel or 0 for facts in sound)
    agree = f"differ by at most {gap:.1g} of the largest value" if gap else "are identical"
    remarks = [
        f"On {counted(sound[0].inputs_checked, 'input')}, the outputs of those ranked {agree}.",
        "Cold starts and memory are on top of import torch, which all forms share.",
    ]
    if reused := [each.name for each, facts in forms if facts.reused]:
        remarks.append(f"Built by an earlier run: {listed(reused, 10)}.")
    title = f"{original.settings.get('original')} on {original.settings.get('inputs')}"
    return Overview(title, _winners(forms), rows, remarks)
