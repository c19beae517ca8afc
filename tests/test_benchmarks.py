"""The benchmarks take too long, so CI checks only that their imports of this project resolve."""

import ast
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_module_of_ours_that_a_benchmark_imports_exists(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    trees = (ast.parse(path.read_text()) for path in ROOT.glob("benchmarks/**/*.py"))
    names = {n.module for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    ours = [name for name in names if name.startswith(("tests", "benchmarks", "torchbench_native"))]
    assert ours and [name for name in ours if find_spec(name) is None] == []
