"""Finds the user's own line in a Python stack."""

import enum
import functools
import os
import re
import sys
from types import FrameType
from typing import NamedTuple

from torchbench_native.models.checkouts.checkout import is_installed
from torchbench_native.text import storable

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_CONSOLE_SCRIPTS = os.path.dirname(sys.executable) + os.sep
_NAMELESS = ("<lambda>", "<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")
_STARTING_FOLDER = os.getcwd() + os.sep


class Code(enum.Enum):
    """Whose code a file is."""

    USERS = enum.auto()
    LIBRARY = enum.auto()
    PYTHON = enum.auto()
    OURS = enum.auto()
    TORCH = enum.auto()
    COMPILER = enum.auto()  # torch.compile, as it compiles
    COMPILED_CALL = enum.auto()  # the entry into a compiled function
    COMPILED_GRAPH = enum.auto()


class Place(NamedTuple):
    """A line of Python."""

    file: str
    line: int
    function: str


class Stack(NamedTuple):
    """What a thread is doing."""

    place: Place | None  # its innermost line in the user's code, or else in a library
    innermost: Code | None
    compiled: Code | None  # the compiler's state, if torch.compile is involved
    is_in_backward: bool


@functools.cache
def whose(file: str) -> Code:
    if file.startswith(_OURS):
        return Code.OURS
    if "torchinductor_" in file or file.startswith("<eval_with_key>"):
        return Code.COMPILED_GRAPH
    torch = os.path.dirname(getattr(sys.modules.get("torch"), "__file__", None) or "none")
    if file.startswith(torch + os.sep):
        name = file.removeprefix(torch + os.sep)
        if name.startswith(("_inductor/output_code", "_functorch/_aot_autograd/runtime_wrappers")):
            return Code.COMPILED_GRAPH
        kinds = {
            "_dynamo/convert_frame.py": Code.COMPILER,
            "_dynamo/eval_frame.py": Code.COMPILED_CALL,
        }
        return kinds.get(name, Code.TORCH)
    is_packaged = "-packages" in file
    is_generated = file.startswith("<") and not file.startswith(("<ipython", "<stdin"))
    if is_generated or (file.startswith(_STANDARD_LIBRARY) and not is_packaged):
        return Code.PYTHON
    is_library = is_installed(file) or file.startswith(_CONSOLE_SCRIPTS)
    return Code.LIBRARY if is_library else Code.USERS


def _place(frame: FrameType) -> Place:
    """A frame's line. A lambda or a comprehension belongs to the function that runs it."""
    file, owner = frame.f_code.co_filename, frame
    while owner.f_code.co_name in _NAMELESS and owner.f_back is not None:
        owner = owner.f_back
    name = owner.f_code.co_name if owner.f_code.co_filename == file else frame.f_code.co_name
    # After a graph break, torch.compile continues in a function of such a name.
    name = re.sub(r"^torch_dynamo_resume_in_(.*)_at_\d+$", r"\1", name)
    return Place(file, frame.f_lineno or frame.f_code.co_firstlineno, name)


def read(frame: FrameType | None, stops_at_ours: bool) -> Stack:
    """Reads a stack. If we call the model, the frames outside ours are the caller's and not its."""
    users = library = innermost = None
    compiled: Code | None = None
    is_in_backward = False
    while frame is not None:
        kind = whose(frame.f_code.co_filename)
        if kind is Code.OURS and stops_at_ours:
            break
        innermost = innermost or kind
        is_in_backward |= frame.f_code.co_name == "_engine_run_backward"
        if kind is Code.USERS:
            users = users or frame
        elif kind is Code.LIBRARY:
            library = library or frame
        elif kind in (Code.COMPILER, Code.COMPILED_GRAPH):
            compiled = kind
        elif kind is Code.COMPILED_CALL and frame.f_code.co_name == "compile_wrapper":
            compiled = compiled or kind
        frame = frame.f_back
    found = users or library
    return Stack(_place(found) if found else None, innermost, compiled, is_in_backward)


def shown_file(file: str) -> str:
    """A file's name relative to the working folder, or to its environment's packages."""
    whole = os.path.normpath(os.path.join(_STARTING_FOLDER, file))
    return storable(whole.removeprefix(_STARTING_FOLDER).rpartition("site-packages/")[2])


def calling_place() -> str:
    """The user's innermost line in the calling thread, as FILE:LINE."""
    place = read(sys._getframe(1), stops_at_ours=False).place
    return f"{shown_file(place.file)}:{place.line}" if place else ""


def name_for(module: object) -> str:
    """The name that the calling code has for a module, or else the name of its class."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and whose(frame.f_code.co_filename) in (Code.OURS, Code.TORCH):
        frame = frame.f_back
    if frame is not None:
        owner = getattr(frame.f_locals.get("self"), "__dict__", {})
        for names in (frame.f_locals, owner.get("_modules", {}), owner, frame.f_globals):
            for name, value in [*names.items()]:
                if value is module and name != "self" and name.isidentifier():
                    return str(name)
    return type(module).__name__
