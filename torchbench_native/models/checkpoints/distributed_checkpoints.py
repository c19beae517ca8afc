"""Reads the tensors of a torch.distributed.checkpoint folder, in one process."""

import os
import pickle
import warnings
from typing import Any

import torch
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import TensorStorageMetadata
from torch.distributed.checkpoint.state_dict_loader import load

from torchbench_native.models.torch_private import archive_internals

_OF_TORCH = ("torch.distributed.checkpoint.metadata", "torch.distributed.checkpoint.filesystem")


class _Metadata(pickle.Unpickler):
    """A restricted unpickler for .metadata. torch's own would run any code that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if "." not in name and (module in _OF_TORCH or module == "torch" or module == "pathlib"):
            found = super().find_class(module, name)
            is_record = module in _OF_TORCH and name.endswith(archive_internals.CHECKPOINT_RECORDS)
            is_path = module == "pathlib" and name.endswith("Path")
            if is_record or is_path or isinstance(found, torch.dtype) or found is torch.Size:
                return found
        if (module, name) == archive_internals.LAYOUT_BY_NAME:
            return super().find_class(module, name)
        return _Skipped


class _Skipped:
    """A placeholder for objects that no tensor needs, such as a planner's own data."""

    def __init__(self, *_args: Any) -> None:
        pass


class _Reader(FileSystemReader):
    """A FileSystemReader that reads .metadata with the restricted unpickler."""

    def read_metadata(self, *_args: Any, **_kwargs: Any) -> Any:
        with open(os.path.join(self.path, ".metadata"), "rb") as stream:
            return _Metadata(stream).load()


def read_tensors(folder: str) -> dict[str, torch.Tensor]:
    """Returns the tensors by their dotted keys. Other values are pickles, and are left out."""
    reader = _Reader(folder)
    tensors = {
        key: torch.empty(each.size, dtype=each.properties.dtype)
        for key, each in reader.read_metadata().state_dict_metadata.items()
        if isinstance(each, TensorStorageMetadata)
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that there is no process group
        load(tensors, storage_reader=reader, no_dist=True)
    return tensors
