"""A runtime for files that hold `TOY1` and a number: the microseconds that a call sleeps."""

import time
from pathlib import Path

from torchbench_native.models.files import FileFormat
from torchbench_native.runtimes.interface import Loader, Runtime


class Toy(Runtime):
    name = "toy"

    def recognise(self, file):
        return FileFormat("toy", "toy", ("toy",)) if file.head.startswith(b"TOY1") else None

    def loader(self, file, options):
        return Loader("read_text", lambda: int(Path(file.path).read_text().removeprefix("TOY1")))

    def runnable(self, microseconds, file, options):
        from torchbench_native.models.runnable import from_callable

        def forward(x):
            time.sleep(microseconds / 1e6)
            return 2 * x

        return from_callable(forward, options)
