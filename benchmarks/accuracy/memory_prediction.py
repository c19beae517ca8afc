"""`memory` against real runs, and what it costs on a model that is too large to run."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.support.common import TOOL, Word, report, tool_json

MODELS = {
    "ResNet-50": "torchvision://resnet50",
    "ViT-B/16": "torchvision://vit_b_16",
    "DistilBERT": "hf://distilbert/distilbert-base-uncased",
    "DistilGPT2": "hf://distilbert/distilgpt2",
}


def _against_real_runs() -> None:
    for name, model in MODELS.items():
        works = {"forward": ["--batch-size", "32"], "training": ["--batch-size", "8", "--train"]}
        if name == "DistilGPT2":
            works["generation"] = ["--batch-size", "8", "--new-tokens", "64"]
        for work, flags in works.items():
            metrics = tool_json("memory", model, *flags)["benchmarks"][0]["metrics"]
            predicted, measured = map(
                metrics["real_runs"][0].get, ("predicted_bytes", "peak_bytes")
            )
            share, peer = predicted / measured, f"measured: {measured / 1e6:,.0f} MB"
            met = abs(share - 1) <= 0.05 and metrics["memory_method"] == "predicted"
            report(f"{name}, {work}", f"{predicted / 1e6:,.0f} MB", peer, share, "within 5%", met)


def _cost(*command: Word) -> tuple[float, float]:
    """Seconds, and the most bytes that all its processes held together, shared pages once."""
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.05)
    assert process.returncode == 0, command
    return time.perf_counter() - began, peak


def _seven_billion(folder: Path) -> None:
    import transformers

    own = {"architectures": ["LlamaForCausalLM"], "max_position_embeddings": 4096}
    transformers.LlamaConfig(**own).save_pretrained(folder)  # which is then Llama 2 7B
    imports = "import torch._dynamo; from transformers import LlamaForCausalLM"
    bare_seconds, bare_bytes = min(_cost(sys.executable, "-c", imports) for _ in range(2))
    works = {"forward": [], "training": ["--train"], "generation": ["--new-tokens", "128"]}
    for work, flags in works.items():
        seconds, held = _cost(*TOOL, "memory", folder, "--seq-len", "2048", *flags)
        seconds, held = seconds - bare_seconds, held - bare_bytes
        result, met = f"{seconds:.1f} s, {held / 1e6:,.0f} MB", seconds <= 30 and held <= 1e9
        peer = f"above the imports: {bare_seconds:.1f} s, {bare_bytes / 1e6:,.0f} MB"
        report(f"7B config, {work}", result, peer, None, "30 s and 1 GB", met)


def main(folder: Path) -> None:
    _against_real_runs()
    _seven_billion(folder)
