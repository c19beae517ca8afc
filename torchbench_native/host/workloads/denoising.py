"""One sample is a call of a diffusers pipeline, with the time of each component and each step."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch

from torchbench_native import protocol
from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.workloads.interface import Implementation, Preparation, TimeBlock
from torchbench_native.results.metrics import COMPONENT_SERIES, DENOISING_SERIES

# Arrays, unlike images, can be compared between two pipelines.
_USUAL = {"prompt": "a lighthouse on a cliff at sunset", "output_type": "np"}
_DENOISERS = ("unet", "transformer", "controlnet", "prior")  # the starts of components' names
_METHODS = ("forward", "encode", "decode")


def is_pipeline(function: object) -> bool:
    return any(each.__name__ == "DiffusionPipeline" for each in type(function).__mro__)


class Denoising(Implementation):
    """A step ends with the scheduler's. The first begins with the denoiser's first call."""

    def __init__(self, model: OpenedModel) -> None:
        super().__init__(model)
        pipeline: Any = model.runnable.function
        self._pipeline, every = pipeline, pipeline.components.items()
        self._components = {name: e for name, e in every if isinstance(e, torch.nn.Module)}
        self._calls: list[tuple[Counter[str], list[int]]] = []  # the components' times; steps' ends
        self._is_inside, self._last_began = False, 0

    def _now(self) -> int:
        if self.model.accelerator:
            self.model.accelerator.synchronize()
        return time.monotonic_ns()

    def step(self) -> Callable[..., Any]:
        parameters, pipeline = self.model.runnable.parameters, self.model.forward_pass()

        def call(*args: Any, **kwargs: Any) -> Any:
            torch.manual_seed(self.model.spec.work.seed)  # the same noise for every call
            self._calls.append((Counter(), []))
            usual = {
                name: value for name, value in _USUAL.items() if name in parameters[len(args) :]
            }
            return pipeline(*args, **usual | kwargs)

        return call

    def _timed(self, name: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._is_inside:
            return method(*args, **kwargs)
        self._is_inside, self._last_began = True, self._now()
        if name.startswith(_DENOISERS) and not self._calls[-1][1]:
            self._calls[-1][1].append(self._last_began)
        try:
            return method(*args, **kwargs)
        finally:
            self._is_inside = False
            self._calls[-1][0][name] += self._now() - self._last_began

    def _scheduled(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        output, ends = step(*args, **kwargs), self._calls[-1][1]
        ends += [self._now()] if ends else [self._last_began, self._now()]
        return output

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:

            def wrap(owner: Any, method: str, around: Callable[..., Any]) -> None:
                own = getattr(owner, method)  # pipelines read the signature of a scheduler's step
                wrapped = functools.update_wrapper(functools.partial(around, own), own)
                if method in vars(owner):
                    undo.callback(setattr, owner, method, own)
                else:
                    undo.callback(delattr, owner, method)
                setattr(owner, method, wrapped)

            if self.model.spec.observer is None:  # a profile has the components as its rows
                for name, module in self._components.items():
                    for method in (each for each in _METHODS if hasattr(module, each)):
                        wrap(module, method, functools.partial(self._timed, name))
                if hasattr(self._pipeline, "scheduler"):
                    wrap(self._pipeline.scheduler, "step", self._scheduled)
            with self.model.conditions():
                yield

    def preparation(self) -> Preparation:
        return self.model.prepare_call

    def record(self, request: protocol.Record, time_block: TimeBlock) -> protocol.Usage:
        self._calls.clear()
        usage = time_block(request)
        for name in dict.fromkeys(name for times, _ in self._calls for name in times):
            usage.parts[COMPONENT_SERIES + name] = [times[name] for times, _ in self._calls]
        if steps := [
            later - earlier for _, ends in self._calls for earlier, later in pairwise(ends)
        ]:
            usage.parts[DENOISING_SERIES] = [*steps]
        return usage
