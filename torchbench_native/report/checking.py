"""Whether a result passes, for a command's exit status and for Result.check()."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchbench_native.errors import CheckError, ModelError
from torchbench_native.results.contents import outputs_differ

if TYPE_CHECKING:
    from torchbench_native.results.comparison import Gate
    from torchbench_native.results.model import Result

_FAILED, _UNDECIDED = CheckError.exit_status, 4


def _doubt(result: Result, gates: set[Gate | None], codes: set[str]) -> str | None:
    """Returns the reason why a gate is undecided, if it is. No comparison has failed."""
    if not gates:
        return "Nothing was compared, so a slowdown is not ruled out."
    if objection := next(filter(None, (each.objection for each in result.comparisons)), None):
        return f"A slowdown is not ruled out: {objection}."
    if "undecided" in gates:
        return "A slowdown is neither confirmed nor ruled out."
    if "not_compared" in codes:
        return "Some benchmarks were not compared, so a slowdown is not ruled out."
    if "shared_build" in codes:
        return (
            "Both revisions ran the same native build, so a slowdown in native code is not ruled "
            "out."
        )
    return None


def failure(
    result: Result, strict: bool, gated: bool = False, allow_undecided: bool = False
) -> tuple[int, str] | None:
    """Returns the exit status and the reason for a failure, or None if the result passes.

    `gated` says that --fail-if-slower was given. `strict` also requires equal outputs, and uses the
    margin as the limit if there is no gate.
    """
    gates = {e.gate or (e.gate_at(e.margin) if strict else None) for e in result.comparisons}
    cases = [each.case for each in result.benchmarks if each.case]
    notices = [*result.notices, *(notice for case in cases for notice in case.notices)]
    codes = {notice.code for notice in notices}
    if "failed" in gates:
        if faulty := next((e for e in result.comparisons if e.has_wrong_answers), None):
            return _FAILED, f"The outputs of {faulty.candidate} are invalid: {faulty.objection}."
        return _FAILED, "A candidate is slower than allowed."
    differences = [each.output_difference or {} for each in result.comparisons]
    wrong = any(outputs_differ(each) and not each.get("other_inputs") for each in differences)
    if strict and (wrong or codes & {"nan_output", "nan_loss"}):
        return _FAILED, "The outputs differ, or are not finite."
    needs_proof = (strict or gated) and not allow_undecided
    broken = any(each.error and (each.case or needs_proof) for each in result.benchmarks)
    if broken or "now_fails" in codes or (needs_proof and "partial_result" in codes):
        return ModelError.exit_status, "A model failed."
    if needs_proof and (doubt := _doubt(result, gates, codes)):
        return _UNDECIDED, doubt
    return None


def check(result: Result) -> None:
    from torchbench_native.report import terminal

    if found := failure(result, strict=True):
        shown = terminal.for_python(result)
        error = CheckError(found[1], details=shown.splitlines())
        error.exit_status, error.result = found[0], result
        raise error
