"""The extension, under a name that does not change. core.pyi describes it."""

import sys

from torchbench_native._native.loader import open_extension

sys.modules[__name__] = open_extension()
