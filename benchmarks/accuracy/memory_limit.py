"""The largest batch that `memory --limit` gives, run by a script that has none of our code."""

import sys
import time
from pathlib import Path

from benchmarks.support.common import output_of, report, tool_json

LIMIT, STEPS = 3 << 30, 10
WORDS = "hf://distilbert/distilgpt2", "--train"
SCRIPT = """
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
x, optimizer = torch.randint(50257, ({batch}, 128)), torch.optim.AdamW(model.parameters())
for _ in range({steps}):
    model(x, labels=x).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def main(_folder: Path) -> None:
    began, result = time.monotonic(), tool_json("memory", *WORDS, f"--limit={LIMIT}")
    seconds = time.monotonic() - began
    batch = result["benchmarks"][0]["metrics"]["largest_batch"]
    peak = 1024 * int(output_of(sys.executable, "-c", SCRIPT.format(batch=batch, steps=STEPS)))
    found = f"batch {batch} takes {peak / 1e9:.2f} GB; found in {seconds:.0f} s"
    share, peer = peak / LIMIT, f"the limit: {LIMIT / 1e9:.2f} GB"
    report("DistilGPT2, training", found, peer, share, "0.8 to 1", 0.8 <= share <= 1)
