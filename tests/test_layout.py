"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import collections
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torchbench_native

PACKAGE = Path(torchbench_native.__file__).parent
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
DATA = Path(__file__).parent / "data"
MAIN = "from torchbench_native.cli.main import main; sys.exit(main())"


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def nodes(kind):
    for name, text in SOURCES.items():
        yield from ((name, node) for node in ast.walk(ast.parse(text)) if isinstance(node, kind))


def test_private_torch_names_stay_in_their_files():
    found = files_with(r"torch(\.\w+)*\._[a-zA-Z]")
    # torch_load.py reads a pickle's names without torch.
    assert {name for name in found if not name.startswith("models/torch_private/")} == {
        "runtimes/weights/torch_load.py"
    }


def test_no_folder_but_cli_has_more_than_16_files():
    counts = collections.Counter(Path(name).parent for name in SOURCES)
    assert {str(folder) for folder, count in counts.items() if count > 16} == {"cli"}


def test_linux_calls_stay_in_their_file():
    calls = "sched_[gs]etaffinity|fcntl|import resource|CDLL|posix_fadvise|fdatasync|getloadavg"
    # The tuning step is text for the user's own program, which does not import this package.
    assert files_with(rf'"/(proc|sys|dev)\b|{calls}') == {"system.py", "tuning/general/malloc.py"}


def test_every_class_says_what_it_is_for():
    assert [(name, n.name) for name, n in nodes(ast.ClassDef) if not ast.get_docstring(n)] == []


def test_no_product_or_empty_loop_stands_in_for_an_if():
    def is_a_condition(node):
        called = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("bool", "any")
        return (
            called or isinstance(node, ast.Compare) or isinstance(getattr(node, "op", 0), ast.Not)
        )

    products = [(name, n) for name, n in nodes(ast.BinOp) if isinstance(n.op, ast.Mult)]
    found = [
        (name, n.lineno) for name, n in products if any(map(is_a_condition, (n.left, n.right)))
    ]
    for name, loop in nodes(ast.For):
        if isinstance(loop.iter, ast.IfExp) and ast.unparse(loop.iter.orelse) in ("()", "[]"):
            found.append((name, loop.lineno))
    assert found == []


def test_workers_need_none_of_our_dependencies():
    ours = ["cloudpickle", "filelock", "jinja2", "msgspec", "ninja", "platformdirs", "rich"]
    in_workers = ("host/", "models/", "runtimes/", "sources/", "workflows/replica_process")
    modules = [name[:-3].replace("/", ".") for name in SOURCES if name.startswith(in_workers)]
    code = f"import sys, torch; sys.modules.update(dict.fromkeys({ours}))\n"
    code += "".join(f"import torchbench_native.{name}\n" for name in [*modules, "processes.server"])
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "words",
    [
        "load --demo --iter 1",
        "load --demo --iter 1 --cold",
        "run --demo --iter 1 --warmup 0 --threads 1,2",
        "compare --demo --iter 1 --warmup 0 --layers",
        "formats --demo --only frozen --starts 1 --iter 1 --warmup 0",
    ],
)
def test_the_coordinator_imports_no_torch(words):
    code = f"import sys; sys.modules['torch'] = None; {MAIN}"
    subprocess.run([sys.executable, "-c", code, *words.split()], check=True, capture_output=True)


def elsewhere(*words):
    """As on Windows, which lacks the most. Other packages are imported first."""
    code = (
        "import os, signal, sys, ctypes, multiprocessing.connection, shutil, subprocess\n"
        "import jinja2, numpy, rich.console, sysconfig, tempfile, xlsxwriter\n"
        "sys.platform = 'win32'; sys.modules.update(fcntl=None, resource=None, torch=None)\n"
        "del signal.SIGHUP, signal.SIGPIPE, signal.SIGKILL, signal.SIGSTOP\n"
        "ctypes.CDLL.__init__ = None\n"
        "del os.fork, os.sched_getaffinity, os.geteuid, os.getloadavg, os.fdatasync, os.killpg\n"
    )
    command = [sys.executable, "-c", code + MAIN, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    "words",
    [
        *(f"{each} --demo" for each in ("load", "run", "compare", "count", "profile", "trace")),
        *("formats --demo", f"suite {DATA}/suite-3a73ee9/nightly.toml", "doctor", "build"),
    ],
)
def test_another_system_gets_one_sentence(words):
    done = elsewhere(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(r"error: Measuring needs Linux, and on win32 [^.]*\.\n", done.stderr)


def test_saved_files_are_read_on_another_system(tmp_path):
    assert "NET latency" in elsewhere("parse", DATA / "observer-logs/load.log").stdout
    files = [tmp_path / f"r.{suffix}" for suffix in ("html", "xlsx", "md", "json")]
    saved = DATA / "results-3a73ee9/run.json"
    assert "median" in elsewhere("report", saved, *(f"-o{each}" for each in files)).stdout
    assert all(each.stat().st_size for each in files)
    assert "Inconclusive: B takes" in elsewhere("compare", saved, saved).stdout
