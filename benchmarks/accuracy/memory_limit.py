"""The largest batch that `memory --limit` gives, run by a script that has none of our code."""

import sys
import time
from pathlib import Path

from benchmarks.support.common import output_of, report, tool_json

LIMIT, STEPS = 3 << 30, 10
LSTM = "torch.nn:LSTM --arg input_size=256 --arg hidden_size=256 --arg num_layers=2"
# For each: the tool's words; and the script's model, input and loss.
MODELS = {
    "ResNet-50": (
        "torchvision://resnet50",
        "import torchvision; model = torchvision.models.resnet50()",
        "torch.randn(batch, 3, 224, 224)",
        "torch.nn.functional.cross_entropy(model(x), torch.zeros(batch, dtype=torch.long))",
    ),
    "ViT-S/16": (
        "timm://vit_small_patch16_224",
        "import timm; model = timm.create_model('vit_small_patch16_224')",
        "torch.randn(batch, 3, 224, 224)",
        "torch.nn.functional.cross_entropy(model(x), torch.zeros(batch, dtype=torch.long))",
    ),
    "DistilGPT2": (
        "hf://distilbert/distilgpt2",
        "import transformers; "
        "model = transformers.AutoModelForCausalLM.from_pretrained('distilbert/distilgpt2')",
        "torch.randint(50257, (batch, 128))",
        "model(x, labels=x).loss",
    ),
    "LSTM": (
        f"{LSTM} --arg batch_first=True --input 1x256x256",
        "model = torch.nn.LSTM(256, 256, 2, batch_first=True)",
        "torch.randn(batch, 256, 256)",
        "model(x)[0].square().mean()",
    ),
}
WORKS = {
    "inference": """
model.eval()
with torch.inference_mode():
    for _ in range({steps}):
        model(x)
""",
    "training": """
model.train()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range({steps}):
    {loss}.backward()
    optimizer.step()
    optimizer.zero_grad()
""",
}
PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"


def main(_folder: Path) -> None:
    for name, (words, building, inputs, loss) in MODELS.items():
        for work, loop in WORKS.items():
            flags, began = ["--train"] if work == "training" else [], time.monotonic()
            result = tool_json("memory", *words.split(), *flags, "--limit", str(LIMIT))
            seconds, metrics = time.monotonic() - began, result["benchmarks"][0]["metrics"]
            batch = metrics["largest_batch"]
            lines = "import torch", building, f"batch = {batch}", f"x = {inputs}"
            script = "\n".join([*lines, loop.format(steps=STEPS, loss=loss), PEAK])
            peak = 1024 * int(output_of(sys.executable, "-c", script))
            found = f"batch {batch} takes {peak / 1e9:.2f} GB; found in {seconds:.0f} s"
            share, peer = peak / LIMIT, f"the limit: {LIMIT / 1e9:.2f} GB"
            report(f"{name}, {work}", found, peer, share, "0.8 to 1", 0.8 <= share <= 1)
