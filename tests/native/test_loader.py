import shutil
import tempfile

import pytest
import torch

from torchbench_native import BuildError
from torchbench_native._native import loader, recipe, toolchain


@pytest.fixture
def nothing_built(tmp_path, monkeypatch):
    monkeypatch.setenv(loader.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "__version__", "2.99.0")


def test_the_name_follows_torch_and_the_sources(tmp_path, monkeypatch):
    original = recipe.module_name()
    copy = shutil.copytree(recipe.source_root(), tmp_path / "csrc")
    monkeypatch.setattr(recipe, "source_root", lambda: copy)
    assert recipe.module_name() == original
    (copy / "core/clock.h").write_text("// edited")
    edited = recipe.module_name()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    assert len({original, edited, recipe.module_name()}) == 3


def test_missing_compiler(nothing_built, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BuildError, match=r"No C\+\+ compiler.*apt install g\+\+"):
        loader.open_extension()


def test_missing_python_header(nothing_built, monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "python_header", lambda: tmp_path / "Python.h")
    with pytest.raises(BuildError, match=r"Python\.h is missing.*-dev"):
        loader.open_extension()


def test_a_failed_build_names_its_log_and_leaves_no_binary(nothing_built, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(BuildError, match=r"did not compile.*\.log"):
        loader.open_extension()
    assert not list(loader.cache_folder().glob("*.so"))


def test_a_damaged_binary(nothing_built):
    (loader.writable_cache() / recipe.file_name(recipe.module_name())).write_bytes(b"junk")
    with pytest.raises(BuildError, match="Delete"):
        loader.open_extension()


def test_a_read_only_home_builds_among_the_temporary_files(nothing_built, monkeypatch, tmp_path):
    monkeypatch.delenv(loader.CACHE_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")  # not even root can write there
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spare = loader.writable_cache()
    (built := spare / recipe.file_name(recipe.module_name())).touch()
    assert spare.parent == tmp_path and loader.find() == built
    spare.chmod(0o777)  # now anyone could have put it there
    assert loader.find() is None
    with pytest.raises(BuildError, match=loader.CACHE_VARIABLE):
        loader.writable_cache()


def test_an_old_torch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0+cpu")
    with pytest.raises(BuildError, match="too old"):
        loader.find()


def test_the_stub_names_what_the_extension_has():
    import ast

    from torchbench_native._native import core

    stub = ast.parse(recipe.Path(recipe.__file__).with_name("core.pyi").read_text())
    declared = {node.name for node in stub.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    assert declared == {name for name in dir(core) if not name.startswith("_")}
