"""Records what a few steps compute, so that a tuned process can be checked against the original.

Dropout is switched off, and each batch is augmented with its own seed. Otherwise a compiler or a
loader's workers would draw other random numbers, which is no fault.
"""

import functools
import random
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import optimizer as optimizer_hooks

from torchbench_native.models import outputs, trees
from torchbench_native.models.torch_private import module_internals
from torchbench_native.protocol import EVIDENCE_STEPS, Evidence

_VALUES_OF_A_TENSOR = 4096  # a sample of each gradient, so that a large model's fit in a message
_DROP_RATE = re.compile(r"\w*(dropout|drop_prob|drop_path)\w*")


def _sample(tensors: Iterable[Any]) -> torch.Tensor:
    flat = (each.detach().to_dense().flatten() for each in tensors)
    return torch.cat([e[:: 1 + len(e) // _VALUES_OF_A_TENSOR].float().cpu() for e in flat])


def _seed_each_batch() -> None:
    fetcher = module_internals.fetcher_classes()[0]
    fetch = fetcher.fetch

    def seeded(self: Any, indices: Any) -> Any:
        seed, state = zlib.crc32(str(indices).encode()), random.getstate()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            if numpy_random := sys.modules.get("numpy.random"):
                numpy_random.seed(seed)
            batch = fetch(self, indices)
        random.setstate(state)
        return batch

    fetcher.fetch = seeded


def _without_dropout(model: torch.nn.Module) -> None:
    torch.nn.functional.dropout = lambda input, *_, **__: input
    for module in model.modules():
        is_dropout = "Dropout" in type(module).__name__
        for name, value in vars(module).items():
            if isinstance(value, float) and (is_dropout or _DROP_RATE.fullmatch(name)):
                vars(module)[name] = 0.0


class EvidenceRecorder:
    """Hooks the process for good. The first `skipped` steps are not recorded, and train nothing."""

    def __init__(self, skipped: int) -> None:
        self._window = range(skipped, skipped + EVIDENCE_STEPS)
        self._found: defaultdict[str, list[torch.Tensor]] = defaultdict(list)
        self._updates = self._calls = self._requests = 0
        self._before: list[torch.Tensor] = []
        _seed_each_batch()
        backward = torch.autograd.backward

        @functools.wraps(backward)
        def noting_the_loss(tensors: Any, *args: Any, **kwargs: Any) -> None:
            if self._updates in self._window:
                self._found["losses"].append(trees.tensors(tensors)[0].detach().float().sum())
            backward(tensors, *args, **kwargs)

        torch.autograd.backward = noting_the_loss
        optimizer_hooks.register_optimizer_step_pre_hook(self._before_update)
        optimizer_hooks.register_optimizer_step_post_hook(self._after_update)

    def watch(self, model: torch.nn.Module) -> None:
        _without_dropout(model)
        model.register_forward_hook(self._after_call)
        if hasattr(model, "generation_config") and hasattr(model, "generate"):
            vars(model)["generate"] = functools.partial(self._generate, model.generate)

    def _after_call(self, _model: object, _inputs: object, output: Any) -> None:
        if self._calls in self._window and not self._requests:
            self._found["outputs"] += [e.detach().clone() for e in outputs.results_in(output)]
        self._calls += 1

    def _generate(self, generate: Any, *args: Any, **kwargs: Any) -> Any:
        """Forces the same tokens on every model, since those after a difference are unrelated."""
        is_recorded, self._requests = self._requests in self._window, self._requests + 1

        def force(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if is_recorded:
                self._found["probabilities"].append(scores[0].float().softmax(-1))
            forced = tokens[:, tokens.size(1) // 2, None]
            return torch.full_like(scores, -torch.inf).scatter_(1, forced, 0)

        return generate(*args, **kwargs | {"logits_processor": [force]})

    @staticmethod
    def _weights(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
        return [each for group in optimizer.param_groups for each in group["params"]]

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._updates <= self._window.start:
            self._before = [each.detach().clone() for each in self._weights(optimizer)]

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        # With a closure, the gradients exist only now.
        pairs = zip(self._weights(optimizer), self._before, strict=False)
        if self._updates < self._window.start:
            for weight, before in pairs:
                weight.detach().copy_(before)
        elif self._updates == self._window.start and (
            trained := [(weight, old) for weight, old in pairs if weight.grad is not None]
        ):
            self._found["gradients"].append(_sample(weight.grad for weight, _ in trained))
            self._found["updates"].append(_sample(weight - old for weight, old in trained))
        self._updates += 1

    def evidence(self) -> Evidence:
        kinds = self._found.keys() - ({"outputs"} if "losses" in self._found else set())
        return {kind: [outputs.portable(e.cpu()) for e in self._found[kind]] for kind in kinds}
