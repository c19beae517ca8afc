"""Lets a transformers model run on the meta device, where tensors have no values."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def without_looking_at_masks() -> Iterator[None]:
    """Context manager that stops transformers from reading the values of attention masks.

    transformers reads a mask to see whether it can be skipped, unless the model is being traced.
    Masked attention has the same count, so this pretends that the model is being traced.
    """
    loaded = [each for name, each in [*sys.modules.items()] if name.startswith("transformers.")]
    with contextlib.ExitStack() as undo:
        for module in loaded:
            if own := vars(module).get("is_tracing"):
                undo.callback(vars(module).update, is_tracing=own)
                vars(module)["is_tracing"] = lambda *_: True
        yield
