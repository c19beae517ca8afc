"""Apart from the other result types because workers make notices, and workers lack msgspec."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Something that bears on how far the numbers can be trusted. notice_codes.py lists codes."""

    code: str
    message: str
    advice: str = ""
