"""Reads the Recording of core/timing_loop.h: a count, followed by the Samples, all as int64."""

import math
import mmap
import struct
import sys
from collections.abc import Mapping, Sequence

# Times are in nanoseconds. A negative number of page faults means that they were not counted.
COLUMNS = ("elapsed", "host", "device", "release", "page_faults")
BUFFER_SAMPLES = 4096
BUFFER_BYTES = 8 * (1 + len(COLUMNS) * BUFFER_SAMPLES)
SampleBuffer = mmap.mmap | bytearray


def read_samples(buffer: SampleBuffer, batch: int = 1) -> dict[str, list[float]]:
    with memoryview(buffer) as raw, raw.cast("q") as words:
        rows = words[1 : 1 + len(COLUMNS) * words[0]].tolist()
    scaled: list[float] = [ns / batch for ns in rows] if batch > 1 else [*rows]
    return {name: scaled[index :: len(COLUMNS)] for index, name in enumerate(COLUMNS)}


def lengthen_last_sample(buffer: SampleBuffer, nanoseconds: int) -> None:
    with memoryview(buffer) as raw, raw.cast("q") as words:
        words[1 + len(COLUMNS) * (words[0] - 1)] += nanoseconds


def last_sample(buffer: SampleBuffer) -> int:
    with memoryview(buffer) as raw, raw.cast("q") as words:
        return int(words[1 + len(COLUMNS) * (words[0] - 1)])


def write_samples(buffer: SampleBuffer, samples: Sequence[Mapping[str, float]]) -> None:
    """Writes samples that the native loop did not take. A column that is left out is unknown."""
    unknown = dict.fromkeys(COLUMNS, 0) | {"page_faults": -1}
    words = [math.ceil((unknown | dict(each))[name]) for each in samples for name in COLUMNS]
    struct.pack_into(f"{1 + len(words)}q", buffer, 0, len(samples), *words)


def used_part(buffer: SampleBuffer) -> bytes:
    return bytes(buffer[: 8 * (1 + len(COLUMNS) * count(buffer))])


def count(buffer: SampleBuffer) -> int:
    return int.from_bytes(buffer[:8], sys.byteorder)
