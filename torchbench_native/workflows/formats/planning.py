"""Whether `formats` can do what was asked, and which forms it will try."""

from torchbench_native.errors import UsageError
from torchbench_native.options import METRICS, FormatsOptions, SourceOptions, StoppingOptions
from torchbench_native.results.notices import Notice
from torchbench_native.sources.factory import Factory
from torchbench_native.spec import ModelSpec
from torchbench_native.text import listed
from torchbench_native.workflows.formats import forms
from torchbench_native.workflows.formats.candidate import Candidate
from torchbench_native.workflows.formats.original import Original


def check_request(spec: ModelSpec, options: StoppingOptions, asked: FormatsOptions) -> None:
    spec.require_runnable()
    spec.source.workload_for(spec.workload, "formats")
    if (kind := spec.source.format).form is None:
        cause = f"{spec.name} cannot be converted, because its format is {kind.name}."
        advice = "Name the eager model, the export or the TorchScript file that it was made from."
        raise UsageError(cause, advice)
    if spec.runtime_options.method and kind.form != "eager":
        raise UsageError(
            "`formats` takes --method only for an eager model.", "Name the eager model."
        )
    if spec.work.inputs.turns > 1:
        raise UsageError("`formats` takes one shape, not a range.", "Choose one size.")
    if options.iterations == 0:
        raise UsageError("A ranking needs samples.", "Raise --iter, or leave it out.")
    if asked.tolerance is not None and not 0 < asked.tolerance < 1:
        raise UsageError("The tolerance must lie between 0 and 100%.", "Try 1%.")
    if not forms.is_torchs(kind.form) and spec.runtime.name != kind.form:
        raise UsageError("`formats` tries every runtime that it can.", "Leave --runtime out.")
    if asked.examples and spec.work.data is None:
        raise UsageError(
            "--examples selects examples from --data, which was not given.",
            "Add --data, or leave --examples out.",
        )
    if asked.metric not in (None, *METRICS):
        if (
            isinstance(asked.metric, str)
            and Factory.recognise(asked.metric, SourceOptions()) is None
        ):
            advice = f"Use {', '.join(METRICS)}, or name your own function as file.py:NAME."
            raise UsageError(f"{asked.metric!r} is not a known metric.", advice)
    elif asked.min_agreement > 1:
        cause = f"--min-agreement is {asked.min_agreement:g}, but agreement is at most 1."
        raise UsageError(cause, "Write it as 0.99 or 99%.")


def plan(original: Original, asked: FormatsOptions) -> tuple[list[Candidate], list[Notice]]:
    """Returns the forms to try, the original first.

    A form that was requested but lacks a package is included with an error.
    """
    every, own, planned = forms.all_forms(), original.form, list[Candidate]()
    not_installed: dict[str, str] = {}
    for family in forms.families(asked.also):
        for form in (every[name] for name in dict.fromkeys([own, *(asked.only or every)])):
            if not forms.can_be_made(form, family, own):
                continue
            candidate = Candidate(" ".join([form.name, *family]), form, family)
            needs = forms.packages_for(form, family, own)
            if missing := [each for each in needs if each not in original.examined.installed]:
                line = f"pip install {' '.join(dict.fromkeys(missing))}"
                candidate.error = f"It needs `{line}`."
                if not asked.only and (not family or form.name in not_installed):
                    not_installed.setdefault(form.name, f"{form.name} (`{line}`)")
                    continue
            elif not form.by_torch and original.device != "cpu":
                candidate.error = f"It cannot take inputs that are on {original.device}."
            planned.append(candidate)
    notices = []
    if not_installed:
        message = (
            "These forms were skipped because their packages are not installed: "
            f"{', '.join(not_installed.values())}."
        )
        notices.append(Notice("not_installed", message))
    tried = {word for each in planned for word in (each.form.name, *each.family)}
    if idle := [each for each in (*asked.only, *asked.also) if each not in (*tried, "eager")]:
        message = f"{listed(idle)}: no such form can be made from {original.spec.name}."
        notices.append(Notice("ignored_flag", message, "Name the eager model that it came from."))
    return planned, notices
