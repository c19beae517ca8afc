"""The interface of workloads and observers, and the context that their host gives them."""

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
        """Describes the opened model. The host adds the handle and facts about the process."""
        return Opened()

    def record(self, request: Record) -> Usage:
        raise NotImplementedError

    def finish(self, first: bool) -> Findings:
        return Findings()

    def answer(self, request: Request[Any]) -> object:
        """Handles a request. A subclass handles its own requests, and passes the rest here."""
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
    shared: bool  # several models are interleaved in this process
    callers: bool  # this is the user's own process
    usual_threads: int = field(default_factory=torch.get_num_threads)
    # Run when the host closes.
    undo: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    instances: list[Instance] = field(default_factory=list)

    def add(self, instance: Instance) -> Opened:
        opened = instance.opened()
        opened.handle, opened.environment = len(self.instances), torch_setup()
        opened.clock_ns = core.clock_granularity_ns()
        self.instances.append(instance)
        return opened
