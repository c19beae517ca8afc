"""--setup: the user's command that builds a revision."""

import contextlib
import filecmp
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from torchbench_native.errors import ModelError, UsageError
from torchbench_native.models.checkouts.checkout import Checkout
from torchbench_native.models.checkouts.checkout_imports import variables_for
from torchbench_native.workflows.revisions import git

_INSTALLS = re.compile(
    r"\b(pip[\d.]*|poetry|pdm|conda|flit)\s+(-\S+\s+)*install\b(?!.*--target)"
    r"|\buv\s+sync\b|\bsetup\.py\s+(\S+\s+)*?(install|develop)\b"
)
_NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".hip", ".pyx", ".rs")
_LINES_SHOWN = 10


def refuse_installing(command: str) -> None:
    if _INSTALLS.search(command):
        cause = "--setup would install a temporary revision into your environment, for both sides."
        advice = "Build in place, as with `python setup.py build_ext --inplace`. "
        raise UsageError(cause, advice + "Python code needs no install.")


def native_sources_differ(root: Path, working_tree: Path) -> bool:
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    sources = [
        str(e.relative_to(root)) for e in paths if e.suffix in _NATIVE_SUFFIXES and e.is_file()
    ]
    _, different, missing = filecmp.cmpfiles(root, working_tree, sources, shallow=False)
    return bool(different or missing)


def build(command: str, checkout: Checkout, folder: Path, timeout: float | None) -> None:
    label = checkout.label
    variables = {"TORCHBENCH_WORKING_TREE": checkout.working_tree, "PWD": str(folder)}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env=git.environment() | variables | variables_for(checkout),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # so that its children can be killed before timing starts
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            cause = f"--setup took over {timeout:g} s {label}, and was stopped."
            raise ModelError(cause, "If it is only slow, raise --timeout.") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()[-_LINES_SHOWN:]
            advice = "The command runs in a copy of that revision, without .git or large untracked "
            advice += "files. Those are in $TORCHBENCH_WORKING_TREE."
            raise ModelError(f"--setup failed {label}, with status {status}.", advice, lines)
