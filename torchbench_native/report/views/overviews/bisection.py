"""What a bisection found, and the comparisons that led there."""

from typing import Any

from torchbench_native.report.document import Statement
from torchbench_native.report.views.overviews.overview import NOTE, Overview
from torchbench_native.results.details.bisection import Bisection, Slowdown
from torchbench_native.results.model import Result
from torchbench_native.text import counted, listed, ratio_bounds

_WHY_A_RANGE = {
    "skipped": "The model fails at the commits in between, so any of them may be the cause.",
    "unclear": "The times were too noisy to narrow it down. Try a larger --max-time.",
    "unconfirmed": (
        "The commit that the search found was not measurably slower than its parent. Either the "
        "slowdown built up gradually, or a larger --max-time is needed."
    ),
    "branch": "The first commit is on another branch, so it is not the parent of the second.",
    "enough": (
        "The search reached its limit on the number of slowdowns. Run it again on this range."
    ),
}


def _subjects(found: Bisection) -> dict[str, str]:
    return {each.hash: each.subject for each in (*found.commits, *found.merged)}


def _slowdown(each: Slowdown, found: Bisection) -> Statement:
    trial, subjects = each.trial, _subjects(found)
    certainty = f"95% CI: {ratio_bounds(trial.interval)}"
    if each.limit != "commit":
        subject = f"The range {trial.baseline[:7]}..{trial.commit[:7]}"
        details = [_WHY_A_RANGE[each.limit]]
        if each.limit != "branch":
            suspects = listed([commit[:7] for commit in each.suspects])
            details.append(f"The range has {counted(len(each.suspects), 'commit')}: {suspects}.")
        return Statement(subject, f"{trial.ratio:.3f}x slower", certainty, details, "slower")
    subject = "First slow commit" if found.first_slow else "Slow commit"
    figure = f"{trial.ratio:.3f}x slower than its parent"
    details = [subjects[trial.commit], trial.commit]
    return Statement(f"{subject}, {trial.commit[:7]}", figure, certainty, details, "slower")


def _statements(found: Bisection) -> list[Statement]:
    statements = [_slowdown(each, found) for each in found.slowdowns]
    if not found.finished:
        advice = "Run the same command again to resume."
        return [Statement(found.model, "the search did not finish", "", [advice]), *statements]
    ends = [e for e in found.trials if (e.baseline, e.commit) == (found.good, found.bad)][-1]
    both = f"{found.bad[:7]} against {found.good[:7]}"
    certainty = f"{ends.ratio:.3f}x the time; 95% CI: {ratio_bounds(ends.interval)}"
    if not statements:
        figure: str = "no measurable slowdown" if ends.outcome == "inconclusive" else ends.outcome
        details = ["No commits were searched."]
        if ends.outcome == "inconclusive":
            details.append("To detect a slowdown within that interval, raise --max-time.")
        return [Statement(both, figure, certainty, details, ends.outcome)]
    if statements[1:]:
        figure = f"slower, in {len(statements)} steps"
        statements.insert(0, Statement(both, figure, certainty, verdict="slower"))
    return statements


def of_bisection(result: Result) -> Overview | None:
    if (found := result.bisection) is None:
        return None
    subjects, rows = _subjects(found), list[dict[str, Any]]()
    for each in found.trials:
        row = {"commit": each.commit[:7], "against": each.baseline[:7], "time ratio": each.ratio}
        row |= {"interval": ratio_bounds(each.interval), "outcome": each.outcome}
        rows.append(row | {"subject": subjects.get(each.commit), NOTE: None})
    remarks = [f"Skipped {commit[:7]}: {why}" for commit, why in found.skipped.items()]
    if any(each.outcome in ("good", "bad") for each in found.trials):
        remarks.append(
            "A good commit is on the fast side of a slowdown, and a bad one on the slow."
        )
    remarks.append("The confidence intervals are corrected for multiple comparisons.")
    title = (
        f"{found.model}, in the {counted(len(found.commits) - 1, 'commit')} after {found.good[:7]}"
    )
    statements = _statements(found)
    opening = f"{statements[0].subject}: {statements[0].figure}."
    if found.first_slow:
        opening = f"Commit {found.first_slow[:7]} is the first that slowed {found.model}."
    return Overview(title, opening, statements, rows, remarks)
