"""Gives the DataLoader more workers, keeps them between epochs, and lets them prefetch more."""

from collections.abc import Iterator
from functools import partial

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step

_LEAST_WAIT, _MOST_WORKERS, _FAR_AHEAD = 0.03, 16, 6


def _has(settings: dict[str, int], traits: Traits) -> bool:
    return settings.items() <= traits.loader.items()


def offer(traits: Traits) -> Iterator[Step]:
    if not traits.loader or traits.data_share < _LEAST_WAIT:
        return
    now, most = traits.loader["num_workers"], min(traits.cores, _MOST_WORKERS)
    counts = sorted(each for each in {max(1, most // 2), most} if each > now)
    options = {f"workers_{count}": {"num_workers": count} for count in counts}
    if workers := max([now, *counts]):
        options["prefetching"] = {"num_workers": workers, "prefetch_factor": _FAR_AHEAD}
        # Such workers keep their copy of the dataset, so a script's changes to it would be lost.
        if not (traits.is_script or traits.loader.get("has_epochs")):
            options["persistent_workers"] = {"num_workers": workers, "persistent_workers": True}
    for name, own in options.items():
        yield Step(
            name,
            loader=own,
            took_effect=partial(_has, own),
            group="loader",
            takes_cores=own.keys() == {"num_workers"},
            findings=("data_wait",),
        )
