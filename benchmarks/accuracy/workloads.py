"""Generation and training steps, against known delays and against plain loops."""

import statistics
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.data import DataLoader, Dataset

import torchbench_native as tb
from benchmarks.support.common import ratio, report, rounds, seconds_of, tool_json

FIRST, LATER = 0.05, 0.01
# A worker takes about 2 ms to hand a batch over. That wait is not planted, so steps are long.
STEP = 0.06
GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"


def _spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def stand_in() -> Iterator[int]:
    _spin(FIRST)
    while True:
        yield 0
        _spin(LATER)


def _known_delays() -> None:
    (found,) = tool_json("generate", "benchmarks.accuracy.workloads:stand_in")["benchmarks"]
    medians = {each["phase"]: each["summary"]["p50"] / 1e9 for each in found["series"]}
    for phase, planted in (("first_token", FIRST), ("next_token", LATER)):
        share, peer = medians[phase] / planted, f"planted: {1e3 * planted:g} ms"
        result = f"{1e3 * medians[phase]:.3f} ms"
        report(f"{phase} of a stand-in", result, peer, share, "within 2%", abs(share - 1) <= 0.02)


def _cache_bytes() -> None:
    for name in (GPT2, SMOL, "google-t5/t5-small"):
        config = transformers.AutoConfig.from_pretrained(name)
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "d_kv", config.hidden_size // config.num_attention_heads)
        expected = (
            2 * config.num_hidden_layers * heads * width * (config.dtype or torch.float32).itemsize
        )
        words = ("generate", f"hf://{name}", "--new-tokens", "2", "--iter", "1", "--warmup", "0")
        found = tool_json(*words)["benchmarks"][0]["metrics"]["kv_bytes_per_token"]
        peer, share = f"formula: {expected:,}", found / expected
        report(f"cache bytes a token, {name}", f"{found:,}", peer, share, "equal", share == 1)


def _in_turns(figure: str, spec: Any, plain: Any, count: int) -> None:
    """One sample of ours and one plain call, on the same model, so both meet the same noise."""
    from torchbench_native.processes.executors.in_process import InProcess

    with InProcess([spec], callers=False).replicate() as (sampler,):
        sampler.take(2, warmup=True)
        plain()
        took = rounds(count, ours=lambda: sampler.take(1)[0] / 1e9, plain=lambda: seconds_of(plain))
    share = ratio(took["ours"], took["plain"])
    ours, theirs = (f"{1e3 * statistics.median(took[side]):.1f} ms" for side in ("ours", "plain"))
    report(figure, ours, f"plain: {theirs}", share, "within 2%", abs(share - 1) <= 0.02)


def _against_plain_calls() -> None:
    from torchbench_native.results.workloads import GENERATE, TRAIN
    from torchbench_native.spec import make_spec
    from torchbench_native.syntax.inputs import Inputs

    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    ids = torch.randint(1000, (1, 32))
    prompt = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    inputs = Inputs((), prompt, given=True)

    @torch.inference_mode()
    def generate() -> None:
        model.generate(**prompt, max_new_tokens=8, do_sample=False, eos_token_id=None)

    spec = make_spec(model, inputs=inputs, new_tokens=8, workload=GENERATE)
    _in_turns("generation, DistilGPT2", spec, generate, 250)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        model(**prompt, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    spec = make_spec(model, inputs=inputs, optimizer=optimizer, workload=TRAIN)
    _in_turns("training step, DistilGPT2", spec, step, 60)


class Sleeper(torch.nn.Linear):
    """A model whose step takes a known time, and leaves the cores to the loader's workers."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        time.sleep(STEP)
        return super().forward(input)


class Slow(Dataset[torch.Tensor]):
    """A dataset in which each example takes a given number of seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.seconds)
        return torch.ones(4)


def _waiting_for_data(folder: Path) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    for workers in (0, 2, 8):
        for planted in (0, 0.3, 0.7):
            period = STEP / (1 - planted)
            seconds = period - STEP if not workers or not planted else workers * period
            loader = DataLoader(Slow(seconds), num_workers=workers)
            results = {"train": tb.benchmark_training(Sleeper(4, 2), loader)}
            results["trace"] = tb.trace(Sleeper(4, 2), loader, folder)
            shares = {
                name: each.benchmarks[0].metrics["data_share"] for name, each in results.items()
            }
            found = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
            met = all(abs(share - planted) <= 0.05 for share in shares.values())
            figure = f"waiting for data, {workers} workers"
            report(figure, found, f"planted: {planted:.0%}", None, "within 5 points", met)


def main(folder: Path) -> None:
    _known_delays()
    _cache_bytes()
    _against_plain_calls()
    _waiting_for_data(folder)
