"""The tools that a user would pick instead, each as it comes, on all-MiniLM-L6-v2 at one thread.

They have an environment of their own, since optimum-benchmark needs an older transformers. So all,
ours too, measure in that one. None of them pairs two models: a user runs it twice, and divides.
"""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

from benchmarks.support.common import ROOT, output_of, report, rounds, tool_json

PYTHON = ROOT / ".venv-peers/bin/python"
NAME, ROUNDS, NOTABLE = "sentence-transformers/all-MiniLM-L6-v2", 5, 0.03
MODEL = f"""
import torch, transformers
torch.set_num_threads(1)
def build():
    return transformers.AutoModel.from_pretrained({NAME!r}).eval()
def call_of(model):
    ids, mask = torch.randint(1000, (1, 128)), torch.ones(1, 128, dtype=torch.int64)
    return torch.inference_mode()(lambda: model(input_ids=ids, attention_mask=mask))
"""
TORCH_TIMER = """
from torch.utils.benchmark import Timer
print(Timer("call()", globals={"call": call_of(build())}).blocked_autorange().median)
"""
PYTEST = "def test_it(benchmark):\n    benchmark(call_of(build()))\n"
OPTIMUM = f"""
import optimum_benchmark as ob
if __name__ == "__main__":
    backend = ob.PyTorchConfig(model={NAME!r}, device="cpu", library="transformers",
        task="feature-extraction", intra_op_num_threads=1, inter_op_num_threads=1)
    scenario = ob.InferenceConfig(input_shapes={{"batch_size": 1, "sequence_length": 128}})
    config = ob.BenchmarkConfig("it", backend, scenario, ob.ProcessConfig())
    print(ob.Benchmark.launch(config).forward.latency.p50)
"""
OURS = ("--python", PYTHON, "--threads", "1")


def _printed_by(script: Path) -> float:
    # optimum-benchmark writes a log into its working folder.
    return float(output_of(PYTHON, script, folder=script.parent).split()[-1])


def _by_pytest(test: Path) -> float:
    saved = test.with_suffix(".json")
    output_of(
        PYTHON,
        "-m",
        "pytest",
        "-c",
        "/dev/null",
        "-p",
        "no:cacheprovider",
        test,
        f"--benchmark-json={saved}",
    )
    return float(json.loads(saved.read_text())["benchmarks"][0]["stats"]["median"])


def _against_itself(name: str, ratios: list[float], seconds: float) -> None:
    errors = [max(each, 1 / each) - 1 for each in ratios]
    over = f"over {NOTABLE:.0%} in {sum(each > NOTABLE for each in errors)} of {len(errors)}"
    result = f"off by {statistics.median(errors):.1%} at the median; {over}; {seconds:.0f} s"
    report(f"a model against itself: {name}", result)


def main(folder: Path) -> None:
    scripts = {"model": MODEL, "timer": MODEL + TORCH_TIMER, "test_it": MODEL + PYTEST}
    for name, text in (scripts | {"optimum_run": OPTIMUM}).items():
        (folder / f"{name}.py").write_text(text)
    model = f"{folder}/model.py:build"
    tools = {
        "torch.utils.benchmark": partial(_printed_by, folder / "timer.py"),
        "pytest-benchmark": partial(_by_pytest, folder / "test_it.py"),
        "optimum-benchmark": partial(_printed_by, folder / "optimum_run.py"),
        "`compare`": lambda: tool_json("compare", model, model, *OURS)["comparisons"][0]["ratio"],
    }
    walls: dict[str, list[float]] = {name: [] for name in tools}

    def timed(name: str, tool: Callable[[], float]) -> float:
        began, found = time.perf_counter(), tool()
        walls[name].append(time.perf_counter() - began)
        return found

    found = rounds(ROUNDS, **{name: partial(timed, name, tool) for name, tool in tools.items()})
    _against_itself("`compare`", found.pop("`compare`"), statistics.median(walls["`compare`"]))
    for name, medians in found.items():
        pairs = [a / b for a, b in combinations(medians, 2)]
        _against_itself(f"{name}, twice", pairs, 2 * statistics.median(walls[name]))
