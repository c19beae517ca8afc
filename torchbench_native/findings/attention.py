"""Attention is written out as a product, a softmax and a product."""

from collections.abc import Iterator

from torchbench_native.findings.rule import at, by_function, lines_of, subject
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.model import Benchmark


def find(benchmark: Benchmark) -> Iterator[Finding]:
    for share, lines in by_function(lines_of(benchmark), lambda e: e.get("attention_share", 0)):
        line = next((each for each in lines if "softmax" in each["source"].lower()), lines[0])
        message = f"Attention is computed by hand in {subject(line)}, which writes out every score."
        advice = "Call torch.nn.functional.scaled_dot_product_attention. For a transformers model, "
        yield at(
            line, "manual_attention", share, message, advice + 'pass attn_implementation="sdpa".'
        )
