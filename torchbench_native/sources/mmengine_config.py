"""An mmengine config as a model, with its test data."""

import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, cast

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.options import SourceOptions
from torchbench_native.runtimes.interface import Carried
from torchbench_native.sources.factory import Factory
from torchbench_native.sources.interface import text_of
from torchbench_native.syntax.inputs import parse_inputs
from torchbench_native.text import storable

_USUAL_SCOPE = "mmseg"
_USUAL_SHAPE = "1x3x512x512"
_CONFIG = re.compile(r"^(_base_ *=|with read_base\(|model *= *(dict\(|\{))", re.MULTILINE)
_CONFIG_HEAD = 1 << 20


def _absent_operator(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        cause = f"The model calls mmcv's compiled operator {name}, which mmcv-lite does not have."
        raise UsageError(cause, "Install the full mmcv.")

    return refuse


def _stand_in_for_compiled_operators() -> None:
    """Stubs out mmcv's compiled operators, which mmsegmentation imports but seldom calls."""
    if "mmcv._ext" in sys.modules or not importlib.util.find_spec("mmcv"):
        return
    if importlib.util.find_spec("mmcv._ext") is None:
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mmcv._ext", None))
        vars(module)["__getattr__"] = _absent_operator
        sys.modules["mmcv._ext"] = module


def _scope(config: Any) -> str:
    return str(config.get("default_scope") or _USUAL_SCOPE)


class Config(Factory):
    """An mmengine config, whose path is in `module`."""

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> Factory | None:
        text = text_of(model) or ""
        if not text.endswith(".py") or not os.path.isfile(path := os.path.expanduser(text)):
            return None
        with open(path, encoding="utf-8-sig", errors="replace") as stream:
            if _CONFIG.search(stream.read(_CONFIG_HEAD)):
                return cls._with(text, os.path.abspath(path), "model", options)
        cause = f"{storable(text)} is Python code, but not an mmengine config."
        advice = f"To measure it as a script, end the command with `-- python {storable(text)}`. "
        advice += f"Or name the function or class that builds the model: {storable(text)}:NAME."
        raise UsageError(cause, advice)

    def _read(self) -> Any:
        """Reads the config, and applies `--arg` as mmengine's --cfg-options would."""
        try:
            import mmengine
        except ImportError:
            cause = f"{self.name} is an mmengine config, and mmengine is not installed."
            advice = "Run `pip install mmengine`, with the project that the config is for."
            raise UsageError(cause, advice) from None
        try:
            config = mmengine.Config.fromfile(self.module)
            config.merge_from_dict(dict(self.arguments))
            config.model.keys()
        except Exception as error:
            cause = f"{self.name} cannot be read as a model's config: {gist(error)}."
            advice = "Check it, and that the files which it names under _base_ are in place."
            raise UsageError(cause, advice) from error
        return config

    def import_dependencies(self) -> None:
        _stand_in_for_compiled_operators()
        if (scope := _scope(self._read())) == "mmengine":
            return
        try:
            importlib.import_module(f"{scope}.models")
        except (ImportError, AssertionError) as error:  # OpenMMLab asserts its versions
            cause = f"{self.name} needs {scope}, which cannot be imported: {gist(error)}."
            advice = "Install it, with the release of mmcv that it asks for."
            raise UsageError(cause, advice) from error

    def _build(self, has_inputs: bool) -> Any:
        from mmengine.model import revert_sync_batchnorm
        from mmengine.registry import MODELS, init_default_scope

        config = self._read()
        init_default_scope(_scope(config))
        for for_training in {"pretrained", "train_cfg"} & set(config.model):
            config.model[for_training] = None
        # SyncBatchNorm needs several processes.
        return revert_sync_batchnorm(MODELS.build(config.model))

    def _input_shape(self) -> str | None:
        config = self._read()
        size = (config.model.get("data_preprocessor") or {}).get("size") or config.get("crop_size")
        is_pair = isinstance(size, list | tuple) and len(size) == 2
        return f"1x3x{size[0]}x{size[1]}" if is_pair else None

    def test_batches(self, batch_size: int, seed: int) -> Iterable[Any]:
        from mmengine.runner import Runner

        settings = self._read().get("test_dataloader")
        elsewhere = "--arg test_dataloader.dataset.data_root=FOLDER"
        synthetic = f"--input {self._input_shape() or _USUAL_SHAPE}"
        if not settings:
            cause = f"{self.name} has no test_dataloader."
            raise UsageError(cause, f"Add {synthetic}, for synthetic input.")
        settings["batch_size"] = batch_size
        try:
            loader = Runner.build_dataloader(settings, seed=seed)
            loader.dataset[0]
        except (OSError, IndexError, AssertionError) as error:
            root = settings.get("dataset", {}).get("data_root") or "its folder"
            cause = f"The test data of {self.name} is not in {root} ({gist(error, 120)})."
            advice = f"Point to it with {elsewhere}, or add {synthetic} for synthetic input."
            raise UsageError(cause, advice) from error
        return cast(Iterable[Any], loader)

    def _construction(self, model: Any) -> None:
        return None

    def _is_built_by_import(self) -> bool:
        return False

    def carried_inputs(self, runner: object) -> Carried | None:
        shape = self._input_shape()
        origin = f"crop size, with random values, from {self.name}"
        return (parse_inputs([shape]), origin) if shape else None
