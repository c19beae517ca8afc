"""safetensors files, which hold weights and no code."""

import json

from torchbench_native.errors import UsageError
from torchbench_native.models.files import COPY_AGAIN, FileFormat, ModelFile
from torchbench_native.options import RuntimeOptions
from torchbench_native.runtimes.interface import Loader, Runtime, UnknownFile
from torchbench_native.text import size

FORMAT = FileFormat("safetensors", "safetensors", ("safetensors",), weights_only=True, mapped=True)
_LARGEST_HEADER = 100_000_000  # the format's own limit


class Safetensors(Runtime):
    """Loads safetensors files. They hold no code, so they cannot be run."""

    name, imports, package = "safetensors", ("safetensors.torch",), "safetensors"

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        length = int.from_bytes(file.head[:8], "little")
        if file.head[8:9] != b"{" or length > _LARGEST_HEADER:
            return None
        file.stream.seek(8)
        try:
            header = json.loads(file.stream.read(length))
            tensors = (each for key, each in header.items() if key != "__metadata__")
            ends = [each["data_offsets"][1] for each in tensors]
            expected = 8 + length + max(ends, default=0)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise UsageError(
                f"{file.name} has a truncated or damaged header.", COPY_AGAIN
            ) from None
        if file.size < expected:
            cause = f"{file.name} is truncated: {size(file.size)} of {size(expected)}."
            raise UsageError(cause, COPY_AGAIN)
        return FORMAT

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        from torchbench_native.models.checkpoints.checkpoint_files import load_safetensors

        return Loader("safetensors.torch.load_file", lambda: load_safetensors(file, options.device))
