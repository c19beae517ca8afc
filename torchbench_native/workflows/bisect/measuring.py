"""Compares two commits of a git repository, and saves each comparison for a later resumption."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from torchbench_native.errors import ModelError, UsageError
from torchbench_native.models.checkouts.checkout import Checkout
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.details.bisection import Commit
from torchbench_native.results.model import Result
from torchbench_native.sampling.pairings import in_words
from torchbench_native.sampling.rules.good_or_bad import GoodOrBad
from torchbench_native.spec import ModelSpec, in_checkout
from torchbench_native.stats.ratios import Ratio
from torchbench_native.workflows.bisect.search import BrokenCommit, Line
from torchbench_native.workflows.common.journal import FinishedGroup, Journal
from torchbench_native.workflows.compare import interleaved, layer_changes
from torchbench_native.workflows.layers import profile_in_stretches
from torchbench_native.workflows.revisions.checkouts import Checkouts
from torchbench_native.workflows.revisions.git import Repository


def line_between(repository: Repository, good: str, bad: str) -> list[Commit]:
    """Returns the commits from `good` to `bad`, oldest first.

    The line follows first parents, so that each commit's predecessor is the state just before it.
    """
    line = repository.commits("--first-parent", bad, f"^{good}")
    if line and line[0].parents and line[0].parents[0] != good:  # `good` is on another branch
        line.insert(0, repository.commit(line[0].parents[0]))
    return [repository.commit(good), *line]


def with_effort(options: StoppingOptions, family: int, effort: int) -> StoppingOptions:
    """Returns the options with their limits multiplied by `effort`.

    Unset limits stay unset, because such a comparison already extends itself while that helps.
    """
    limits = ("iterations", "max_time", "processes")
    more = {name: value * effort for name in limits if (value := getattr(options, name))}
    return dataclasses.replace(options, family=family, **more)


@dataclasses.dataclass
class GitHistory:
    """A History that checks out and measures git commits, keeping only two checkouts at a time."""

    spec: ModelSpec
    options: StoppingOptions
    checkouts: Checkouts
    pool: WorkerPool
    journal: Journal
    saved: dict[str, FinishedGroup]  # comparisons saved by an earlier run
    tell: Callable[[str], None]
    # The latest verdict on each pair of commits.
    results: dict[tuple[str, str], Result] = dataclasses.field(default_factory=dict)
    reused: int = 0
    _count: int = 0
    _kept: dict[str, Checkout] = dataclasses.field(default_factory=dict)

    def branch_of(self, merge: Commit) -> Line:
        repository = self.checkouts.repository
        try:
            start = repository.merge_base(*merge.parents[:2])
        except UsageError:  # the merge joined two unrelated histories
            return []
        return line_between(repository, start, merge.parents[1])

    def _name(self, commit: str) -> str:
        return f"{self.spec.name} at {commit[:7]}"

    def _specs(self, *commits: str) -> list[ModelSpec]:
        for unused in self._kept.keys() - commits:
            self.checkouts.delete(self._kept.pop(unused))
        specs = []
        for commit in commits:
            with self._blaming(commit):
                if commit not in self._kept:
                    self._kept[commit] = self.checkouts.revision(commit)
                specs.append(in_checkout(self.spec, self._kept[commit]))
        return [each.changed(name=self._name(c)) for each, c in zip(specs, commits, strict=True)]

    @contextlib.contextmanager
    def _blaming(self, *commits: str) -> Iterator[None]:
        """Context manager that turns a failure into BrokenCommit.

        It blames the commit that the error names, or else the last one.
        """
        try:
            yield
        except (ModelError, UsageError) as error:
            error.result = None
            named = (each for each in commits if self._name(each) == error.model_name)
            commit = next(named, commits[-1])
            self.tell(f"{commit[:7]} fails: {error.cause}")
            raise BrokenCommit(commit, error) from error

    def _measure(
        self, specs: list[ModelSpec], options: StoppingOptions, slow: float | None
    ) -> Result:
        specs, options = interleaved.prepared(specs, options)

        def new_rule() -> GoodOrBad | None:
            return None if slow is None else GoodOrBad(options, slow)

        # All the comparisons of a search must use one thread count, so only the first chooses it.
        is_first = not self._count
        result, _ = interleaved.on_free_cores(
            specs, options, self.pool, new_rule=new_rule, may_restart=is_first
        )
        return result

    def compare(
        self, baseline: str, commit: str, family: int, effort: int, slow: float | None
    ) -> Comparison:
        key = f"{baseline} {commit} {effort} {'verdict' if slow is None else 'side'}"
        if key in self.saved:
            result = self.saved[key].result
            self.reused += 1
        else:
            specs = self._specs(baseline, commit)
            options = with_effort(self.options, family, effort)
            with self._blaming(baseline, commit):
                result = self._measure(specs, options, slow)
            first, second = (
                self.checkouts.files_read_by(self._kept[e]) for e in (baseline, commit)
            )
            self.journal.add(FinishedGroup(key, result, first | second))
        if any(each.code == "fewer_threads" for each in result.notices):
            self.spec = self.spec.changed(threads=result.benchmarks[0].settings["threads"])
        if slow is None:
            self.results[baseline, commit] = result
        self._count += 1
        comparison = result.comparisons[0]
        ratio = in_words(Ratio.from_interval(comparison.ratio, comparison.interval))
        line = f"[{self._count}] {commit[:7]} against {baseline[:7]}: {ratio}"
        self.tell(f"{line}, from the earlier run" if key in self.saved else line)
        return comparison

    def add_layers(self, baseline: str, commit: str) -> None:
        specs = self._specs(baseline, commit)
        if interleaved.have_layers(specs):
            with self._blaming(baseline, commit):
                profiles = profile_in_stretches(specs, self.options, self.pool)
            layer_changes.add_profiles(self.results[baseline, commit], *profiles)
