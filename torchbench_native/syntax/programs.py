"""Tells the start of a command from the path of a model."""

import os
import re
import shutil

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def is_program(word: str) -> bool:
    """Whether a command may start with this word. A model file can be marked executable too."""
    if ASSIGNMENT.match(word) and not os.path.lexists(word):
        return True
    if (path := shutil.which(os.path.expanduser(word))) is None:
        return False
    with open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF")) and not path.endswith(".so")
