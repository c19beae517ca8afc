"""The base of sources that name a library's model: hf://, timm:// and torchvision://."""

from __future__ import annotations

import difflib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.models.files import ModelFile
from torchbench_native.options import SourceOptions
from torchbench_native.results.contents import ModelFacts
from torchbench_native.sources.factory import Factory
from torchbench_native.sources.interface import text_of

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class Published(Factory):
    """A model that a library publishes. `module` is the library, and `attribute` the model."""

    scheme: ClassVar[str]
    library: ClassVar[str]
    revision: str | None = None  # as requested, and after the download as resolved
    random_weights: bool = False
    trust_remote_code: bool = False
    pretrained: ModelFile | None = None
    is_local: bool = False  # all that it needs is on this machine
    reads_own_files = False

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> Self | None:
        # A Path collapses the two slashes into one, so any number is accepted.
        found = re.fullmatch(rf"(?i:{cls.scheme}):/+(.*?)/*\s*", text_of(model) or "")
        return found and cls._named(f"{cls.scheme}://{found[1]}", found[1], options)

    @classmethod
    def _named(cls, text: str, name: str, options: SourceOptions) -> Self:
        if options.random_weights and options.checkpoint:
            raise UsageError(
                "Both --random-weights and --checkpoint were given.", "Leave one of them out."
            )
        return replace(
            cls._with(text, cls.library, name, options),
            revision=options.hub_revision,
            random_weights=options.random_weights,
            trust_remote_code=options.trust_remote_code,
        )

    @property
    def needs_download(self) -> bool:
        return not self.is_local

    @property
    def revision_names_its_weights(self) -> bool:
        return self.revision is not None and self.checkpoint is None

    @property
    def wants_pretrained(self) -> bool:
        return not self.random_weights and self.checkpoint is None

    @property
    def weights(self) -> ModelFile | None:
        return self.checkpoint or self.pretrained

    def facts(self) -> ModelFacts:
        facts = super().facts()
        if self.revision:
            facts["revision"] = self.revision
        return facts | {"random_weights": True} if self.random_weights else facts

    def _require_library(self) -> None:
        if importlib.util.find_spec(self.library) is None:
            cause = f"{self.name} needs {self.library}, which {sys.executable} does not have."
            raise UsageError(cause, f"Run `pip install {self.library}`.")

    def _import_library(self) -> Any:
        self._require_library()
        try:
            return importlib.import_module(self.library)
        except Exception as error:  # torchvision may raise any error with a mismatched torch
            cause = f"{self.name} needs {self.library}, which cannot be imported ({gist(error)})."
            advice = "Install matching releases of that library, torch and torchvision."
            raise UsageError(cause, advice) from error

    def import_dependencies(self) -> None:
        self._import_library()

    def _is_built_by_import(self) -> bool:
        return False

    def _call_of_the_library(self, model: Any) -> tuple[str, list[str]]:
        """The library's function that builds the model, and its arguments, as Python."""
        raise NotImplementedError

    def _construction(self, model: Any) -> list[str] | None:
        function, arguments = self._call_of_the_library(model)
        call = f"{self.library}.{function}({', '.join([*arguments, *self._keywords()])})"
        return [f"import {self.library}", f"model = {call}"]

    def _unknown(self, known: Iterable[str]) -> UsageError:
        near = difflib.get_close_matches(self.attribute, [*known], 3)
        advice = f"Did you mean {' or '.join(near)}?" if near else "Check the spelling."
        return UsageError(f"{self.library} has no model {self.attribute!r}.", advice)

    def _without_weights(self) -> UsageError:
        cause = f"{self.name} has no weights that {self.library} can load."
        return UsageError(cause, "Add --random-weights, or --checkpoint FILE.")
