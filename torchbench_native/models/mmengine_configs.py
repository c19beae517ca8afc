"""An mmengine config as a model, with its test data."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis
from torchbench_native.models.spec import Config, ModelSpec

_USUAL_SCOPE = "mmseg"
_USUAL_SHAPE = "1x3x512x512"


def _absent_operator(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise UsageError(
            f"The model calls mmcv's compiled operator {name}, and mmcv-lite has none.",
            "Install the full mmcv.",
        )

    return refuse


def _stand_in_for_compiled_operators() -> None:
    """mmsegmentation imports mmcv.ops whatever the model, though few models call one."""
    if "mmcv._ext" in sys.modules or not importlib.util.find_spec("mmcv"):
        return
    if importlib.util.find_spec("mmcv._ext") is None:
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mmcv._ext", None))
        vars(module)["__getattr__"] = _absent_operator
        sys.modules["mmcv._ext"] = module


def _read(spec: ModelSpec) -> Any:
    """With `--arg` applied, as mmengine's --cfg-options would be."""
    assert isinstance(spec.source, Config)
    try:
        import mmengine
    except ImportError:
        raise UsageError(
            f"{spec.name} is an mmengine config, and mmengine is not installed.",
            "Run `pip install mmengine`, with the project that the config is for.",
        ) from None
    try:
        config = mmengine.Config.fromfile(spec.source.module)
        config.merge_from_dict(dict(spec.arguments))
        config.model.keys()
    except Exception as error:
        raise UsageError(
            f"{spec.name} cannot be read as a model's config: {diagnosis.gist(error)}.",
            "Check it, and that the files which it names under _base_ are in place.",
        ) from error
    return config


def _scope(config: Any) -> str:
    return str(config.get("default_scope") or _USUAL_SCOPE)


def import_framework(spec: ModelSpec) -> None:
    _stand_in_for_compiled_operators()
    if (scope := _scope(_read(spec))) == "mmengine":
        return
    try:
        importlib.import_module(f"{scope}.models")
    except (ImportError, AssertionError) as error:  # OpenMMLab asserts its versions
        raise UsageError(
            f"{spec.name} needs {scope}, which cannot be imported: {diagnosis.gist(error)}.",
            "Install it, with the release of mmcv that it asks for.",
        ) from error


def build_model(spec: ModelSpec) -> torch.nn.Module:
    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS, init_default_scope

    config = _read(spec)
    init_default_scope(_scope(config))
    for for_training in {"pretrained", "train_cfg"} & set(config.model):
        config.model[for_training] = None
    model: torch.nn.Module = revert_sync_batchnorm(MODELS.build(config.model))  # one process
    return model


def input_shape(spec: ModelSpec) -> str | None:
    config = _read(spec)
    size = (config.model.get("data_preprocessor") or {}).get("size") or config.get("crop_size")
    return f"1x3x{size[0]}x{size[1]}" if isinstance(size, list | tuple) and len(size) == 2 else None


def test_batches(spec: ModelSpec, batch_size: int) -> Iterable[Any]:
    from mmengine.runner import Runner

    settings = _read(spec).get("test_dataloader")
    elsewhere = "--arg test_dataloader.dataset.data_root=FOLDER"
    synthetic = f"--input {input_shape(spec) or _USUAL_SHAPE}"
    if not settings:
        raise UsageError(
            f"{spec.name} has no test_dataloader.", f"Add {synthetic}, for synthetic input."
        )
    settings["batch_size"] = batch_size
    try:
        loader = Runner.build_dataloader(settings, seed=spec.seed)
        loader.dataset[0]
    except (OSError, IndexError, AssertionError) as error:
        root = settings.get("dataset", {}).get("data_root") or "its folder"
        raise UsageError(
            f"The test data of {spec.name} is not in {root} ({diagnosis.gist(error, 120)}).",
            f"Point to it with {elsewhere}, or add {synthetic} for synthetic input.",
        ) from error
    batches: Iterable[Any] = loader
    return batches
