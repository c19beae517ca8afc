"""Opens `hf://ORG/NAME`, or a folder written by save_pretrained in transformers or peft."""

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
from torchbench_native.runtimes.recognition import model_file
from torchbench_native.sources.hugging_face import (
    diffusers_pipeline,
    peft_adapter,
    sentence_pooling,
    transformers_class,
    transformers_report,
)
from torchbench_native.sources.hugging_face.hub import Repository
from torchbench_native.sources.hugging_face.peft_adapter import Adapter
from torchbench_native.sources.interface import text_of
from torchbench_native.sources.published import Published

_PROCESSOR_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes", ".tiktoken", ".jinja")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Context manager that turns off the progress bar and logging of transformers.

    The progress bar would add to every load's time. The loading report becomes a notice instead.
    """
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
    """A transformers model, always loaded from a folder so that no load waits for the network."""

    scheme, library = "hf", "transformers"
    folder: str = ""  # with an adapter, the base model's folder
    adapter: Adapter | None = None
    dtype_on_hub: str | None = None  # the stored dtype, if the weights were not downloaded

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> TransformersModel | None:
        text = text_of(model)
        configs = ("config.json", peft_adapter.CONFIG)
        if not text or not any(os.path.isfile(Path(os.path.expanduser(text), e)) for e in configs):
            return super().recognise(model, options)
        if options.hub_revision:
            raise UsageError("A folder has no revisions.", "Leave --hub-revision out.")
        return cls._named(text, text, options)._from(Path(text).expanduser().absolute())

    def _from(self, folder: Path) -> TransformersModel:
        """Returns the source for a folder. An adapter's base model may still need downloading."""
        if (folder / "config.json").is_file() and any(
            (folder / e).exists() for e in shards.USUAL_NAMES
        ):
            return self._in(folder)  # transformers itself loads any adapter in the same folder
        if not (folder / peft_adapter.CONFIG).is_file():
            return self._in(folder)
        adapter = Adapter.read(folder, self.name)
        adapted, base = replace(self, adapter=adapter), adapter.base_folder(self.name)
        return adapted._in(base) if base else adapted

    def _in(self, folder: Path) -> TransformersModel:
        weights = None
        if self.wants_pretrained:
            if not (held := [name for name in shards.USUAL_NAMES if (folder / name).exists()]):
                raise self._without_weights()
            weights = replace(shards.weights_file(folder / held[0]), name=self.name)
        if weights and self.adapter:
            if self.adapter.weights is None:
                raise self._without_weights()
            own = model_file(self.adapter.weights)
            weights = replace(weights, size=weights.size + own.size, shards=(*weights.parts, own))
        return replace(self, folder=str(folder), pretrained=weights, is_local=True)

    def moved(self, move: Callable[[str], str]) -> TransformersModel:
        moved = super().moved(move)
        if self.adapter:
            adapter = Adapter.read(Path(move(self.adapter.folder)), self.name)
            moved = replace(moved, adapter=adapter)
        return moved._in(Path(move(self.folder))) if self.folder else moved

    def _fetch(self, repository: Repository, with_processor: bool) -> None:
        suffixes = _PROCESSOR_SUFFIXES if with_processor or self.wants_pretrained else ()
        code = (".py",) if self.trust_remote_code else ()
        files = repository.files() if suffixes or code else []
        for name in files:
            if name.endswith((*suffixes, *code)):
                repository.download(name, announce=False)
        sentence_pooling.fetch(repository, self.wants_pretrained)
        if not self.wants_pretrained:
            return
        own = next((each for each in shards.USUAL_NAMES if each in files), None)
        adapters = next((each for each in peft_adapter.WEIGHT_NAMES if each in files), None)
        if not own and not adapters:
            raise self._without_weights() if repository.online else repository.not_cached()
        for name in filter(None, (own, adapters)):
            if (path := repository.download(name)).suffix == ".json":
                for shard in shards.shard_names(path):
                    repository.download(shard)

    def download(self, with_processor: bool) -> Published:
        self._require_library()
        source = self
        if self.adapter is None:
            repository = Repository(self.attribute, self.revision)
            if (repository.folder / diffusers_pipeline.INDEX).is_file():
                return diffusers_pipeline.DiffusersPipeline.downloaded(self, repository.commit)
            self._fetch(repository, with_processor)
            source = replace(self, revision=repository.commit)._from(repository.folder)
            if source.is_local and source.random_weights and not source._names_its_dtype:
                source = replace(source, dtype_on_hub=repository.stored_dtype())
        if source.adapter is None or source.is_local:
            return source
        self._fetch(
            base := Repository(source.adapter.base, source.adapter.revision), with_processor
        )
        return source._in(base.folder)

    @property
    def revision_names_its_weights(self) -> bool:
        return super().revision_names_its_weights and self.adapter is None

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
            raise UsageError(cause, "Fix the file, or save the model again.") from None

    def _model_class(self) -> Any:
        kind = self._saved_class()
        return self.adapter.model_class(self._import_library(), kind) if self.adapter else kind

    @property
    def _own_files(self) -> tuple[str, ...]:
        """The paths of the weight files, without an adapter's."""
        paths = (each.path for each in (self._saved.parts if self._saved else ()))
        return tuple(e for e in paths if os.path.basename(e) not in peft_adapter.WEIGHT_NAMES)

    def _saved_class(self) -> Any:
        """Returns the class that the config names, or the Auto class for a repository's code."""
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
        if "pretrained_cfg" in config and not named:  # a timm model
            return transformers.AutoModelForImageClassification
        if not is_known:
            release, kind = transformers.__version__, config.get("model_type")
            cause = f"transformers {release} does not know the model type {kind!r} of {self.name}."
            raise UsageError(cause, "Upgrade it, or write a factory that builds the model.")
        # Such a config may still name the head that the encoder was pretrained with.
        if "For" in named and sentence_pooling.is_described_in(Path(self.folder)):
            return transformers.AutoModel
        if kind := getattr(transformers, named, None):
            return kind
        if kind := transformers_class.fitting_class(self.folder, self._own_files, named):
            return kind
        if named:
            cause = f"{self.name} was saved by {named}, which transformers does not have, "
            advice = (
                "Name a transformers class under architectures in the config, or write a factory."
            )
            raise UsageError(cause + "and there are no weights to show which head it has.", advice)
        return transformers.AutoModel

    def import_dependencies(self) -> None:
        self._import_library()
        with self._explained():
            if self.adapter:
                importlib.import_module("peft")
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
            raise UsageError(cause, "Install that package with pip.") from error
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
            config.use_pretrained_backbone = False  # otherwise transformers would download it
        return config

    @property
    def _names_its_dtype(self) -> bool:
        settings = {**self._saved_config(), **self.arguments}
        return bool(settings.get("dtype") or settings.get("torch_dtype"))

    def _stored_dtype(self) -> Any:
        """Returns the dtype of the model's stored weights, without loading them."""
        from transformers.modeling_utils import get_state_dict_dtype

        paths = (Path(self.folder, name) for name in shards.USUAL_NAMES)
        if (path := next((each for each in paths if each.exists()), None)) is None:
            return self.dtype_on_hub
        first = shards.weights_file(path).parts[0].path
        return get_state_dict_dtype(transformers_class.stored_tensors([first]))

    def _from_config(self, kind: Any) -> Any:
        """Builds the model with random weights, in the dtype that from_pretrained would use."""
        options = {}
        if not self._names_its_dtype and (dtype := self._stored_dtype()):
            options["dtype"] = dtype
        if hasattr(kind, "from_config"):
            options["trust_remote_code"] = self.trust_remote_code
            return kind.from_config(self._config(), **options)
        return kind._from_config(self._config(), **options)

    def _from_pretrained(self, saved: ModelFile, notices: list[Notice]) -> Any:
        kind, options = self._model_class(), {"output_loading_info": True, **self.arguments}
        if kind.__name__.startswith("Auto"):
            options["trust_remote_code"] = self.trust_remote_code
        if self.checkpoint:
            options["config"] = self._config()
            options = {key: each for key, each in options.items() if key not in self.arguments}
        elif self.adapter:
            options |= self.adapter.head_settings()
        model, report = kind.from_pretrained(os.path.dirname(saved.path), **options)
        model.name_or_path = self.folder  # where its tokeniser is
        if kind is self._saved_class():  # an adapter for another task replaces the head
            named = next(iter(self._saved_config().get("architectures") or ()), None)
            if sentence_pooling.is_described_in(Path(self.folder)):
                named = type(model).__name__  # its pretraining head is left out on purpose
            notices += transformers_report.about_keys(self.name, model, report, named)
        files, method = self._own_files, self._quantisation
        notices += transformers_report.about_widening(self.name, model, files, method)
        return model

    @property
    def _quantisation(self) -> str | None:
        how = self._saved_config().get("quantization_config")
        return str(how.get("quant_method", "bitsandbytes")) if how else None

    def _built(self, work: WorkloadOptions, notices: list[Notice]) -> Any:
        with self._explained():
            if saved := self._saved:
                model = self._from_pretrained(saved, notices)
            else:
                model = self._from_config(self._model_class())
                if method := self._quantisation:
                    notices.append(transformers_report.unquantised(self.name, model, method))
            notices += sentence_pooling.add_to(model, Path(self.folder), self.name, bool(saved))
            return self.adapter.applied_to(model, bool(saved)) if self.adapter else model

    def _call_of_the_library(self, model: Any) -> tuple[str, list[str]]:
        place = [repr(self.attribute), f"revision={self.revision!r}"]
        return f"{type(model).__name__}.from_pretrained", place if self.revision else [
            repr(self.folder)
        ]

    def _construction(self, model: Any) -> list[str] | None:
        is_plain = self.wants_pretrained and not (self.adapter or self.trust_remote_code)
        if not is_plain or (pooling := sentence_pooling.lines_for(model)) is None:
            return None
        return [*(super()._construction(model) or ()), *pooling]

    def _placing(self, device: str | None) -> contextlib.AbstractContextManager[Any]:
        """Avoids the meta device for saved weights, because from_pretrained rejects it."""
        return super()._placing(None if self._saved else device)

    @property
    def _loader_name(self) -> str:
        return "from_pretrained" if self._saved else "from_config"
