"""Private names that appear in torch's saved files, and its archive reader."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch

CONTAINER_TAGS = "torch.jit._pickle"  # its functions only tag a pickled container with its type
# The endings of the class names in a distributed checkpoint's .metadata.
CHECKPOINT_RECORDS = ("Metadata", "Meta", "Index", "Properties", "_StorageInfo", "_ENCODING")
LAYOUT_BY_NAME = "torch.serialization", "_get_layout"


def rewrite_archive(path: str, change: Callable[[str, bytes], bytes | None]) -> None:
    """Rewrites a torch archive, passing each record through `change`. None drops the record.

    zipfile is not used, because it would lose the alignment that lets weights be memory-mapped.
    """
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
        os.rename(path, old := os.path.join(folder, "old"))
        reader: Any = torch._C.PyTorchFileReader(old)
        writer: Any = torch._C.PyTorchFileWriter(path)
        for name in reader.get_all_records():
            content = change(name, reader.get_record(name))
            if content is not None and name != ".data/serialization_id":  # the writer adds a new id
                writer.write_record(name, content, len(content))
        writer.write_end_of_file()


def tensor_rebuilder(module: str, name: str) -> Callable[..., Any] | None:
    """Returns the function that a pickle calls to rebuild a tensor, or None for other names."""
    if module == "torch._utils" and name.startswith(("_rebuild_tensor", "_rebuild_qtensor")):
        return getattr(torch._utils, name, None)
    if module == "torch._utils" and name.startswith("_rebuild_parameter"):
        return lambda data, *_: data
    if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
        return lambda rebuild, _subclass, args, _state: rebuild(*args)
    return None
