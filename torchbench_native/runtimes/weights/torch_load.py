"""Files written by torch.save: state dicts, checkpoints and whole pickled modules."""

import io
import pickletools
import re
from typing import IO

from torchbench_native.models.files import FileFormat, ModelFile, members
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.eager import Eager
from torchbench_native.runtimes.interface import Loader, UnknownFile

_QUICKER = "Try --mmap, or safetensors."
STATE_DICT = FileFormat(
    "state_dict", "state dict or checkpoint", ("torch_load",), weights_only=True, quicker=_QUICKER
)
PICKLED_MODULE = FileFormat(
    "pickled_module", "pickled module", ("torch_load",), form="eager", runs_code=True
)
_LEGACY_SAVE = re.compile(rb"\x80.(\x95.{8})?\x8a\x0a\x6c\xfc", re.DOTALL)
_PICKLE_HEAD_BYTES = 1 << 20


def _is_module(pickle: bytes) -> bool:
    """Whether a pickle holds a whole module. A checkpoint starts with a container instead."""
    try:
        for opcode, argument, _ in pickletools.genops(pickle):
            if opcode.name not in ("PROTO", "FRAME"):
                names_a_class = opcode.name in ("GLOBAL", "SHORT_BINUNICODE")
                own = not str(argument).startswith(("collections", "torch._utils"))
                return names_a_class and own and b"_parameters" in pickle
    except ValueError:
        pass
    return False


def _legacy_format(stream: IO[bytes]) -> FileFormat:
    stream.seek(0)
    # The head is copied to memory first, because reading a corrupt length from a file would
    # allocate that many bytes.
    stream = io.BytesIO(stream.read(_PICKLE_HEAD_BYTES))
    try:
        for _ in range(3):  # the magic number, the protocol and facts about the machine
            list(pickletools.genops(stream))
    except ValueError:
        return STATE_DICT  # its loader will say what is wrong
    return PICKLED_MODULE if _is_module(stream.read()) else STATE_DICT


class TorchLoad(Eager):
    """Loads files with torch.load. A pickled module then runs like any eager module."""

    name, forms = "torch_load", ()

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        if file.archive and "data.pkl" in file.members:
            head = file.archive.open(members(file.archive)["data.pkl"]).read(_PICKLE_HEAD_BYTES)
            return PICKLED_MODULE if _is_module(head) else STATE_DICT
        return _legacy_format(file.stream) if _LEGACY_SAVE.match(file.head) else None

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        from torchbench_native.models.checkpoints.checkpoint_files import SavedObjectLoader

        load = SavedObjectLoader(options.device, options.mmap, options.allow_pickle)
        message = f"{file.name} holds objects that torch.load(weights_only=True) refuses. "
        message += "Its tensors were loaded, and those objects were skipped."
        advice = (
            "The first load's time includes the refused attempt. To time loading those objects "
            "too, add --allow-pickle."
        )
        return Loader(
            f"torch.load(mmap={options.mmap})",
            lambda: load.from_file(file),
            None if options.mmap else load,
            lambda: [Notice("foreign_objects", message, advice)] if load.used_placeholders else [],
        )
