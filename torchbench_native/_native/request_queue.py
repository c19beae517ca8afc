"""The queue of core/request_loop.h, as a file that every replica maps into memory.

The file holds a header, followed by the requests.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_HEAD, _REQUEST = 3, 4  # sizes, in 64-bit words
_ENDED = 2  # index of a request's end time, which is followed by its batch size


@dataclass
class Served:
    """The requests that were served, in order of arrival. Times count from the trial's start."""

    arrival: list[int]
    began: list[int]
    ended: list[int]
    batch: list[int]  # the size of the batch that each request was served in
    stopped: bool  # whether the trial stopped before all requests were served

    @property
    def working_ns(self) -> float:
        """The total time spent in calls of the model."""
        calls = zip(self.began, self.ended, self.batch, strict=True)
        return sum((ended - began) / size for began, ended, size in calls)

    def followed_by(self, later: "Served") -> "Served":
        offset = max(self.ended, default=0)
        columns = (
            (self.arrival, later.arrival),
            (self.began, later.began),
            (self.ended, later.ended),
        )
        arrival, began, ended = (ours + [ns + offset for ns in theirs] for ours, theirs in columns)
        return Served(arrival, began, ended, self.batch + later.batch, later.stopped)


def write(path: str, arrivals: Sequence[int]) -> None:
    words = array("q", bytes(8 * (_HEAD + _REQUEST * len(arrivals))))
    words[_HEAD::_REQUEST] = array("q", arrivals)
    Path(path).write_bytes(words.tobytes())


def read(path: str) -> Served:
    words = array("q", Path(path).read_bytes())
    taken, stopped = words[0], bool(words[1])
    columns = (words[_HEAD + field :: _REQUEST][:taken].tolist() for field in range(_REQUEST))
    # After a failure, a request that was taken may never have been answered.
    rows = [row for row in zip(*columns, strict=True) if all(row[_ENDED:])]
    arrival, began, ended, batch = ([row[field] for row in rows] for field in range(_REQUEST))
    return Served(arrival, began, ended, batch, stopped)
