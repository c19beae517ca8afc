"""Passes arguments to the native call, and renews them if the model changes them."""

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.host.inputs.feeding import Feed
from torchbench_native.models import diagnosis, state, trees
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable


class Feeder:
    """The native call that is timed, with the arguments that it currently holds."""

    call: core.Call

    def __init__(self, name: str, runnable: Runnable, feed: Feed) -> None:
        self._name, self._runnable, self.feed = name, runnable, feed
        first = feed.turns[0]
        values = [*first.args, *first.kwargs.values()]
        # Whether each call needs its own copy of the arguments.
        self.renews = len(feed.turns) > 1 or any(map(trees.has_mutable_parts, values))
        self.turn = 0  # counts the calls that were given new arguments
        # While the native call runs, the arguments that it holds must stay alive.
        self.call_is_running = False
        self._given = self.fed = Arguments((), {})  # before and after the runtime adapts them

    def start(self, call: core.Call, feeds: bool) -> None:
        """Begins with the first inputs. Without `feeds`, the caller hands over each batch."""
        self.call, self.turn, first = call, 0, self.feed.turns[0]
        watched = self.feed_copy_of(first) if feeds else first
        pairs = zip(trees.tensors(watched), trees.tensors(first), strict=True)
        self._watch = state.TensorWatch(pairs)

    def hand_over(self, arguments: Arguments) -> None:
        """Makes these tensors, without copying them, the arguments of the next calls."""
        self._given = arguments
        self.fed = adapted = self._runnable.adapt(arguments)
        if self.call_is_running:
            return
        try:
            if self._runnable.checked_signature is not None:
                self._runnable.checked_signature.bind(*adapted.args, **adapted.kwargs)
            self.call.feed(adapted.args, adapted.kwargs)
        except (TypeError, RuntimeError) as error:
            raise self.mismatch(error) from None

    def feed_copy_of(self, original: Arguments) -> Arguments:
        """Passes a copy, so that a model that writes to its inputs cannot change the original."""
        fed: Arguments = trees.private_copy(original)
        self.hand_over(fed)
        return fed

    def feed_next_turn(self) -> None:
        self.feed_copy_of(self.feed.turns[self.turn % len(self.feed.turns)])
        self.turn += 1

    def release_arguments(self) -> None:
        self._given = self.fed = Arguments((), {})
        self.call.feed((), {})

    def switch_to(self, call: core.Call) -> None:
        """Continues with another native call, on the same arguments."""
        self.call = call
        if not self.renews:
            call.feed(self.fed.args, self.fed.kwargs)

    def look_for_writes(self, thorough: bool) -> bool:
        """Returns whether the model has just been found to write to its inputs."""
        is_new = not self.renews and self._watch.changed(thorough)
        self.renews |= is_new
        return is_new

    def mismatch(self, error: Exception) -> UsageError:
        """The error for arguments that the model rejected."""
        cause = f"{self._name} takes {self._runnable.signature}, and was given {self._given}"
        return UsageError(f"{cause}: {diagnosis.gist(error, 200)}.", "Give inputs that match.")
