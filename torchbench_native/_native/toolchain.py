"""Finds the tools that a build needs.

setup.py also runs this file, so it imports nothing from the package.
"""

import contextlib
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

# The parent process sets this for a worker, whose Python environment may not have ninja.
NINJA_FOLDER_VARIABLE = "TORCHBENCH_NATIVE_NINJA_FOLDER"


def compiler() -> str | None:
    return shutil.which(_compiler_name())


def _compiler_name() -> str:
    return shlex.split(os.environ.get("CXX", "").strip() or "c++")[0]


def python_header() -> Path:
    return Path(sysconfig.get_path("include"), "Python.h")


def ninja_folder() -> str | None:
    """Returns the folder that holds ninja.

    The ninja that pip installs is not on PATH unless its environment is activated.
    """
    with contextlib.suppress(ImportError):
        import ninja

        if ninja.BIN_DIR:  # empty in pip's isolated build, which has ninja on PATH
            return str(ninja.BIN_DIR)
    on_path = shutil.which("ninja")
    return os.environ.get(NINJA_FOLDER_VARIABLE) or (on_path and os.path.dirname(on_path))


def problems() -> list[str]:
    """Returns a sentence for each missing tool, saying how to install it."""
    found = []
    if compiler() is None:
        found.append(
            f"No C++ compiler was found (looked for {_compiler_name()}): install one, for example "
            "with `apt install g++`, or set CXX to its path."
        )
    if not python_header().is_file():
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        found.append(
            f"Python.h is missing from {python_header().parent}: install Python's headers, for "
            f"example with `apt install python{version}-dev`."
        )
    if not ninja_folder():
        found.append("ninja was not found: run `pip install ninja`.")
    return found


def build_environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [ninja_folder(), os.environ.get("PATH")]))
    # More jobs than cores would only add to the peak memory.
    jobs = str(min(os.cpu_count() or 1, 4))
    return {"MAX_JOBS": jobs, **os.environ, "PATH": path}
