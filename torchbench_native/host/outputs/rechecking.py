"""Calls a model on new input values after its timing, to detect stale or cached outputs."""

import contextlib
from collections.abc import Callable

from torchbench_native.host.outputs.output_watch import OutputWatch
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.inputs.new_values import with_new_values
from torchbench_native.protocol import UNREPEATABLE, Outputs, Rechecked

# A cache speeds up a repeated call by this factor in every trial. Noise does so in only a few.
_TRIALS, _SPEED_UP = 5, 3
# A smaller saving could be due to cold CPU caches, so it counts only with other signs of caching.
_LEAST_SAVING_NS = 200_000


def _remembers(
    timed: Arguments, watch: OutputWatch, time_calls: Callable[[Arguments, int], list[int]]
) -> bool:
    least_saving = 0 if watch.suspects_a_cache else _LEAST_SAVING_NS

    def is_far_slower(ns: float, than: float) -> bool:
        return ns > max(_SPEED_UP * than, than + least_saving)

    for seed in range(1, _TRIALS + 1):
        new = with_new_values(timed, seed)
        assert new is not None
        # One call is enough to clear most models, which saves time for a slow one.
        first, *repeats = time_calls(new, 1 if seed == 1 else 3)
        # On a busy machine, any one repeat may be interrupted.
        if not is_far_slower(first, max(watch.quickest_ns, min(repeats, default=0))):
            return False
    return True


def recheck(
    timed: Arguments,
    watch: OutputWatch,
    output_of: Callable[[Arguments], Outputs],
    time_calls: Callable[[Arguments, int], list[int]],
) -> Rechecked | None:
    """Returns the outputs on the timed and on new values, and whether the model caches them.

    `watch` has seen the timed calls. `time_calls(arguments, n)` times n calls on the same values.
    """
    found = Rechecked(output_of(timed), None, remembers=False)
    if UNREPEATABLE in found.on_timed_values:
        return None
    # The model may reject the new values. The coordinator decides what that means, by comparing
    # with the other model.
    with contextlib.suppress(Exception):
        if (new := with_new_values(timed, seed=0)) is not None:
            found.on_new_values = output_of(new)
            found.remembers = _remembers(timed, watch, time_calls)
    return found
