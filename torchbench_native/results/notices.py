"""The Notice type. It is separate because workers make notices, and workers lack msgspec."""

from dataclasses import dataclass

from torchbench_native.redaction import redacted

# These ask nothing of the reader, so a summary states them as facts, not as notes.
FACTS = ("carried_inputs", "own_files", "resumed", "steady_malloc")
# These are for programs. A reader sees the same in the verdict, or in the form's row.
NOT_SHOWN = ("gate_undecided", "no_real_data")


@dataclass(frozen=True)
class Notice:
    """A caveat about how far the numbers can be trusted. notice_codes.py lists the codes."""

    code: str
    message: str
    advice: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redacted(self.message))
