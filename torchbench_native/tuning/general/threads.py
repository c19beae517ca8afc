"""Changes the number of threads that one operator may use."""

from collections.abc import Iterator
from functools import partial

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step


def _has_threads(count: int, traits: Traits) -> bool:
    return traits.threads == count


def offer(traits: Traits) -> Iterator[Step]:
    if traits.device != "cpu":
        return
    counts = {1, traits.cores // 4, traits.cores // 2, traits.cores} - {0, traits.threads}
    for count in sorted(counts, reverse=True):
        yield Step(
            f"threads_{count}",
            f"torch.set_num_threads({count})",
            took_effect=partial(_has_threads, count),
            group="threads",
            findings=("too_many_threads",),
        )
