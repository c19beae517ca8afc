"""Preprocesses texts and pairs of texts with the model's own tokeniser."""

from collections.abc import Sequence
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.inputs import config_inputs
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.inputs.preprocessing.interface import Preprocessor, Target

# A tokeniser without a limit reports 10**30, but rejects that as a length.
_MOST_TOKENS_OF_A_FILE = 1 << 20


def tokeniser_of(target: Target) -> Any:
    """Loads the model's tokeniser, with a padding token and the model's maximum length set."""
    tokenizer = target.saved_with_it("AutoTokenizer", "tokeniser")
    # transformers makes an empty tokeniser if the files are missing.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        cause = f"{target.name} was saved without its tokeniser."
        raise UsageError(cause, "Save the tokeniser in the same folder, or give an .npz file.")
    if tokenizer.pad_token is None:  # GPT-2 has none. Padding is masked, so any token will do.
        tokenizer.pad_token = (
            tokenizer.eos_token or tokenizer.unk_token or tokenizer.convert_ids_to_tokens(0)
        )
    if target.is_from_transformers:
        most = config_inputs.most_tokens(target.module) or _MOST_TOKENS_OF_A_FILE
    else:
        most = min(tokenizer.model_max_length, _MOST_TOKENS_OF_A_FILE)
    tokenizer.model_max_length = most
    return tokenizer


class Text(Preprocessor):
    """Tokenises text. A batch is padded to its longest text, or to the requested length."""

    method, takes_length = "through its tokeniser", True

    def load(self) -> None:
        target = self.target
        if target.folder is None:
            cause = f"{self.examples.name} holds text, and {target.name} has no tokeniser."
            raise UsageError(cause, "Tokenise it yourself, and save the arrays as an .npz file.")
        self.require_input("input_ids")
        self._tokenizer = tokeniser_of(target)
        if ids := target.declared("input_ids"):
            # A model file needs all its inputs.
            self._tokenizer.model_input_names = [*target.parameters]
        self._limit = most = self._tokenizer.model_max_length
        if length := self.seq_len or (ids and ids.fixed(1)):
            self._limit = config_inputs.checked_length(length, most, target.name)
        self._padding = "max_length" if length else "longest"

    def __call__(self, places: Sequence[int]) -> Arguments:
        target, pairs = self.target, self.examples.pairs
        texts = (
            zip(*(pairs[each] for each in places), strict=True) if pairs else [self.items(places)]
        )
        how = {"padding": self._padding, "max_length": self._limit, "truncation": True}
        tokens = self._tokenizer(*map(list, texts), return_tensors="pt", **how)
        arguments, ids = target.named(tokens), tokens["input_ids"]
        mask = tokens.get("attention_mask")
        is_full = ids.size(1) == self._limit and (mask is None or bool(mask.all(1).any()))
        if is_full and not self.seq_len:
            self.cut_at = self._limit
        decodes = target.signature or target.module.config.is_encoder_decoder
        if decodes and "decoder_input_ids" in target.parameters:
            arguments.kwargs["decoder_input_ids"] = ids.clone()
        if target.declared("position_ids"):
            counted = ids.new_ones(ids.shape) if mask is None else mask
            arguments.kwargs["position_ids"] = (counted.cumsum(1) - 1).clamp(min=0)
        return arguments
