"""`compare MODEL --against REV`: one model, in two versions of its project."""

from collections.abc import Sequence

from torchbench_native.errors import UsageError
from torchbench_native.options import RevisionOptions, StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.model import Result
from torchbench_native.spec import in_checkout
from torchbench_native.workflows.compare import points
from torchbench_native.workflows.compare.interleaved import Layers
from torchbench_native.workflows.revisions.checkouts import Checkouts, repository_of


def check_request(revisions: RevisionOptions, candidates: int) -> None:
    if revisions.against is None and revisions.setup is not None:
        raise UsageError(
            "--setup builds a git revision, but none was named.",
            "Add --against REV, or leave it out.",
        )
    if revisions.against is not None and candidates != 1:
        cause = f"--against takes one model, not {candidates}."
        raise UsageError(
            cause, "To compare several models, put them in a suite, which also takes --against."
        )


def compare_against(
    models: Sequence[points.Group],
    revisions: RevisionOptions,
    options: StoppingOptions,
    pool: WorkerPool | None,
    isolate: bool,
    layers: Layers,
) -> Result:
    """Compares a model across two revisions. Each group holds its spec at one point."""
    assert revisions.against is not None
    repository = repository_of(models[0][1][0])
    with Checkouts(repository, revisions.setup, options.timeout) as checkouts:
        sides = checkouts.sides(revisions.against)
        groups = [
            (values, [in_checkout(spec, e).changed(name=f"{spec.name} {e.label}") for e in sides])
            for values, (spec,) in models
        ]
        return points.compare_each(groups, options, pool, isolate, layers)
