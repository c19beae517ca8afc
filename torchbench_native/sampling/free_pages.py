"""Keeps a model's page faults as cheap as they are in a loop of its own.

A model that gives memory back to the kernel in each call gets the same pages again in the next.
If it waits for a rival's turn in between, a virtual machine may return those pages to its host, or
the rival may take them. Each fault then needs the host too, and costs up to five times as much.
"""

import mmap
import os
from collections.abc import Sequence

from torchbench_native import system
from torchbench_native.processes.sampler import Sampler

# Below this, calls and waits are short, and touching memory would only evict the CPU caches.
_FEWEST_BYTES = 128 << 20
# A call can fault on the same memory many times, so its faults overstate what it needs at once.
_MOST_BYTES, _MOST_SHARE_OF_AVAILABLE = 2 << 30, 0.25
_RECENT_BLOCKS = 4


def _faulted_bytes(sampler: Sampler) -> float:
    # The first call is left out, because it also allocates what the model keeps.
    recent = sampler.blocks[max(1, len(sampler.blocks) - _RECENT_BLOCKS) :]
    counts = (count for block in recent for count in block.columns.get("page_faults", ()))
    return max(counts, default=0) * mmap.PAGESIZE


def refresh_for(sampler: Sampler, interleaved: Sequence[Sampler]) -> None:
    """Touches and frees as much memory as a call faults in, so that its turn gets those pages."""
    # One test covers all the models, so that two similar ones are treated alike.
    if len(interleaved) < 2 or max(map(_faulted_bytes, interleaved)) < _FEWEST_BYTES:
        return
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # under torchrun, all do this at once
    room = _MOST_SHARE_OF_AVAILABLE * system.available_bytes() / ranks
    if (size := int(min(_faulted_bytes(sampler), _MOST_BYTES, room))) > 0:
        system.touch_free_memory(size)
