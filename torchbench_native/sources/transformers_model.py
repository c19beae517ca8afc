"""`hf://ORG/NAME`, or a folder that save_pretrained wrote."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.models.files import ModelFile
from torchbench_native.options import SourceOptions, WorkloadOptions
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes import shards
from torchbench_native.sources.hub import Repository
from torchbench_native.sources.interface import text_of
from torchbench_native.sources.published import Published
from torchbench_native.text import listed

_PROCESSOR_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes", ".tiktoken", ".jinja")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Its progress bar would be part of every load's time. Its report becomes a notice."""
    from transformers.utils import logging

    verbosity, had_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()


@dataclass(frozen=True)
class TransformersModel(Published):
    """It is always loaded from a folder, so that no load waits for the network."""

    scheme, library = "hf", "transformers"
    folder: str = ""

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> TransformersModel | None:
        text = text_of(model)
        if not text or not os.path.isfile(os.path.join(os.path.expanduser(text), "config.json")):
            return super().recognise(model, options)
        if options.hub_revision:
            raise UsageError("A folder has no revisions.", "Leave --hub-revision out.")
        return cls._named(text, text, options)._in(Path(text).expanduser().absolute())

    def _in(self, folder: Path) -> TransformersModel:
        weights = None
        if self.wants_pretrained:
            if not (held := [name for name in shards.USUAL_NAMES if (folder / name).exists()]):
                raise self._without_weights()
            weights = replace(shards.weights_file(folder / held[0]), name=self.name)
        return replace(self, folder=str(folder), pretrained=weights, is_local=True)

    def moved(self, move: Callable[[str], str]) -> TransformersModel:
        moved = super().moved(move)
        return moved._in(Path(move(self.folder))) if self.folder else moved

    def download(self, with_processor: bool) -> TransformersModel:
        self._require_library()
        repository = Repository(self.attribute, self.revision)
        suffixes = _PROCESSOR_SUFFIXES if with_processor or self.wants_pretrained else ()
        code = (".py",) if self.trust_remote_code else ()
        files = repository.files() if suffixes or code else []
        for name in files:
            if name.endswith((*suffixes, *code)):
                repository.download(name, announce=False)
        if self.wants_pretrained:
            if not (name := next((each for each in shards.USUAL_NAMES if each in files), "")):
                raise self._without_weights() if repository.online else repository.not_cached()
            if (path := repository.download(name)).suffix == ".json":
                for shard in shards.shard_names(path):
                    repository.download(shard)
        return replace(self, revision=repository.commit)._in(repository.folder)

    @property
    def _saved(self) -> ModelFile | None:
        """The weights, if save_pretrained wrote them. Only from_pretrained knows their keys."""
        if self.checkpoint is None or self.checkpoint_key:
            return self.pretrained
        path = Path(self.checkpoint.path)
        is_its_own = path.name in shards.USUAL_NAMES and path.with_name("config.json").exists()
        return self.checkpoint if is_its_own else None

    @property
    def _checkpoint_to_apply(self) -> ModelFile | None:
        return None if self._saved else self.checkpoint

    @property
    def mapped(self) -> bool:
        return bool(self._saved and self._saved.parts[0].format.mapped)

    def _saved_config(self) -> dict[str, Any]:
        try:
            return dict(json.loads(Path(self.folder, "config.json").read_bytes()))
        except (ValueError, TypeError) as error:
            cause = f"The config.json of {self.name} cannot be read ({gist(error)})."
            raise UsageError(cause, "Mend it, or save the model again.") from None

    def _model_class(self) -> Any:
        """The one that its config names. For the repository's own code, the Auto class for it."""
        transformers, config = self._import_library(), self._saved_config()
        named = next(iter(config.get("architectures") or ()), "")
        remote = config.get("auto_map") or {}
        is_known = config.get("model_type") in transformers.CONFIG_MAPPING
        if remote and self.trust_remote_code:
            autos = [key for key in remote if key.startswith("AutoModel")]
            autos.sort(key=lambda key: not str(remote[key]).endswith(f".{named}"))
            return getattr(transformers, next(iter(autos), "AutoModel"))
        if remote and not is_known:
            cause = f"{self.name} comes with its own Python code, which would run on this machine."
            raise UsageError(cause, "If you trust it, add --trust-remote-code.")
        if "pretrained_cfg" in config and not named:  # one of timm's
            return transformers.AutoModelForImageClassification
        if not is_known:
            release, kind = transformers.__version__, config.get("model_type")
            cause = f"transformers {release} does not know the model type {kind!r} of {self.name}."
            raise UsageError(cause, "Upgrade it, or write a factory that builds the model.")
        return getattr(transformers, named, None) or transformers.AutoModel

    def import_dependencies(self) -> None:
        self._import_library()
        with self._explained():
            kind = self._model_class()
            if not kind.__name__.startswith("Auto"):
                importlib.import_module(kind.__module__)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with _quiet():
                yield
        except UsageError:
            raise
        except ImportError as error:  # its message names the package
            cause = f"{self.name} needs another package: {gist(error)}."
            raise UsageError(cause, "Install that with pip.") from error
        except (OSError, ValueError, TypeError, KeyError) as error:
            cause = f"transformers cannot build {self.name}: {gist(error)}."
            raise UsageError(cause, "Check its files, and any --arg values.") from error

    def _config(self) -> Any:
        from transformers import AutoConfig

        options = {"trust_remote_code": self.trust_remote_code, **self.arguments}
        config, unused = AutoConfig.from_pretrained(
            self.folder, return_unused_kwargs=True, **options
        )
        if unknown := sorted(unused.keys() & self.arguments.keys()):
            raise UsageError(f"The config of {self.name} has no {unknown[0]}.", "Check --arg.")
        if getattr(config, "use_pretrained_backbone", False):
            config.use_pretrained_backbone = False  # which it would download
        return config

    def _from_config(self, kind: Any) -> Any:
        """It takes its dtype from the config, as from_pretrained does."""
        if hasattr(kind, "from_config"):
            return kind.from_config(self._config(), trust_remote_code=self.trust_remote_code)
        return kind._from_config(self._config())

    def _built(self, work: WorkloadOptions, notices: list[Notice]) -> Any:
        with self._explained():
            if (saved := self._saved) is None:
                return self._from_config(self._model_class())
            kind, options = self._model_class(), {"output_loading_info": True, **self.arguments}
            if kind.__name__.startswith("Auto"):
                options["trust_remote_code"] = self.trust_remote_code
            if self.checkpoint:
                options["config"] = self._config()
                options = {key: each for key, each in options.items() if key not in self.arguments}
            model, report = kind.from_pretrained(os.path.dirname(saved.path), **options)
        model.name_or_path = self.folder  # where its tokeniser is
        if missing := sorted(report["missing_keys"]):
            message = f"{self.name} lacks keys: {listed(missing)}."
            notices.append(Notice("missing_keys", message, "Those keep their initial values."))
        return model

    def _placing(self, device: str | None) -> contextlib.AbstractContextManager[Any]:
        """from_pretrained refuses to run on the meta device."""
        return super()._placing(None if self._saved else device)

    @property
    def _loader_name(self) -> str:
        return "from_pretrained" if self._saved else "from_config"
