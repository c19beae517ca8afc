"""Applies a recipe in the process that it has to itself, and describes the models there."""

import importlib.util
import platform
import time
from typing import Any

import torch

from torchbench_native import protocol, system
from torchbench_native.host.tuning.constructors import Constructors
from torchbench_native.host.tuning.evidence import EvidenceRecorder
from torchbench_native.models.changes import Changes, Traits
from torchbench_native.models.torch_private import (
    compile_internals,
    device_internals,
    module_internals,
)


def _describe_modules(models: list[torch.nn.Module], traits: Traits) -> None:
    modules = [each for model in models for each in model.modules()]
    weights = [each for model in models for each in model.parameters()]
    traits.is_module, traits.is_training = True, any(each.training for each in models)
    if weights:
        traits.dtype = str(max(weights, key=torch.numel).dtype).removeprefix("torch.")
    images = [each for each in weights if each.dim() == 4]
    traits.has_image_weights = bool(images)
    traits.is_channels_last = all(
        each.is_contiguous(memory_format=torch.channels_last) for each in images
    )
    traits.batch_norms = sum(type(each) is torch.nn.BatchNorm2d for each in modules)
    linear = (each.weight for each in modules if isinstance(each, torch.nn.Linear))
    plain = sum(each.numel() for each in linear if type(each) is torch.nn.Parameter)
    traits.linear_share = plain / max(1, sum(each.numel() for each in weights))
    traits.attention = module_internals.attention_implementation(models[0])


def _train_batch_norms(model: torch.nn.Module) -> None:
    """Gives untrained batch norms statistics. As the identity, they would hide a wrong folding."""
    generator = torch.Generator().manual_seed(0)
    for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        mean, variance = norm.running_mean, norm.running_var
        if mean is not None and variance is not None and not mean.any():
            noise = torch.rand(2, len(mean), generator=generator, device="cpu").to(mean)
            mean += 0.1 * (noise[0] - 0.5)
            variance *= 0.75 + noise[1] / 2


class Tuner:
    """Create it before the process builds anything. Nothing that it does is undone."""

    def __init__(self, changes: Changes) -> None:
        self._changes, self._constructors = changes, Constructors(changes)
        self._models: list[torch.nn.Module] = []
        self._traits = Traits()
        skipped = changes.evidence_after
        self._recorder = None if skipped is None else EvidenceRecorder(skipped)

    def apply(self, model: object) -> None:
        began = time.monotonic_ns()
        is_eager = isinstance(model, torch.nn.Module) and not isinstance(
            model, torch.jit.ScriptModule
        )
        # In a script, this runs as the model is first called, which may be in inference mode.
        self._traits.tracks_gradients = torch.is_grad_enabled()
        with torch.inference_mode(False):
            if self._changes.is_checked and isinstance(model, torch.nn.Module):
                _train_batch_norms(model)
            names = {"torch": torch, "model": model if is_eager else torch.nn.Module()}
            exec(compile(self._changes.code, "<tuning>", "exec"), names)
        self._traits.one_off_ns += time.monotonic_ns() - began
        if is_eager and isinstance(model, torch.nn.Module):
            self._models.append(model)
            self._constructors.note_model(model)
            self._look_at_first_output(model)
            if self._recorder:
                self._recorder.watch(model)

    def _look_at_first_output(self, model: torch.nn.Module) -> None:
        def look(_model: object, _inputs: object, output: object) -> None:
            hook.remove()
            is_float = isinstance(output, torch.Tensor) and output.is_floating_point()
            self._traits.returns_a_tensor = is_float and len(self._models) == 1

        if not compile_internals.holds_compiled_code(model):  # a hook would cause a recompile
            hook = model.register_forward_hook(look)

    def traits(self, device: torch.device) -> Traits:
        found, made = Traits(**vars(self._traits)), self._constructors
        if self._models:
            _describe_modules(self._models, found)
        cores = len(system.usable_cpus())
        found.cores = max(1, int(min(cores, system.cpu_quota() or cores)))
        found.device, found.threads = device.type, torch.get_num_threads()
        found.has_fast_bfloat16 = device_internals.has_fast_bfloat16(device)
        found.has_torchao = importlib.util.find_spec("torchao") is not None
        found.has_glibc = platform.libc_ver()[0] == "glibc"
        found.compiled_graphs = compile_internals.compiled_graphs()
        found.one_off_ns += 1e9 * compile_internals.compiling_seconds()
        found.optimizer, found.loader, found.sites = made.optimizer, made.loader, made.sites
        return found

    def answer(self, request: protocol.Request[Any], device: torch.device) -> object:
        if isinstance(request, protocol.GetTraits):
            return self.traits(device)
        assert self._recorder is not None
        return self._recorder.evidence()
