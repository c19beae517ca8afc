"""The forward hook that turns an encoder's tokens into one embedding.

`tune --keep` copies the function's source into a file that runs without this package, so the
function uses no other name from this module.
"""

from typing import Any


def add_pooling(model: Any, modes: list[str], normalises: bool) -> None:
    """Makes `pooler_output` the sentence's embedding, as sentence-transformers computes it."""
    import torch
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    def mean(tokens: Any, weights: Any) -> Any:
        return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-4)

    def positions(mask: Any) -> Any:
        return mask * mask.new_ones(mask.shape).cumsum(1)

    def token_at(tokens: Any, places: Any) -> Any:
        return tokens.gather(1, places[:, None].expand(-1, 1, tokens.size(2)))[:, 0]

    # Each takes the tokens, and a mask of shape batch x length x 1.
    known: dict[str, Any] = {
        "cls": lambda tokens, mask: token_at(tokens, mask.argmax(1)),
        "max": lambda tokens, mask: tokens.masked_fill(mask == 0, float("-inf")).amax(1),
        "mean": mean,
        "mean_sqrt_len_tokens": lambda tokens, mask: mean(tokens, mask) * mask.sum(1).sqrt(),
        "weightedmean": lambda tokens, mask: mean(tokens, positions(mask)),
        "lasttoken": lambda tokens, mask: token_at(tokens, positions(mask.float()).argmax(1)),
    }
    pools = [known[mode] for mode in modes]

    def pool(encoder: Any, args: Any, kwargs: Any, output: Any) -> Any:
        tokens, mask = output[0], args[1] if args[1:] else kwargs.get("attention_mask")
        mask = tokens.new_ones(tokens.shape[:2]) if mask is None else mask.to(tokens.dtype)
        found = torch.cat([each(tokens, mask[..., None]) for each in pools], 1)
        found = encoder.sentence_head(found) if hasattr(encoder, "sentence_head") else found
        found = torch.nn.functional.normalize(found, dim=1) if normalises else found
        return BaseModelOutputWithPooling(tokens, found)

    model.register_forward_hook(pool, with_kwargs=True)
    model.sentence_pooling = modes, normalises
