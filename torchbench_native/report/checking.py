"""Whether a result passes, for a command's exit status and for Result.check()."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from torchbench_native.errors import CheckError, ModelError
from torchbench_native.results.contents import outputs_differ

if TYPE_CHECKING:
    from torchbench_native.results.model import Result

_FAILED, _UNDECIDED = CheckError.exit_status, 4


def failure(result: Result, strict: bool) -> tuple[int, str] | None:
    """The exit status, and its reason. Where `strict` finds no gate, the margin is the gate."""
    gates = {e.gate or (e.gate_at(e.margin) if strict else None) for e in result.comparisons}
    cases = [each.case for each in result.benchmarks if each.case]
    notices = [*result.notices, *(notice for case in cases for notice in case.notices)]
    codes = {notice.code for notice in notices}
    if "failed" in gates:
        return _FAILED, "A candidate is slower than is allowed."
    differences = [each.output_difference or {} for each in result.comparisons]
    own_inputs = any(each.get("other_inputs") for each in differences)
    wrong = any(outputs_differ(each) and not each.get("other_inputs") for each in differences)
    if strict and (wrong or codes & {"nan_output", "nan_loss"}):
        return _FAILED, "The outputs differ, or are not finite."
    broken = any(each.error and (each.case or strict) for each in result.benchmarks)
    if broken or "now_fails" in codes or (strict and "partial_result" in codes):
        return ModelError.exit_status, "A model failed."
    if strict and not gates:
        return _UNDECIDED, "Nothing was compared, so a slowdown is not ruled out."
    if strict and "undecided" in gates:
        return _UNDECIDED, "A slowdown is neither shown nor ruled out."
    if strict and "not_compared" in codes:
        return _UNDECIDED, "Some benchmarks were not compared, so a slowdown is not ruled out."
    if strict and "shared_build" in codes:
        return _UNDECIDED, "Both sides ran one build, so a slowdown in it is not ruled out."
    if strict and own_inputs:
        return _UNDECIDED, "The inputs differ, so the outputs could not be checked."
    return None


def check(result: Result) -> None:
    from torchbench_native.report import terminal

    if found := failure(result, strict=True):
        shown = terminal.render(result, io.StringIO()) + terminal.notices(result)
        error = CheckError(found[1], details=shown.splitlines())
        error.exit_status, error.result = found[0], result
        raise error
