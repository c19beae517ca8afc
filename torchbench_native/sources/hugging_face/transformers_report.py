"""Reports differences between the model that transformers loaded and the one that was saved."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.results.notices import Notice
from torchbench_native.sources.hugging_face.transformers_class import stored_tensors
from torchbench_native.text import listed, size

_WIDER_FROM = 1.02


def about_keys(name: str, model: Any, report: Mapping[str, Any], named: str | None) -> list[Notice]:
    """Returns notices about mismatched keys.

    `named` is the class that saved the model, if known.
    """
    notices, kind = [], type(model).__name__
    unused = sorted(report["unexpected_keys"])
    if named != kind and type(model).__module__.startswith("transformers."):
        if named and unused:
            cause = f"{name} was saved by {named}, and {kind}, the closest transformers class, "
            cause += f"has no place for {listed(unused)}."
            raise UsageError(cause, f"Write a factory that loads it with {named}.")
        message = f"{name} is loaded as {kind}, which fits its weights."
        advice = (
            f"The custom code of {named} is not run. To run it, write a factory." if named else ""
        )
        notices.append(Notice("inferred_class", message, advice))
    if missing := sorted(report["missing_keys"]):
        message = f"{name} lacks keys: {listed(missing)}."
        notices.append(
            Notice(
                "missing_keys", message, "The weights with those keys keep their initial values."
            )
        )
    if unused:
        message = f"{name} has weights that {kind} does not use: {listed(unused)}."
        advice = (
            "They are not measured. To use them, name another class under architectures in the "
            "config."
        )
        notices.append(Notice("unexpected_keys", message, advice))
    return notices


def _bytes_by_dtype(tensors: Iterable[Any]) -> Counter[str]:
    from torchbench_native.models.torch_private.tensor_internals import inner_tensors

    found = Counter[str]()
    for each in tensors:
        if inner := inner_tensors(each):  # a quantised subclass reports its logical dtype
            found += _bytes_by_dtype(inner)
        else:
            found[str(each.dtype).removeprefix("torch.")] += each.numel() * each.element_size()
    return found


def about_widening(name: str, model: Any, files: Sequence[str], method: str | None) -> list[Notice]:
    """Returns a notice if transformers loaded the weights in a wider dtype than they are stored in.

    `method` is the model's quantisation method. Without one, the files are opened only if the
    loaded weights are larger than they are.
    """
    loaded = _bytes_by_dtype(model.parameters())
    if not method and loaded.total() < _WIDER_FROM * sum(map(os.path.getsize, files)):
        return []
    stored = _bytes_by_dtype(stored_tensors(files).values())
    loaded += _bytes_by_dtype(model.buffers())
    gone, new = stored - loaded, loaded - stored  # by dtype
    if gone.total() < (_WIDER_FROM - 1) * stored.total() or new.total() <= gone.total():
        return []
    before, after = (each.most_common(1)[0][0] for each in (gone, new))
    quantised = f"quantised ({method}) " if method else ""
    message = f"{name} is stored {quantised}as {before}, in {size(stored.total())}, and "
    message += f"transformers has widened it to {after}, in {size(loaded.total())}."
    advice = "The results are for the widened model. "
    if method:
        advice += (
            f"Measure on a machine where transformers has kernels for {method}, which may need a "
            "GPU."
        )
    else:
        advice += "The dtype in its config.json causes this, unless you give --dtype."
    return [Notice("widened_weights", message, advice)]


def unquantised(name: str, model: Any, method: str) -> Notice:
    dtype = str(model.dtype).removeprefix("torch.")
    message = (
        f"{name} is quantised ({method}), but it was built from its config alone, so it is in "
        f"{dtype}."
    )
    return Notice("widened_weights", message, "Load its own weights to measure it quantised.")
