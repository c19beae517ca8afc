"""The lines of Python that run a form as it was timed."""

import os

from torchbench_native.results.model import Benchmark
from torchbench_native.runtimes.forms import Deployment
from torchbench_native.text import storable
from torchbench_native.workflows.formats.candidate import Candidate
from torchbench_native.workflows.formats.original import Original


def _path(candidate: Candidate, original: Original, keep: str | None) -> str | None:
    """Returns the path to load: "" for the user's own `model`, or None if the file is not kept."""
    if candidate.facts.file:
        return keep and os.path.join(keep, candidate.facts.file)
    if original.form == "eager":
        return ""
    written = original.spec.source.name  # for a live model, this is not a path
    return written if os.path.exists(os.path.expanduser(written)) else None


def code_for(
    candidate: Candidate, benchmark: Benchmark, original: Original, keep: str | None
) -> str | None:
    spec, form, examined = candidate.spec, candidate.form, original.examined
    assert spec is not None and form.usage is not None
    if (path := _path(candidate, original, keep)) is None:
        return None
    is_flat, settings = candidate.facts.flat or not form.by_torch, benchmark.settings
    how = Deployment(
        os.path.expanduser(path),
        settings["threads"],
        settings["torch"],
        parameters=examined.input_names if is_flat else examined.parameters,
        extras=candidate.family,
        is_converted=candidate.facts.file is not None,
        device=original.device,
        provider=settings.get("provider"),
        any_lengths=spec.runtime_options.dynamic,
        imports=[each for each in spec.process.imports if not each.endswith(".py")],
        libraries=spec.process.libraries,
        is_module=examined.is_module,
        method=spec.runtime_options.method,
    )
    return storable("\n".join(form.usage(how)))
