"""A Hugging Face text model with keyword inputs: count, run and profile."""

from transformers import AutoModel, AutoTokenizer

import torchbench_native as tb

NAME = "distilbert/distilbert-base-uncased"
model = AutoModel.from_pretrained(NAME)
tokenizer = AutoTokenizer.from_pretrained(NAME)
tokens = tokenizer(
    "How long does this take?", padding="max_length", max_length=128, return_tensors="pt"
)

print(tb.count(model, kwargs=tokens))
print(tb.benchmark(model, kwargs=tokens))
tb.show(tb.profile(model, kwargs=tokens), "type", top=5)
