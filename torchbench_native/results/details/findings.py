"""What a profile suggests changing."""

from msgspec import Struct

LEAST_SHARE = 0.05  # a smaller finding is not worth the reader's time


class Finding(Struct):
    """Something that takes a notable share of a step, and one thing to try."""

    code: str
    share: float  # of a step's time
    file: str | None  # None if no line of Python is known
    line: int | None
    message: str
    advice: str
    source: str = ""  # the text of that line

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""
