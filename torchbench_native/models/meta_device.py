"""Lets a model of transformers run on the meta device, where tensors have no values."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def without_looking_at_masks() -> Iterator[None]:
    """It looks at a mask's values to see whether it may skip it, unless it is being traced.

    Masked attention has the same count, so it is told that it is being traced.
    """
    loaded = [each for name, each in [*sys.modules.items()] if name.startswith("transformers.")]
    with contextlib.ExitStack() as undo:
        for module in loaded:
            if own := vars(module).get("is_tracing"):
                undo.callback(vars(module).update, is_tracing=own)
                vars(module)["is_tracing"] = lambda *_: True
        yield
