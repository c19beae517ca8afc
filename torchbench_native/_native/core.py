"""The C++ extension under a stable module name. Its types are in core.pyi."""

import sys

from torchbench_native._native.loader import open_extension

sys.modules[__name__] = open_extension()
