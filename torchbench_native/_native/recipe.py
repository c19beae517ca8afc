"""How the extension is named and compiled, for setup.py, CMake and the first-use build alike.

Run as a script by the interpreter that has torch, so it imports nothing from the package:

    recipe.py build FOLDER    compile into FOLDER
    recipe.py describe        print the name and torch's paths as JSON
"""

import hashlib
import json
import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

# -g0 undoes the -g in Python's own flags, which would double the time and memory of the build.
# Up to 2.11, torch would ask for C++17.
FLAGS = ("-std=c++20", "-O2", "-g0", "-fvisibility=hidden")
SOURCE_FOLDERS = ("core", "runtime", "python")


def source_root() -> Path:
    """An installed package carries csrc/ inside; a checkout has it at the top."""
    package = Path(__file__).resolve().parent.parent
    return package / "csrc" if (package / "csrc").is_dir() else package.parent / "csrc"


def _files() -> list[Path]:
    root = source_root()
    found = (path for folder in SOURCE_FOLDERS for path in (root / folder).iterdir())
    return sorted(path for path in found if path.suffix in (".cpp", ".h"))


def module_name() -> str:
    """Changes with all that the binary depends on, so a stale one is never opened."""
    import torch

    build = (str(torch.__version__), torch.version.git_version, torch.compiled_with_cxx11_abi())
    digest = hashlib.sha256(repr((build, sysconfig.get_config_var("SOABI"), FLAGS)).encode())
    for path in _files():
        digest.update(path.name.encode() + path.read_bytes())
    return f"_core_{digest.hexdigest()[:16]}"


def file_name(module: str) -> str:
    return f"{module}{sysconfig.get_config_var('EXT_SUFFIX')}"


def _pybind11_includes() -> list[str]:
    """torch's own copy comes first: only that one is sure to share torch's registered types."""
    import torch

    if (Path(torch.__file__).parent / "include" / "pybind11").is_dir():
        return []
    import pybind11

    return [pybind11.get_include()]


def build(folder: Path) -> None:
    # Not cpp_extension.load(): that reuses a binary built for another torch, and hangs on the
    # lock that a killed build leaves.
    from setuptools import Distribution
    from torch.utils.cpp_extension import BuildExtension, CppExtension

    name = module_name()
    root = source_root()
    # A private copy with plain relative paths: ninja files trip over unusual characters.
    with tempfile.TemporaryDirectory(prefix="torchbench-build-") as workspace:
        os.chdir(workspace)
        shutil.copytree(root, "csrc")
        sources = [f"csrc/{path.relative_to(root)}" for path in _files() if path.suffix == ".cpp"]
        # These share torch's headers, and reading those is most of the time that each takes.
        # With the bindings among them, the build would need over 3 GB.
        together = [source for source in sources if not source.startswith("csrc/python/")]
        Path("together.cpp").write_text("".join(f'#include "{each}"\n' for each in together))
        extension = CppExtension(
            name,
            ["together.cpp", *(source for source in sources if source not in together)],
            include_dirs=[os.path.join(workspace, "csrc"), *_pybind11_includes()],
            extra_compile_args=list(FLAGS),
        )
        command = BuildExtension(Distribution({"ext_modules": [extension]}))
        command.build_lib = command.build_temp = workspace
        command.ensure_finalized()
        command.run()
        unfinished = folder / f"{name}.unfinished"
        shutil.copy(file_name(name), unfinished)
    os.replace(unfinished, folder / file_name(name))


def describe() -> dict[str, str]:
    """CMake asks here because find_package(Torch) fails on a CUDA wheel without a toolkit."""
    import torch

    home = Path(torch.__file__).parent
    includes = [home / "include", home / "include/torch/csrc/api/include", *_pybind11_includes()]
    return {
        "module": module_name(),
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "includes": ";".join(map(str, includes)),
        "python_include": sysconfig.get_path("include"),
        "libraries": str(home / "lib"),
        "abi": str(int(torch.compiled_with_cxx11_abi())),
    }


if __name__ == "__main__":
    if sys.argv[1] == "build":
        build(Path(sys.argv[2]).resolve())
    else:
        print(json.dumps(describe()))
