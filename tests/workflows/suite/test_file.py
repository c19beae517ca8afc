import shutil

import pytest

from torchbench_native import UsageError
from torchbench_native.sources.file import DEMO
from torchbench_native.workflows.suite.file import read_suite
from torchbench_native.workflows.suite.tasks import grouped

MODEL = '[[model]]\npath = "m.pt"\n'
MATRIX = f"""measure = ["run", "load", "count"]
batch_size = [1, 8]
threads = [1, 2]
max_time = "500ms"
{MODEL}name = "caf\u00e9"
input = ["2x8", "2x16"]
"""


@pytest.fixture
def suite(tmp_path):
    shutil.copy(DEMO, tmp_path / "m.pt")

    def read(content):
        (tmp_path / "s.toml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_suite(tmp_path / "s.toml")

    return read


def test_lists_multiply_only_where_they_matter(suite):
    tasks = suite(MATRIX)
    measures = [task.case.measure for task in tasks]
    assert measures == ["run"] * 8 + ["load"] + ["count"] * 4
    last_run = tasks[7]
    assert last_run.name == "caf\u00e9 run input=2x16 batch=8 threads=2"
    assert (
        last_run.spec.work.batch_size,
        last_run.spec.process.threads,
        last_run.options.max_time,
    ) == (8, 2, 0.5)
    assert (tasks[8].options.iterations, tasks[8].spec.work.inputs.given) == (None, False)


@pytest.mark.parametrize(
    "saved",
    [
        MATRIX.encode("utf-8-sig"),
        MATRIX.encode("utf-16"),
        MATRIX.replace(" = ", "\u00a0=\u00a0").encode(),
        MATRIX.replace("\n", "\r\n").encode(),
        MATRIX.replace("\n", "\r").encode(),
        MATRIX.replace("batch_size = [1, 8]", 'Batch-Size = "1, 8"').encode(),
        MATRIX.replace("[1, 2]", '["1", 2, 2]').replace('"500ms"', "0.5").encode(),
    ],
)
def test_files_as_people_save_them(suite, saved):
    assert suite(saved) == suite(MATRIX)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (
            f"batch_sizes = [1]\n{MODEL}",
            "batch_sizes: There is no such key here. Did you mean batch_size?",
        ),
        (f"{MODEL}threads = [1, 0]", "model[1].threads: It is 0."),
        (f"{MODEL}threads = true", "model[1].threads: 'True' is not a whole number"),
        (f"{MODEL}batch_size = []", "model[1].batch_size: The list is empty"),
        (f'{MODEL}dtype = "int8"', "model[1].dtype: 'int8' is not a valid dtype"),
        (f'{MODEL}device = "gpu"', "model[1].device: 'gpu' is not a valid device"),
        (f'{MODEL}measure = "speed"', "model[1].measure: 'speed' is not known"),
        (f'{MODEL}input = "1xx3"', "model[1].input: The input '1xx3' cannot be read"),
        (f'{MODEL}input = ["a=1x2", "b=1x2"]', "the arguments of one call, or separate cases"),
        (f"{MODEL}precision = 0.05", "model[1].precision: 0.05 is ambiguous"),
        (f"{MODEL}iter = -1", "model[1].iter: It is -1"),
        (f'{MODEL}against = "other"', "model[1].against: There is no case 'other run'"),
        (f'{MODEL}checkpoint = "gone.pth"', "model[1].checkpoint: gone.pth does not exist"),
        (f'{MODEL}python = "no-such-python"', "model[1].python: no-such-python is not a Python"),
        (f'{MODEL}{MODEL}name = "b"\nagainst = "m.pt"\niter = 9', "same iter"),
        (MODEL * 2, "model[2].name: 'm.pt' is taken"),
        ('[[model]]\npath = "gone.pt"', "model[1].path: gone.pt does not exist"),
        ("[[model]]\nthreads = 1", "model[1].path: It is missing"),
        ('model = "m.pt"', "Each model is a [[model]] table"),
        ("", "model: The file has no models"),
        ("[[model]]\npath = \u201cm.pt\u201d", "line 2, column 8"),
        (f"threads = {[*range(1, 102)]}\nbatch_size = {[*range(1, 101)]}\n{MODEL}", "10,100 cases"),
    ],
)
def test_mistakes_are_named_by_key(suite, text, told):
    with pytest.raises(UsageError) as raised:
        suite(text)
    assert told in str(raised.value)


def test_all_mistakes_come_at_once(suite):
    with pytest.raises(UsageError, match="3 mistakes") as raised:
        suite(f'iters = 3\n{MODEL}threads = "x"\n[[model]]\npath = "gone.pt"')
    keys = [line.partition(":")[0] for line in raised.value.details]
    assert keys == ["iters", "model[1].threads", "model[2].path"]


def test_compared_cases_form_one_group(suite):
    groups = grouped(
        suite(f'threads = [1, 2]\n{MODEL}name = "b"\nagainst = "a"\n{MODEL}name = "a"')
    )
    assert [[task.name for task in group.tasks] for group in groups] == [
        [f"a run threads={count}", f"b run threads={count}"] for count in (1, 2)
    ]


def test_a_key_follows_the_settings_and_the_file(suite, tmp_path, model_file):
    def key(text):
        return grouped(suite(text))[0].key

    first = key(MODEL)
    assert first == key(f"# a comment\n{MODEL}{MODEL}name = 'more'")
    assert first not in (key(f"iter = 3\n{MODEL}"), key(f"seed = 1\n{MODEL}"))
    shutil.copy(model_file("traced.pt"), tmp_path / "m.pt")
    assert first != key(MODEL)
    (tmp_path / "net.py").write_text("import os\nfrom parts.sizes import N")
    (tmp_path / "parts").mkdir()
    keys = set()
    for size in (8, 8, 8000):
        (tmp_path / "parts/sizes.py").write_text(f"import net\nN = {size}")
        keys.add(key('[[model]]\npath = "net.py:build"'))
    assert len(keys) == 2
