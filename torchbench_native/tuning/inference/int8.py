"""Quantises the linear layers' weights and inputs to int8, without calibration."""

from collections.abc import Iterator
from dataclasses import replace

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Stage, Step

LEAST_SHARE = 0.3  # of the weights; the rest may be embeddings, which cost no time


def quantised(name: str, imports: str, line: str, before: Traits) -> Step:
    return Step(
        name,
        line,
        (imports,),
        Stage.WEIGHTS,
        took_effect=lambda now: now.linear_share < before.linear_share,
        group="precision",
        lossy=True,
    )


def by_torchao(name: str, config: str, before: Traits) -> Step:
    imports = f"from torchao.quantization import {config}, quantize_"
    step = quantised(name, imports, f"quantize_(model, {config}())", before)
    return replace(step, suits_compiling=True)


def offer(traits: Traits) -> Iterator[Step]:
    if traits.phase != "forward" or traits.linear_share < LEAST_SHARE:
        return
    if traits.device == "cpu" and traits.dtype == "float32":
        imports = "from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic"
        line = (
            "quantize_dynamic(model, {torch.nn.Linear: per_channel_dynamic_qconfig}, inplace=True)"
        )
        yield quantised("int8", imports, line, traits)
    if traits.has_torchao:
        yield by_torchao("int8_torchao", "Int8DynamicActivationInt8WeightConfig", traits)
