"""What a revision may read and write. Its code runs in a bare Python, as under --setup."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from projects import BRIEFLY

from torchbench_native.models.checkouts.checkout_files import files_read
from torchbench_native.models.checkouts.checkout_imports import variables_for
from torchbench_native.workflows.bisect.running import _why_stale
from torchbench_native.workflows.common.journal import FinishedGroup
from torchbench_native.workflows.revisions import untracked
from torchbench_native.workflows.revisions.checkouts import Checkouts
from torchbench_native.workflows.revisions.git import Repository


@pytest.fixture
def old(project):
    """Makes a checkout of HEAD."""
    project.commit({"tracked": ""})

    def make(setup=None):
        make.checkouts = Checkouts(Repository(project.root.resolve()), setup, None)
        return make.checkouts.revision(project.git("rev-parse", "HEAD"))

    yield make
    make.checkouts.close()


def run_in(checkout, code):
    command, variables = [sys.executable, "-c", code], os.environ | variables_for(checkout)
    done = subprocess.run(command, cwd=checkout.root, env=variables, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()


WRITES = """
import os, shutil
open("a", "w").write("theirs")
open("out/b", "a").write("+")
open("out/deep/new", "w")
os.remove("out/c")
os.rename("out/deep/d", "moved")
open("link", "w").write("theirs")
shutil.rmtree("out/deep")
print(open("out/b").read())
"""


@pytest.mark.parametrize("too_large", [False, True])
def test_writes_stay_in_the_revision(project, old, monkeypatch, too_large):
    if too_large:
        monkeypatch.setattr(untracked, "_MOST_COPIED_BYTES", 0)
        monkeypatch.setattr(untracked, "_MOST_FILES", 1)
    project.write(dict.fromkeys(["a", "e", "out/b", "out/c", "out/deep/d"], "mine"))
    os.symlink(project.root / "e", "link")
    before, checkout = project.snapshot(), old()
    assert run_in(checkout, WRITES) == "mine+"
    assert "in your working tree" in run_in(checkout, f"open({str(project.root / 'a')!r}, 'w')")
    assert project.snapshot() == before


NATIVE_WRITES = """
import contextlib, os, sqlite3, torch
build = torch.nn.ReLU
torch.save(1, "0.pt")
torch.jit.save(torch.jit.script(build()), "1.pt")
torch.jit.trace(build(), torch.ones(1)).save("2.pt")
torch.jit.script(build())._save_for_lite_interpreter("3.pt")
os.truncate("4.pt", 1)
sqlite3.connect("empty.db").execute("create table if not exists t (a)")
"""


def test_native_code_cannot_write_through_a_link(project, cli, monkeypatch):
    monkeypatch.setattr(untracked, "_MOST_COPIED_BYTES", -1)
    project.commit({"model.py": NATIVE_WRITES})
    mine = {f"{index}.pt": "mine" for index in range(5)} | {"empty.db": ""}
    project.write({"model.py": "from torch.nn import ReLU as build", **mine})
    project.write({"speed.md": "an earlier report"})
    outcome = cli("compare", "model.py:build", "--against=HEAD", *BRIEFLY, "-o", "speed.md")
    assert outcome.status == 0 and {name: Path(name).read_text() for name in mine} == mine


def test_a_folder_listed_outside_the_project_counts_as_read(old, tmp_path_factory):
    folder, checkout = tmp_path_factory.mktemp("shards"), old()
    run_in(checkout, f"import glob; glob.glob({str(folder / '*')!r})")
    assert str(folder) in files_read(checkout)


def test_a_revision_builds_its_own_cache_but_gets_what_it_just_opens(project, old, monkeypatch):
    project.commit({"kernel_cache/.gitkeep": ""})
    caches = [".cache/traced", "model.cache", "kernel_cache/k"]
    project.write(dict.fromkeys([*caches, ".cache/weights", ".cache/huggingface/w"], "mine"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(project.root / ".cache/triton"))
    code = f"import os; print(*map(os.path.exists, {[*caches, '.cache/huggingface/w']}), "
    code += "open('.cache/weights').read(), os.path.relpath(os.environ['TRITON_CACHE_DIR']))"
    assert run_in(old(), code) == "False False False True mine .cache/triton"


@pytest.mark.parametrize("place", ["tmp", "."])
def test_the_temporary_folder_may_be_in_the_repository(project, old, monkeypatch, place):
    project.write({"tmp/mine": ""})
    monkeypatch.setattr(tempfile, "tempdir", str(project.root / place))
    root = Path(old("test -e tmp/mine").root)
    assert {str(each.relative_to(root)) for each in root.rglob("*")} == {
        "tracked",
        "tmp",
        "tmp/mine",
    }


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_only_the_lfs_files_that_are_read_are_fetched(project, old, tmp_path):
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.dat", "*.pt")
    names = ["opened.dat", "built.dat", "named.pt", "unused.dat", "unused.pt"]
    project.commit({name: name for name in names} | {"model.py": "# named.pt"})
    project.git("init", "--bare", tmp_path / "remote")
    project.git("remote", "add", "origin", (tmp_path / "remote").as_uri())
    project.git("push", "origin", "main")
    shutil.rmtree(objects := project.root / ".git/lfs/objects")
    checkout = old("cp built.dat made")
    assert run_in(checkout, "print(open('opened.dat').read(), open('made').read())") == " ".join(
        names[:2]
    )
    assert {each.read_text() for each in objects.rglob("*") if each.is_file()} == set(names[:3])


READS = """
import os
os.listdir("parts"), os.path.exists("optional.json")
[open(each).read() for each in ("conf/a", "../beside", "absent")]
"""


@pytest.mark.parametrize(
    ("changed", "is_stale"),
    [
        *((each, True) for each in ("conf/a", "../beside", "absent", "optional.json", "parts/new")),
        *((each, False) for each in ("log", "result.json")),
    ],
)
def test_a_bisection_resumes_only_if_what_was_read_is_unchanged(project, old, changed, is_stale):
    project.commit({"model.py": READS})
    project.write(dict.fromkeys(["conf/a", "../beside", "log", "parts/first"], "1"))
    checkout = old()
    assert "'absent'" in run_in(checkout, "import model")
    saved = [FinishedGroup("key", None, old.checkouts.files_read_by(checkout))]
    assert _why_stale(saved) is None
    project.write({changed: "22"})
    assert bool(_why_stale(saved)) == is_stale
