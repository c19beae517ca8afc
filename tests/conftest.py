import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from projects import Project
from typed_contents import assert_declared

from torchbench_native.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
SUPPORT = Path(__file__).parent / "support"
# Workers import `zoo`, and two test processes share two cores.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")])
)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """Gives the path of one of zoo.MAKERS' files, made once for all test processes."""
    import zoo

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "models"
    folder.mkdir(exist_ok=True)

    def path_of(name):
        if name.endswith(".pte"):
            pytest.importorskip("executorch.runtime")
        path = folder / name
        with FileLock(f"{path}.lock"):
            if not path.exists():
                zoo.MAKERS[name](str(path))
        return str(path)

    return path_of


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty git repository, which is the working folder."""
    made = Project(tmp_path / "my project")
    monkeypatch.chdir(made.root)
    return made


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        document = json.loads(self.out)
        if "schema" in document:
            assert_declared(document)
        return document

    @property
    def message(self):
        """Standard error as one line, since notes are wrapped."""
        return " ".join(self.err.split())


@pytest.fixture
def cli(capfd):
    def run(*words):
        capfd.readouterr()
        return Outcome(main([str(word) for word in words]), *capfd.readouterr())

    return run
