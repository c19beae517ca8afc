"""The words and the environment variables with which a command is started."""

import os
import shlex
import shutil
from pathlib import Path

from torchbench_native._native import loader, toolchain
from torchbench_native.host.scripts.messages import LAUNCH_VARIABLE
from torchbench_native.models.checkouts.checkout import Checkout, relative_to
from torchbench_native.sources.command import Command
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax.programs import ASSIGNMENT

_STARTUP = str(Path(__file__).with_name("startup"))
# Each keeps an experiment tracker from recording a run on its server.
_TRACKERS = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate")
# It looks for the program as it runs, because a wrapper may have activated another environment.
_SHIM = """#!/bin/sh
set -f
IFS=:
for folder in $PATH; do
    if [ "$folder" != {shims} ] && [ -f "$folder/{name}" ] && [ -x "$folder/{name}" ]; then
        PYTHONPATH={startup}"${{PYTHONPATH:+:$PYTHONPATH}}" exec "$folder/{name}" "$@"
    fi
done
echo "{name}: not found" >&2
exit 127
"""
_MALLOC_SETTINGS = ("MALLOC_TRIM", "MALLOC_TOP_PAD", "MALLOC_MMAP", "glibc.malloc", "LD_PRELOAD")


def sets_up_malloc(command: Command) -> bool:
    """Whether the user has configured or replaced malloc, in the command or around it."""
    texts = [*command.words, *os.environ, os.environ.get("GLIBC_TUNABLES", "")]
    return any(name in text for name in _MALLOC_SETTINGS for text in texts)


def _add_shims(folder: Path, path: str) -> str:
    """Returns a PATH whose launchers bring the agent back, if a wrapper replaces PYTHONPATH."""
    (shims := folder / "bin").mkdir()
    for name in _LAUNCHERS:
        if shutil.which(name, path=path):
            text = _SHIM.format(
                shims=shlex.quote(str(shims)), startup=shlex.quote(_STARTUP), name=name
            )
            (shims / name).write_bytes(os.fsencode(text))
            (shims / name).chmod(0o700)
    return os.pathsep.join([str(shims), path])


def _in_checkout(word: str, checkout: Checkout) -> str:
    """Moves a tracked file's absolute path to the checkout. A relative one needs no moving."""
    inside = relative_to(checkout.working_tree, word) if os.path.isabs(word) else None
    if inside is None or checkout.is_untracked(inside):
        return word
    return moved if os.path.exists(moved := checkout.counterpart(word)) else word


def working_folder(spec: ModelSpec) -> str:
    folder = os.path.abspath(spec.process.folder or os.curdir)
    if spec.checkout is not None:
        os.makedirs(folder := spec.checkout.counterpart(folder), exist_ok=True)
    return folder


def words_and_variables(spec: ModelSpec, folder: Path) -> tuple[list[str], dict[str, str]]:
    assert isinstance(spec.source, Command)
    words, variables = [*spec.source.words], {"KINETO_LOG_LEVEL": "6", **os.environ}
    if words[0] == "env" and words[1:] and not words[1].startswith("-"):
        del words[0]
    while words[1:] and ASSIGNMENT.match(words[0]):
        name, _, variables[name] = words.pop(0).partition("=")
    if spec.checkout is not None:
        words = [_in_checkout(each, spec.checkout) for each in words]
        in_working_tree = os.path.join(spec.process.folder or "", words[0])
        is_missing = not os.path.exists(os.path.join(working_folder(spec), words[0]))
        if os.sep in words[0] and is_missing:  # an environment inside the project
            words[0] = os.path.abspath(in_working_tree)
    path = variables.get("PATH", os.defpath)
    if os.sep not in words[0]:
        words[0] = shutil.which(words[0], path=path) or words[0]
    if threads := spec.process.threads:
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    variables |= _TRACKERS | loader.cache_variables()
    variables |= {
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}",
        "PYTHONUNBUFFERED": "1",  # the script is killed, which would lose the end of its log
        "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, variables.get("PYTHONPATH")])),
        "PATH": _add_shims(folder, path),
        LAUNCH_VARIABLE: str(folder),
    }
    variables.setdefault(toolchain.NINJA_FOLDER_VARIABLE, toolchain.ninja_folder() or "")
    return [os.path.expanduser(words[0]), *words[1:]], variables
