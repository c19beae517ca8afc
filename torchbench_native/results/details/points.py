"""The place of a benchmark in a sweep."""

from msgspec import Struct


class Point(Struct):
    """A model at one value of each swept setting."""

    model: str
    values: dict[str, int | str]  # by setting; "size" or "input" for a list of inputs
