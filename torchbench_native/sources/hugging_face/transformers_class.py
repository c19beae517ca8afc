"""Finds the transformers class that fits a checkpoint whose config names no known class."""

import functools
import importlib
import inspect
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any


def stored_tensors(paths: Iterable[str]) -> dict[str, Any]:
    """Returns the tensors in these files by key, on the meta device."""
    from transformers.modeling_utils import load_state_dict

    return {k: v for path in paths for k, v in load_state_dict(path, map_location="meta").items()}


def _classes_for(config: Any) -> list[Any]:
    """Returns the model classes for a config: the base model, and its variant for each head."""
    import transformers

    path = type(config).__module__.replace(".configuration_", ".modeling_")
    members = vars(importlib.import_module(path)).values()
    kinds = (
        e for e in members if inspect.isclass(e) and issubclass(e, transformers.PreTrainedModel)
    )
    own = [each for each in kinds if getattr(each, "config_class", None) is type(config)]
    whole = [each for each in own if hasattr(transformers, each.__name__)]
    return [each for each in whole if not each.__name__.endswith("PreTrainedModel")]


def _endings(keys: Iterable[str]) -> Counter[tuple[str, ...]]:
    """Counts the keys' last two parts, which transformers seldom renames when it loads them."""
    return Counter(tuple(key.split(".")[-2:]) for key in keys)


def _fit(kind: Any, config: Any, stored: set[str]) -> tuple[int, ...]:
    """Scores a class by few unused weights, then few missing ones, then matching prefixes."""
    import torch

    try:
        with torch.device("meta"):
            model = kind(config)
    except Exception:  # a head that this config cannot have
        return (-len(stored) - 1,)
    every = model.state_dict().keys()
    needed = dict(model.named_parameters()).keys()  # only one of several tied weights is stored
    left_over, missing = _endings(stored) - _endings(every), _endings(needed) - _endings(stored)
    return -left_over.total(), -missing.total(), len(stored & every)


@functools.cache  # so that only the first load, whose imports are not timed, has to search
def fitting_class(folder: str, weights: tuple[str, ...], named: str) -> Any:
    """Returns the class that best fits the weights, or None if there is no evidence.

    `named` is the class that saved the model, such as a user's subclass.
    """
    from transformers import AutoConfig

    config, stored = AutoConfig.from_pretrained(folder), set(stored_tensors(weights))
    head = re.search(r"For[A-Z]\w+$|LMHeadModel$", named)

    def rank(kind: Any) -> tuple[Any, ...]:
        has_that_head = bool(head and kind.__name__.endswith(head[0]))
        fit = _fit(kind, config, stored) if stored else ()
        return fit, has_that_head, kind.can_generate()

    best = max(_classes_for(config), key=rank, default=None)
    return best if best and (stored or rank(best)[1]) else None
