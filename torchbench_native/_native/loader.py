"""Loads the extension that matches this torch: from the package, the cache or a new build."""

import contextlib
import importlib.util
import os
import re
import stat
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from torchbench_native import system
from torchbench_native._native import recipe, toolchain
from torchbench_native.errors import BuildError

CACHE_VARIABLE = "TORCHBENCH_NATIVE_CACHE"
_SPARE_VARIABLE = "TORCHBENCH_NATIVE_SPARE_CACHE"
OLDEST_TORCH = (2, 9)


def _is_ours_alone(folder: Path) -> bool:
    """Whether the folder belongs to this user, and nobody else can write to it.

    Any user can create a folder with this name in the temporary directory, and we run code from it.
    """
    try:
        status = folder.lstat()
    except OSError:
        return False
    private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return stat.S_ISDIR(status.st_mode) and private


def cache_variables() -> dict[str, str]:
    """Returns the environment variables that tell a worker where the build cache is.

    A worker cannot work this out itself: it has its own TMPDIR, and may lack platformdirs.
    """
    chosen, spare = _folders()
    return {CACHE_VARIABLE: str(chosen), _SPARE_VARIABLE: str(spare or "")}


def _folders() -> tuple[Path, Path | None]:
    """Returns the cache folder, and a fallback to build in if the cache is read-only.

    A cache folder that the user chose has no fallback.
    """
    if chosen := os.environ.get(CACHE_VARIABLE):
        spare = os.environ.get(_SPARE_VARIABLE)
        return Path(chosen).expanduser().absolute(), Path(spare) if spare else None
    import platformdirs

    usual = platformdirs.user_cache_path("torchbench_native")
    return usual, Path(tempfile.gettempdir(), f"torchbench_native-{os.geteuid()}")


def cache_folder() -> Path:
    return _folders()[0]


def require_torch() -> None:
    system.require_linux()
    try:
        import torch
    except ImportError as error:
        cause = f"torch cannot be imported by {sys.executable} ({error})."
        raise BuildError(cause, "Run `pip install torch` in that environment.") from error
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        advice = "Install torch {}.{} or newer.".format(*OLDEST_TORCH)
        raise BuildError(f"torch {torch.__version__} is too old.", advice)


def find() -> Path | None:
    require_torch()
    name = recipe.file_name(recipe.module_name())
    # os.path.isfile, unlike Path.is_file, does not raise if we may not enter the folder.
    cache, spare = _folders()
    candidates = [Path(__file__).with_name(name), cache / name]
    candidates += [spare / name] if spare and _is_ours_alone(spare) else []
    return next(filter(os.path.isfile, candidates), None)


def build() -> Path:
    """Compiles the extension into the cache. It is safe to kill, and to run concurrently."""
    from filelock import FileLock

    require_torch()
    if missing := toolchain.problems():
        raise BuildError(" ".join(missing))
    folder = writable_cache()
    module = recipe.module_name()
    target = folder / recipe.file_name(module)
    print("Compiling the native timer for this torch (once, about a minute)...", file=sys.stderr)
    sys.stderr.flush()
    with FileLock(folder / f"{module}.lock"):
        if not target.is_file():
            _compile(folder, log=folder / f"{module}.log")
    return target


def writable_cache() -> Path:
    folder, spare = _folders()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if spare is not None:
            with contextlib.suppress(OSError):
                spare.mkdir(mode=0o700, exist_ok=True)
            if _is_ours_alone(spare):
                return spare
        cause = f"The build cache {folder} cannot be written ({error.strerror})."
        raise BuildError(cause, f"Set {CACHE_VARIABLE} to a writable folder.") from error
    return folder


def _compile(folder: Path, log: Path) -> None:
    with log.open("wb") as output:
        finished = subprocess.run(
            [sys.executable, recipe.__file__, "build", str(folder)],
            env=toolchain.build_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            check=False,
        )
    if finished.returncode == 0:
        log.unlink()
        return
    lines = log.read_text(errors="replace").splitlines() or ["no output"]
    cause = next((line for line in lines if "error:" in line), lines[-1]).strip()
    advice = f"Building needs a C++20 compiler (GCC 11 or newer). The full output is in {log}."
    raise BuildError(f"The native timer did not compile: {cause[:300]}.", advice)


def open_extension() -> ModuleType:
    path = find() or build()
    spec = importlib.util.spec_from_file_location(recipe.module_name(), path)
    assert spec is not None and spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        cause = f"The native timer cannot be opened: {error}."
        raise BuildError(cause, f"Delete {path} to rebuild it.") from error
    return module
