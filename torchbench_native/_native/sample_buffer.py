"""Reads the Recording of core/timing_loop.h: a count, followed by the Samples, all as int64."""

import mmap
import sys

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


def count(buffer: SampleBuffer) -> int:
    return int.from_bytes(buffer[:8], sys.byteorder)
