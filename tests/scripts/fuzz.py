"""python tests/scripts/fuzz.py TARGET [libFuzzer flags]: no input may crash a reader."""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["torchbench_native"]):
    from torchbench_native.errors import UsageError
    from torchbench_native.report import outputs
    from torchbench_native.results.logs.parsing import parse_observer
    from torchbench_native.spec import make_spec
    from torchbench_native.syntax import inputs as input_syntax
    from torchbench_native.workflows.common import inspection

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS / "support"))
SHAPES = (
    *("1x3x224x224", "ids=1x128:int64:0..30521", "[1x4, (2, 3), {a: 1x8..128/8:half}]"),
    *("torch.Size([1, 3])", "(int:3, float:1e3, str:a, 'b', none)", "1,3,8,8:channels_last:ones"),
)


def observer(path):
    result = parse_observer(path)
    for name in ("table", "json", "pep"):
        try:
            outputs.render(result, name)
        except UsageError as error:
            raise AssertionError(f"a log that parses cannot be shown as {name}") from error


def inputs(path):
    parsed = input_syntax.parse_inputs(
        path.read_bytes().decode(errors="surrogateescape").split("\n")
    )
    assert 1 <= parsed.turns <= input_syntax.MOST_SHAPES


def model_format(path):
    spec = make_spec(path, allow_pickle=True)
    assert spec.runtime.name in spec.source.format.runtimes
    inspection.inspect(spec)


def seed(target, corpus):
    if target is observer:
        for log in (TESTS / "data/observer-logs").glob("*.log"):
            (corpus / log.name).write_bytes(log.read_bytes())
    elif target is inputs:
        for index, text in enumerate(SHAPES):
            (corpus / str(index)).write_text(text)
    else:
        import zoo

        for name in ("counter.pt", "counter.ff", "legacy.pth", "module.pth", "weights.safetensors"):
            zoo.MAKERS[name](str(corpus / name))


if __name__ == "__main__":
    target = {"observer": observer, "inputs": inputs, "formats": model_format}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        corpus, path = Path(folder, "corpus"), Path(folder, "case")
        corpus.mkdir()
        seed(target, corpus)

        def try_one(data):
            path.write_bytes(data)
            with contextlib.suppress(UsageError):
                target(path)

        atheris.Setup([sys.argv[0], str(corpus), "-timeout=10", *sys.argv[2:]], try_one)
        atheris.Fuzz()
