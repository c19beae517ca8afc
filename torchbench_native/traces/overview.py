"""One typical step as a few lanes of spans, whose size does not depend on the trace's."""

from collections.abc import Iterator

import numpy as np

from torchbench_native.results.details.trace import Lane
from torchbench_native.text import storable
from torchbench_native.traces import names
from torchbench_native.traces.events import ANNOTATION, COPY, OPERATOR, Events, Ints
from torchbench_native.traces.spans import Nest
from torchbench_native.traces.steps import Steps

_MOST_SPANS, _MOST_LANES, _LONGEST_NAME = 250, 4, 80  # lanes of each kind; spans in a lane
_MODULE_LEVELS = 3


def _spans(
    trace: Events, events: Ints, origin: int, length: int
) -> Iterator[tuple[int, int, str, str]]:
    """Yields the spans of one lane. Short neighbours are merged, if there are too many."""
    events = events[np.argsort(trace.start[events], kind="stable")]
    start, end = ((times[events] - origin).clip(0, length) for times in (trace.start, trace.end))
    is_first = np.ones(len(events), bool)
    if len(events) > _MOST_SPANS:
        slot = length // _MOST_SPANS + 1
        is_first[1:] = np.diff(start // slot) > 0
    firsts = np.flatnonzero(is_first).tolist()
    for first, after in zip(firsts, [*firsts[1:], len(events)], strict=True):
        longest = int(events[first + np.argmax(end[first:after] - start[first:after])])
        name = trace.name_of(longest).removeprefix(names.MODULE_PREFIX)
        kind = "communication" if names.is_collective(name) else "compute"
        kind, name = "copies" if trace.kind[longest] == COPY else kind, names.label_of(name)
        more = f" and {after - first - 1:,} more" if after - first > 1 else ""
        yield (
            int(start[first]),
            int(end[first:after].max()),
            storable(name[:_LONGEST_NAME]) + more,
            kind,
        )


def lanes(steps: Steps) -> tuple[int, list[Lane]]:
    """Returns the length of the step of median length, and its lanes."""
    trace, step = steps.trace, int(np.argsort(steps.end - steps.start)[(len(steps) - 1) // 2])
    origin = int(min(steps.host_start[step], steps.start[step]))
    length = max(1, int(steps.end[step]) - origin)

    def of(title: str, events: Ints, lane_kind: str | None) -> Iterator[Lane]:
        events = events[(trace.end[events] > origin) & (trace.start[events] < origin + length)]
        busy = np.bincount(trace.thread[events], trace.duration(events) + 1)
        threads = [each for each in np.argsort(-busy)[:_MOST_LANES].tolist() if busy[each]]
        for thread in threads:
            spans = _spans(trace, events[trace.thread[events] == thread], origin, length)
            label = f"{title} {trace.threads[thread][1]}" if threads[1:] or not lane_kind else title
            yield Lane(
                storable(label), [(a, b, name, lane_kind or kind) for a, b, name, kind in spans]
            )

    ranges = trace.named(lambda name: not names.is_step(name), ANNOTATION)
    found = [*of("ranges", Nest(trace, ranges).outermost, "range")]
    modules, level = steps.modules, steps.modules.parent < 0
    for _ in range(_MODULE_LEVELS):
        found += [*of("modules", modules.events[level], "module")][:1]
        level = np.append(level, False)[modules.parent]
    nodes = trace.named(names.is_backward_node, OPERATOR)
    found += [*of("backward", Nest(trace, nodes).outermost, "module")][:1]
    found += of("operators", steps.operators.events, "host")
    return length, [*found, *of("stream", steps.on_device, None)]
