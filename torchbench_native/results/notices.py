"""The Notice type. It is separate because workers make notices, and workers lack msgspec."""

from dataclasses import dataclass

from torchbench_native.redaction import redacted

# These say where the inputs came from. They ask for no action, so a summary states them as facts.
ABOUT_THE_INPUTS = ("carried_inputs", "data_inputs")


@dataclass(frozen=True)
class Notice:
    """A caveat about how far the numbers can be trusted. notice_codes.py lists the codes."""

    code: str
    message: str
    advice: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redacted(self.message))
