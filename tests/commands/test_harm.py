"""A script is the user's real job, so measuring it must leave their files and machine alone."""

import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from user_scripts import BY_HAND, QUICK, write

import torchbench_native as tb

IMPORTS = "import io, os, pathlib, shutil, sqlite3, subprocess, sys, tarfile, tempfile\n"
# Each also checks that the script sees its own change, as it would without us.
CHANGES = {
    "overwrite": "open('old/a', 'w').write('x'); assert open('old/a').read() == 'x'",
    "append": "open('old/a', 'a').write('x'); assert open('old/a').read() == 'Ax'",
    "pathlib": "(p := pathlib.Path('old/a')).write_bytes(b'xy'); assert p.stat().st_size == 2",
    "through a link": "open('link', 'w').write('x'); assert open('old/a').read() == 'x'",
    "new hard link": "os.link('old/a', 'h'); open('h', 'w').write('x'); os.unlink('h')",
    "link in place of a file": "os.remove('old/a'); os.link('old/deep/b', 'old/a');"
    "open('old/a', 'a').write('x'); assert open('old/a').read() == 'Bx'",
    "clear a folder twice": "shutil.rmtree('old'); os.mkdir('old'); shutil.rmtree('old')",
    "descriptor": "os.write(os.open('old/a', os.O_RDWR), b'x'); assert open('old/a').read() == 'x'",
    "truncate": "os.truncate('old/a', 0); assert not open('old/a').read()",
    "delete": "os.remove('old/a'); assert os.listdir('old') == ['deep']",
    "replace": "open('t', 'w').write('x'); os.replace('t', 'old/a');"
    "assert open('old/a').read() == 'x'",
    "rotate": "os.rename('old/a', 'b');"
    "assert open('b').read() == 'A' and not os.path.exists('old/a')",
    "copy": "shutil.copy('old/deep/b', 'old/a'); assert open('old/a').read() == 'B'",
    "clear a folder": "shutil.rmtree('old'); os.mkdir('old'); assert not os.listdir('old')",
    "move a folder": "shutil.move('old', 'new'); assert open('new/deep/b').read() == 'B'",
    "point a link elsewhere": "os.unlink('link'); os.symlink('old/deep/b', 'link');"
    "assert open('link').read() == 'B'",
    "tar": "tarfile.open('old/a', 'w').close(); assert tarfile.is_tarfile('old/a')",
    "database": "sqlite3.connect('runs.db').executescript('drop table runs')",
    "child": "subprocess.run([sys.executable, '-c', 'open(\"old/a\", \"w\")'], check=True)",
    "child with sys.path": "subprocess.run([sys.executable, '-c', 'open(\"old/a\", \"w\")'],"
    "env=os.environ | {'PYTHONPATH': os.pathsep.join(sys.path)}, check=True)",
    "a compiler's folder": "d = tempfile.mkdtemp(); subprocess.run(['touch', d + '/a.o']);"
    "shutil.rmtree(d); assert not os.path.exists(d)",
    "unredirected": "\ntry: io.FileIO('old/a', 'w')\nexcept PermissionError: pass",
}  # fmt: skip


@pytest.fixture
def files(tmp_path):
    Path("old/deep").mkdir(parents=True)
    Path("old/a").write_text("A")
    Path("old/deep/b").write_text("B")
    Path("link").symlink_to("old/a")
    sqlite3.connect("runs.db").executescript("create table runs (loss)")
    paths = [Path(each) for each in ("old/a", "old/deep/b", "link", "runs.db")]
    return lambda: [(each.read_bytes(), each.lstat().st_mtime_ns) for each in paths]


def test_a_file_in_shared_memory_stays_as_it_was(tmp_path):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        words = write(tmp_path, f"open({file.name!r}, 'w').write('x')", parts=IMPORTS)
        tb.benchmark(tb.Command(words), iterations=0)
        assert not Path(file.name).read_bytes()


def test_a_script_without_a_loop_never_finds_its_own_earlier_output(tmp_path):
    words = write(tmp_path, "open('result', 'x')", parts=IMPORTS)
    assert tb.benchmark(tb.Command(words), iterations=2).summary.n == 2


@pytest.mark.parametrize("change", CHANGES)
def test_existing_files_stay_as_they_were(change, files, tmp_path):
    before, words = files(), write(tmp_path, CHANGES[change], parts=IMPORTS)
    (found,) = tb.benchmark(tb.Command(words), iterations=0).benchmarks
    assert files() == before
    assert not any(each.startswith("/") for each in found.metrics.get("files_kept", ()))


def test_writes_can_be_allowed(files, tmp_path, cli):
    words = write(tmp_path, CHANGES["overwrite"], parts=IMPORTS)
    assert "may overwrite" in cli("run", "--iter=1", "--allow-writes", "--", *words).message
    assert Path("old/a").read_text() == "x"


def test_new_files_are_listed_and_trackers_are_off(tmp_path, cli):
    body = """
    os.mkdir('run'); open('run/log', 'w'); open('note', 'w').write(os.environ['WANDB_MODE'])
    open('temporary', 'w').write(tempfile.mkdtemp())
    """
    outcome = cli("run", "--iter=2", "--", *write(tmp_path, body, parts=IMPORTS))
    assert "Files made: note, run/, temporary\n" in outcome.out
    assert Path("note").read_text() == "disabled"
    assert not Path(Path("temporary").read_text()).exists()


def test_a_failure_shows_the_end_of_the_log_without_secrets(tmp_path, cli):
    words = write(
        tmp_path, "print('early'); print(sys.argv); raise OSError('no data')", parts=IMPORTS
    )
    secrets = ["--api-key", "swordfish1", "--hf-token=marlin22", "--db", "pg://me:halibut3@host/db"]
    outcome = cli("run", "--", *words, *secrets, "--max-tokens", "512", "--debug")
    assert outcome.status == 3 and "OSError: no data" in outcome.err and "early" in outcome.err
    assert "--max-tokens 512 --debug" in outcome.err
    assert not any(each in outcome.err for each in ("swordfish1", "marlin22", "halibut3"))


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


SAVES = """
import atexit, signal, subprocess, safetensors.torch
def save(*_):
    open("saved on the way out", "w")
atexit.register(save), signal.signal(signal.SIGTERM, save)
helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
torch.save(torch.ones(2), "best.pt")
safetensors.torch.save_file({"w": torch.ones(2)}, "best.safetensors")
assert torch.load("best.pt").sum() == safetensors.torch.load_file("best.safetensors")["w"].sum()
open("processes", "w").write(f"{os.getpid()} {helper.pid}")
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_checkpoints_survive_and_nothing_is_left_running(is_killed, tmp_path):
    for name in ("best.pt", "best.safetensors"):
        Path(name).write_text("the best so far")
    (temporary := tmp_path / "tmp").mkdir()
    flags = ["--iter=10000000"] if is_killed else map(str, QUICK)
    words = ["-m", "torchbench_native", "run", *flags, "--", *write(tmp_path, SAVES + BY_HAND)]
    with subprocess.Popen([sys.executable, *words], env=os.environ | {"TMPDIR": temporary}) as tool:
        if is_killed:
            wait_until(lambda: Path("processes").exists() and Path("processes").read_text())
            tool.kill()
    assert tool.returncode == (-signal.SIGKILL if is_killed else 0)
    wait_until(lambda: not any(map(is_running, Path("processes").read_text().split())))
    wait_until(lambda: not [*temporary.glob("torchbench-*")])
    assert {each.read_text() for each in tmp_path.glob("best.*")} == {"the best so far"}
    assert not Path("saved on the way out").exists()


def test_a_fork_that_has_not_registered_is_not_taken_for_an_unguarded_python(tmp_path):
    body = (
        "import ctypes\nif not ctypes.PyDLL(None).fork(): time.sleep(2); os._exit(0)\nos.wait()\n"
    )
    assert tb.benchmark(tb.Command(write(tmp_path, body + BY_HAND)), iterations=2).summary.n == 2


def test_a_python_that_cannot_be_guarded_is_stopped(tmp_path, cli):
    Path("best.pt").write_text("the best so far")
    python, script = write(tmp_path, "time.sleep(5); open('best.pt', 'w')")
    outcome = cli("run", "--", python, "-E", script)
    assert outcome.status == 2 and "without -I, -E or -S" in outcome.message
    assert Path("best.pt").read_text() == "the best so far"
