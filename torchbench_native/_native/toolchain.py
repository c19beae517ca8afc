"""What a build needs from the machine. setup.py runs this file too, so it stands alone."""

import contextlib
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

# How the process that starts a worker lends its tools to a Python environment that lacks them.
NINJA_FOLDER_VARIABLE = "TORCHBENCH_NATIVE_NINJA_FOLDER"


def compiler() -> str | None:
    return shutil.which(_compiler_name())


def _compiler_name() -> str:
    return shlex.split(os.environ.get("CXX", "").strip() or "c++")[0]


def python_header() -> Path:
    return Path(sysconfig.get_path("include"), "Python.h")


def ninja_folder() -> str | None:
    """pip's ninja is not on PATH unless its environment is activated."""
    with contextlib.suppress(ImportError):
        import ninja

        if ninja.BIN_DIR:  # it is empty in pip's isolated build, which has ninja on PATH
            return str(ninja.BIN_DIR)
    on_path = shutil.which("ninja")
    return os.environ.get(NINJA_FOLDER_VARIABLE) or (on_path and os.path.dirname(on_path))


def problems() -> list[str]:
    """One sentence, with its fix, for each thing that is missing."""
    found = []
    if compiler() is None:
        found.append(
            f"No C++ compiler was found (looked for {_compiler_name()}): install one, "
            "as with `apt install g++`, or set CXX to its path."
        )
    if not python_header().is_file():
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        found.append(
            f"Python.h is missing from {python_header().parent}: install Python's headers, "
            f"as with `apt install python{version}-dev`."
        )
    if not ninja_folder():
        found.append("ninja was not found: run `pip install ninja`.")
    return found


def build_environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [ninja_folder(), os.environ.get("PATH")]))
    # More jobs than cores would only add to the peak memory.
    jobs = str(min(os.cpu_count() or 1, 4))
    return {"MAX_JOBS": jobs, **os.environ, "PATH": path}
