"""One row of `formats`."""

from dataclasses import dataclass, field

from torchbench_native.results.details.cases import Conversion
from torchbench_native.results.model import Series
from torchbench_native.runtimes.forms import Form
from torchbench_native.spec import ModelSpec
from torchbench_native.workflows.formats.forms import Family


@dataclass
class Candidate:
    """One form, with its measurements or the reason why it was excluded."""

    name: str
    form: Form
    family: Family
    spec: ModelSpec | None = None
    facts: Conversion = field(default_factory=Conversion)
    series: list[Series] = field(default_factory=list)
    peak_bytes: float | None = None
    error: str | None = None
