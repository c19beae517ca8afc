"""Each side's output is a number in its own copy of the code, so the gap shows which ran."""

import os
import shutil
import subprocess
import sys
import tempfile

import markupsafe._speedups
import pytest
import torch
from projects import BRIEFLY, MODEL, Project, layers
from torch.jit._script import script

import torchbench_native as tb

EXPORT = """
import importlib.util, shutil
shutil.copyfile(importlib.util.find_spec("ours.layers").origin, "made.py")
"""


@pytest.fixture
def against(cli):
    def run(revision="HEAD", *flags, model="model.py:build"):
        return cli("compare", model, f"--against={revision}", *BRIEFLY, "--format=json", *flags)

    return run


def gap(outcome):
    return outcome.json["comparisons"][0]["output_difference"]["max_abs"]


def codes(outcome):
    return {each["code"] for each in outcome.json["notices"]}


def refusal(outcome):
    assert (outcome.status, outcome.out) == (2, ""), outcome.err
    return outcome.message


@pytest.fixture
def search_path(monkeypatch):
    return lambda folder: monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def package(project):
    """In a src layout. The working tree gives 5 more than HEAD."""
    project.write({"src/ours/__init__.py": "", "pyproject.toml": ""})
    project.start("ours.layers", "src/ours/layers.py", value=2)
    project.write({"src/ours/layers.py": layers(7)})
    return project


def test_uncommitted_work_fails_the_gate_and_nothing_is_touched(project, cli, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    head = project.start(ms=2)
    project.write({"layers.py": layers(ms=1)})
    project.git("stash")
    project.write({"layers.py": layers(ms=30), "notes.txt": "staged"})
    project.git("add", "notes.txt")
    os.utime("model.py")  # which `git status` would note in the index
    before = project.snapshot()
    flags = "--input=1x2", "--iter=24", "--layers", "--strict", "-o", "../result.json"
    outcome = cli("compare", "model.py:build", "--against", "main", *flags)
    assert outcome.status == 1 and project.snapshot() == before
    result = tb.read("../result.json")
    (comparison,) = result.comparisons
    assert (comparison.verdict, comparison.layers[0].path) == ("slower", "wait")
    assert comparison.baseline == f"model.py:build at main ({head[:7]})"
    facts = [(e.model["git_commit"], e.model["uncommitted_changes"]) for e in result.benchmarks]
    assert facts == [(head, False), (head, True)]


def test_two_revisions_and_their_merge_base(project, against):
    project.start(value=1)
    project.git("checkout", "-b", "topic")
    project.commit({"layers.py": layers(10)})
    project.git("checkout", "main")
    project.commit({"layers.py": layers(4)})
    project.write({"layers.py": "raise SystemExit"})
    assert [gap(against(each)) for each in ("main..topic", "main...topic")] == [6, 9]


def test_from_python_and_with_no_change(project):
    project.start()
    result = tb.compare("model.py:build", against="HEAD", inputs="1x2", iterations=2, processes=1)
    assert "same_code" in {each.code for each in result.notices}
    with pytest.raises(tb.UsageError, match="exists only in this one"):
        tb.compare(torch.nn.ReLU(), against="HEAD", inputs="1x2")


def test_a_src_layout_that_is_not_installed(package, against):
    outcome = against()
    assert gap(outcome) == 5 and "same_code" not in codes(outcome)


def test_a_module_on_the_search_path(package, against, search_path):
    package.git("mv", "model.py", "src/ours/model.py")
    package.commit({"src/ours/layers.py": layers(3)})
    package.write({"src/ours/layers.py": layers(7)})
    search_path(package.root / "src")
    assert gap(against(model="ours.model:build")) == 4


@pytest.mark.parametrize(
    "how", [["-e"], ["--config-settings=editable_mode=strict", "-e"], []], ids=str
)
def test_a_project_that_pip_installed(project, against, how):
    """In a folder of another name, which makes setuptools install an import hook."""
    settings = "import setuptools\nsetuptools.setup(name='ours', packages=['ours'], package_dir={})"
    folder = "sources" if how else "ours"
    project.write({"setup.py": settings.format({"ours": folder}), f"{folder}/__init__.py": ""})
    project.write({".gitignore": ".venv\nbuild\n*.egg-info"})
    project.start("ours.layers", f"{folder}/layers.py", value=2)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    ours = [each for each in sys.path if each.endswith("-packages")]
    (site,) = project.root.glob(".venv/lib/*/site-packages")
    (site / "outer.pth").write_text("\n".join(ours))
    install = ".venv/bin/python", "-m", "pip", "install", "--no-build-isolation", "--no-index"
    subprocess.run([*install, *how, "."], check=True, capture_output=True)
    project.write({f"{folder}/layers.py": layers(7)})
    assert gap(against("HEAD", "--python", ".venv")) == 5
    project.write({"exported.py": MODEL.format(module="made"), "made.py": layers(7)})
    project.write({"tools/export.py": EXPORT})
    setup = '"$TORCHBENCH_WORKING_TREE/.venv/bin/python" tools/export.py'
    assert gap(against("HEAD", "--setup", setup, model="exported.py:build")) == 5
    if not how:  # pip's copy, with no package of that name in the tree to take its place
        project.git("mv", "ours", "sources")
        assert "imported the module ours from" in refusal(against("HEAD", "--python", ".venv"))


def test_a_python_that_the_model_starts_has_the_same_revision(package, against, search_path):
    asks = "import ours.layers as it; print(it.Wait()(0))"
    model = "import subprocess, sys, ours\n"
    model += f"value = int(subprocess.check_output([sys.executable, '-c', {asks!r}]))\n"
    package.write({"asking.py": model + "build = lambda x: x * 0 + value"})
    search_path(package.root / "src")
    assert gap(against(model="asking.py:build")) == 5


def test_setup_keeps_the_environments_sitecustomize(package, against, search_path, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("ours = 1")
    search_path(site)
    assert (
        gap(against("HEAD", "--setup", f"{sys.executable} -c 'from sitecustomize import ours'"))
        == 5
    )


def test_a_whole_path_in_the_code_leads_to_each_sides_own_copy(project, against):
    search = f"import sys; sys.path.insert(0, {str(project.root / 'parts')!r})"
    project.commit(
        {"model.py": search + MODEL.format(module="layers"), "parts/layers.py": layers(2)}
    )
    project.write({"parts/layers.py": layers(7)})
    assert gap(against()) == 5


def test_a_copy_elsewhere_is_refused(package, against, search_path, tmp_path):
    search_path(shutil.copytree("src", tmp_path / "clone"))
    assert "both sides would run the same code" in refusal(against())


def test_code_that_python_imports_at_its_start_is_refused(package, against, search_path, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import ours")
    search_path(tmp_path)
    search_path(package.root / "src")
    assert "imported the module ours from" in refusal(against())


def test_a_model_that_uses_nothing_tracked_is_refused(project, against):
    project.commit({"README": ""})
    project.write({"model.py": MODEL.format(module="layers"), "layers.py": layers()})
    assert "would be compared with itself" in refusal(against())


def test_untracked_files_come_from_the_working_tree(project, against, tmp_path):
    reads = "sum(int(open(each).read()) for each in ('../w', '../weights/w', '../../w', 'tracked'))"
    project.commit({"nets/layers.py": layers(reads), "nets/tracked": "2", ".gitignore": "weights"})
    project.write({"w": "1", "weights/w": "1", "../w": "1", "nets/tracked": "7"})
    beside = "import pathlib, sys; sys.path.insert(0, str(pathlib.Path(__file__).resolve().parent))"
    project.write({"nets/model.py": beside + MODEL.format(module="layers")})
    os.chdir("nets")
    assert gap(against()) == 5


def test_an_untracked_folder_of_scripts_sees_each_sides_own_files(project, against):
    config = "pathlib.Path(__file__).resolve().parents[1] / 'config'"
    model = f"import pathlib, layers\nbuild = lambda x: x * 0 + int(({config}).read_text())"
    project.commit({"layers.py": "open('layers/weights')", "config": "2"})
    project.write({"bench/model.py": model, "layers/weights": "", "config": "7"})
    assert gap(against(model="bench/model.py:build")) == 5


def test_a_tracked_model_file_differs_and_tracked_inputs_do_not(project, cli):
    def save(weight, fed):
        layer = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.constant_(layer.weight, weight)
        script(layer).save("model.pt")
        torch.save(torch.full((1, 1), fed), "x.pt")

    save(2, 100.0)
    project.commit()
    save(7, 3.0)
    flags = "--against=HEAD", "--iter=2", "--processes=1", "--format=json"
    assert gap(cli("compare", "model.pt", "--input=x.pt", *flags)) == 15
    assert (
        cli("compare", "model.pt", "--phase=load", *flags).json["comparisons"][0]["phase"] == "load"
    )


def test_setup_builds_the_revision_and_not_the_working_tree(project, against):
    project.write({".gitignore": "layers.py\nout\nextra", "source": layers(2)})
    project.start(value=7)
    project.write({"out/log": "ours", "extra": "# untracked"})
    project.write({"../beside": "ours"})
    before = project.snapshot()
    setup = "cat source extra > layers.py; date > out/log; date > ../beside"
    assert gap(against("HEAD", "--setup", setup)) == 5
    assert (project.root / "../beside").read_text() == "ours"
    assert project.snapshot() == before
    failed = against("HEAD", "--setup", "echo no compiler; exit 9")
    assert failed.status == 3 and "status 9" in failed.err and "no compiler" in failed.err
    assert "into your environment" in refusal(
        against("HEAD", "--setup", "python -m pip -q install -e .")
    )


def test_a_build_that_both_sides_share_gets_a_notice(project, against):
    project.commit({"model.py": MODEL.format(module="layers"), ".gitignore": "*.so"})
    project.commit({"layers.py": "import _speedups" + layers()})
    shutil.copy(markupsafe._speedups.__file__, project.root)  # any extension module will do
    project.commit({"kernel.c": ""})
    assert "shared_build" not in codes(against())
    project.write({"kernel.c": "// changed"})
    assert "shared_build" in codes(against())
    assert "Have --setup build that" in refusal(against("HEAD", "--setup=true"))


def test_a_submodule_is_at_each_revisions_own_commit(project, against, tmp_path):
    inner = Project(tmp_path / "inner")
    old, _ = inner.commit({"layers.py": layers(2)}), inner.commit({"layers.py": layers(7)})
    project.git("submodule", "add", inner.root, "parts")
    project.git("-C", "parts", "checkout", old)
    project.commit({"model.py": MODEL.format(module="parts.layers")})
    project.git("-C", "parts", "checkout", "main")
    before = project.snapshot()
    assert gap(against()) == 5 and project.snapshot() == before
    project.git("update-index", "--cacheinfo", f"160000,{'1' * 40},parts")
    project.git("commit", "-m", "A commit that nobody has")
    assert "The submodule parts lacks 1111111" in refusal(against())


def test_lfs_without_its_program(project, against, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"
    project.write({".gitattributes": "w filter=lfs", "w": pointer})
    project.start()
    project.commit({"layers.py": "open('w').close()" + layers()})
    project.write({"w": "7"})
    assert "Git LFS gave only a pointer for w" in refusal(against())


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_lfs(project, against):
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "w")
    project.write({"w": "2"})
    project.start(value="int(open('w').read())")
    project.write({"w": "7"})
    assert gap(against()) == 5


def test_mistakes_get_a_sentence(project, against, cli, tmp_path):
    project.commit({"README": ""})
    project.start()
    assert "git knows no revision 'mian'" in refusal(against("mian"))
    assert "git knows no revision '--all'" in refusal(against("--all"))
    assert "model.py does not exist at HEAD~1" in refusal(against("HEAD~1"))
    assert "one model, not 2" in refusal(against("HEAD", "model.py:build"))
    assert "Add --against" in refusal(cli("compare", "--demo", "--setup", "make"))
    project.git("clone", "--depth=1", project.root.as_uri(), tmp_path / "shallow")
    os.chdir(tmp_path / "shallow")
    assert "git fetch --unshallow" in refusal(against("HEAD~1"))
    shutil.rmtree(".git")
    assert "is not in a readable git working tree" in refusal(against())


def test_checkouts_are_deleted_and_so_are_those_of_a_killed_run(
    project, against, monkeypatch, tmp_path
):
    project.start()
    (abandoned := tmp_path / "tmp/torchbench-revisions-old").mkdir(parents=True)
    (abandoned / "lock").touch()
    os.utime(abandoned / "lock", (0, 0))
    monkeypatch.setattr(tempfile, "tempdir", str(abandoned.parent))
    assert against().status == 0
    assert not [*abandoned.parent.glob("torchbench-*")]


def test_a_suite_compares_every_case(project, cli):
    suite = (
        'input = "1x2"\nmeasure = ["run", "count"]\nbatch_size = [1, 2]\niter = 3\nprocesses = 1\n'
    )
    project.write({"suite.toml": suite + '[[model]]\nname = "net"\npath = "model.py:build"'})
    head = project.start(value=2)
    for value in (7, 9):  # and resuming takes nothing from before a change
        project.write({"layers.py": layers(value)})
        document = cli("suite", "suite.toml", "--against=HEAD", "--resume", "--format=json").json
        found = [
            (e["candidate"], e["output_difference"]["max_abs"]) for e in document["comparisons"]
        ]
        assert found == [(f"net run input=1x2 batch={size}", value - 2) for size in (1, 2)]
    assert (
        document["comparisons"][0]["baseline"] == f"net at HEAD ({head[:7]}) run input=1x2 batch=1"
    )
    assert not any("error" in each for each in document["benchmarks"])
