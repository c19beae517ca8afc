"""ResNet-50, GPT-2 and a 1B Llama through the commands, each beside plain torch. It needs a GPU.

The weights are random, so nothing is downloaded. With TORCHBENCH_CHECK_DEVICE=cpu it is a rehearsal
on tiny sizes, which judges nothing.
"""

import os
import statistics
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
from torch import nn

from benchmarks.gpu_check import DEVICE_VARIABLE
from benchmarks.support import models
from benchmarks.support.common import report, seconds_of, tool_json

DEVICE = os.environ.get(DEVICE_VARIABLE, "cuda")
IS_REAL = DEVICE == "cuda"
BATCH, LENGTH, NEW_TOKENS, CALLS = (8, 128, 32, 6) if IS_REAL else (2, 8, 4, 2)
LIMIT = 8 << 30 if IS_REAL else 1 << 28
_LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
_LLAMA_TINY = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}


def gpt2() -> nn.Module:
    config = transformers.GPT2Config() if IS_REAL else transformers.GPT2Config(n_layer=1)
    with torch.device(DEVICE):
        return transformers.GPT2LMHeadModel(config).eval()


def llama() -> nn.Module:
    sizes = _LLAMA_1B | {"vocab_size": 128_256} if IS_REAL else _LLAMA_TINY
    config = transformers.LlamaConfig(num_key_value_heads=8, tie_word_embeddings=True, **sizes)
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def resnet50() -> nn.Module:
    return models.eager_resnet50().to(DEVICE)


def _input(build: Callable[[], nn.Module], batch: int = BATCH) -> tuple[torch.Tensor, str]:
    if build is resnet50:
        return torch.rand(batch, 3, LENGTH, LENGTH, device=DEVICE), f"{batch}x3x{LENGTH}x{LENGTH}"
    ids = torch.randint(1000, (batch, LENGTH), device=DEVICE)
    return ids, f"{batch}x{LENGTH}:int64:0..999"


def _ours(command: str, build: Callable[[], nn.Module], *flags: str) -> dict:
    named = f"benchmarks.accuracy.gpu_models:{build.__name__}"
    words = (command, named, f"--input={_input(build)[1]}", f"--device={DEVICE}", *flags)
    return tool_json(*words)["benchmarks"][0]


def _plain_ms(call: Callable[[], object]) -> float:
    def to_the_end() -> None:
        call()
        getattr(torch, DEVICE).synchronize()

    return 1e3 * statistics.median([seconds_of(to_the_end) for _ in range(2 * CALLS)][CALLS:])


def _beside(figure: str, ours: float, plain: float, unit: str) -> None:
    met = abs(ours / plain - 1) <= 0.1 if IS_REAL else None
    result, peer = f"{ours:,.4g} {unit}", f"plain torch: {plain:,.4g} {unit}"
    report(figure, result, peer, ours / plain, "within 10%", met)


def _timed(command: str, build: Callable[[], nn.Module], call: Callable, *flags: str) -> None:
    plain = _plain_ms(call)
    found = _ours(command, build, f"--iter={CALLS}", "--processes=1", *flags)
    _beside(f"{command} {build.__name__}", found["series"][0]["summary"]["p50"] / 1e6, plain, "ms")


def run(build: Callable[[], nn.Module]) -> None:
    _timed("run", build, torch.inference_mode()(partial(build(), _input(build)[0])))


def train(build: Callable[[], nn.Module]) -> None:
    model, x = build().train(), _input(build)[0]
    optimizer, labels = torch.optim.AdamW(model.parameters()), x.new_zeros(BATCH, dtype=torch.long)

    def step() -> None:
        is_image = build is resnet50
        loss = (
            nn.functional.cross_entropy(model(x), labels) if is_image else model(x, labels=x).loss
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    _timed("train", build, step)


def generate(build: Callable[[], nn.Module]) -> None:
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    call = partial(build().generate, _input(build)[0], do_sample=False, pad_token_id=0, **lengths)
    _timed("generate", build, call, f"--new-tokens={NEW_TOKENS}")


def memory(build: Callable[[], nn.Module]) -> None:
    found = _ours("memory", build, f"--limit={LIMIT}")
    batch = found["metrics"]["largest_batch"]
    if not IS_REAL:
        report(f"memory --limit {build.__name__}", f"batch {batch}")
        return
    model, x = build(), _input(build, batch)[0]
    torch.cuda.reset_peak_memory_stats()
    with torch.inference_mode():
        model(x)
    peak = torch.cuda.max_memory_allocated()
    figure = f"memory --limit {build.__name__}: plain torch at its batch of {batch}"
    result, peer = f"{peak / 1e9:.2f} GB", f"the limit: {LIMIT / 1e9:.2f} GB"
    report(figure, result, peer, peak / LIMIT, "0.7 to 1", 0.7 <= peak / LIMIT <= 1)


def main(_folder: Path) -> None:
    if IS_REAL and not torch.cuda.is_available():
        report("the device", "none, so nothing was measured")
        return
    for part in (run, train, generate, memory):
        for build in (gpt2, llama) if part is generate else (resnet50, gpt2, llama):
            try:
                part(build)
            except Exception as error:  # time on a GPU is short, so the rest still runs
                traceback.print_exc()
                report(f"{part.__name__} {build.__name__}", type(error).__name__, met=False)
            if IS_REAL:
                torch.cuda.empty_cache()
