"""Ships the C++ sources in every wheel, and compiles them too when the user's torch is at hand.

torch is no build requirement: pip's isolated build would download another, of several GB, and
compile against the wrong one. Without torch here, the extension is compiled on first use.
"""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
NATIVE = ROOT / "torchbench_native" / "_native"
toolchain = runpy.run_path(str(NATIVE / "toolchain.py"))


def users_environment() -> dict[str, str]:
    """pip isolates a build through these variables; the interpreter itself is the user's."""
    environment: dict[str, str] = toolchain["build_environment"]()
    if "pip-build-env" in environment.get("PYTHONPATH", ""):
        del environment["PYTHONPATH"]
        environment.pop("PYTHONNOUSERSITE", None)
    return environment


def can_compile() -> bool:
    probe = "import importlib.util as u, sys; sys.exit(u.find_spec('torch') is None)"
    has_torch = subprocess.call([sys.executable, "-c", probe], env=users_environment()) == 0
    return sys.platform == "linux" and has_torch and not toolchain["problems"]()


class CopySources(build_py):
    def run(self) -> None:
        super().run()
        package = Path(self.build_lib, "torchbench_native")
        shutil.rmtree(package / "csrc", ignore_errors=True)
        shutil.copytree(ROOT / "csrc", package / "csrc")
        for left_by_an_earlier_build in package.glob("_native/_core_*"):
            left_by_an_earlier_build.unlink()


class CompileWithRecipe(build_ext):
    def run(self) -> None:
        if self.editable_mode:
            return  # the sources are about to change; the first use compiles them
        folder = NATIVE if self.inplace else Path(self.build_lib, NATIVE.relative_to(ROOT))
        os.makedirs(folder, exist_ok=True)
        command = [sys.executable, str(NATIVE / "recipe.py"), "build", str(folder)]
        if subprocess.call(command, env=users_environment()) != 0:
            # pip hides a build's output. The first use tries again and explains a failure.
            self.warn("the native timer did not compile; it will be compiled on first use")

    def get_output_mapping(self) -> dict[str, str]:
        return {}


# The recipe names the binary. This entry only marks the wheel as specific to its platform.
marker = Extension("torchbench_native._native._core", sources=[])
setup(
    ext_modules=[marker] if can_compile() else [],
    cmdclass={"build_py": CopySources, "build_ext": CompileWithRecipe},
)
