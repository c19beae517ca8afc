"""What a workload or an observer must do, and what its host lends it."""

import contextlib
import platform
from dataclasses import dataclass, field
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native._native.sample_buffer import SampleBuffer
from torchbench_native.protocol import (
    Findings,
    Finish,
    GetOutput,
    Opened,
    Recheck,
    Record,
    Request,
    Usage,
)
from torchbench_native.results.contents import TorchSetup


def torch_setup() -> TorchSetup:
    python, threads = platform.python_version(), torch.get_num_threads()
    return {"torch": str(torch.__version__), "python": python, "threads": threads}


class Instance:
    """One model, opened in a host. It is made from a ModelSpec and a Context."""

    def opened(self) -> Opened:
        """The host adds the handle, and the facts about its process."""
        return Opened()

    def record(self, request: Record) -> Usage:
        raise NotImplementedError

    def finish(self, first: bool) -> Findings:
        return Findings()

    def answer(self, request: Request[Any]) -> object:
        """One with requests of its own answers those, and passes the rest on to this."""
        match request:
            case Record():
                return self.record(request)
            case Finish():
                return self.finish(request.first)
            case GetOutput():
                return {}
            case Recheck():
                return None
        raise NotImplementedError(f"{type(self).__name__} cannot answer {request}")


@dataclass
class Context:
    """What the instances in one process share."""

    buffer: SampleBuffer
    shared: bool  # several models will take turns here
    callers: bool  # this is the user's own process
    usual_threads: int = field(default_factory=torch.get_num_threads)
    undo: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # run when it closes
    instances: list[Instance] = field(default_factory=list)

    def add(self, instance: Instance) -> Opened:
        opened = instance.opened()
        opened.handle, opened.environment = len(self.instances), torch_setup()
        opened.clock_ns = core.clock_granularity_ns()
        self.instances.append(instance)
        return opened
