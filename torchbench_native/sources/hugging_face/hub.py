"""Downloads from the Hugging Face Hub, into its client's own cache. This runs in a worker."""

import sys
from collections.abc import Iterator
from pathlib import Path

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.sources.hugging_face import diffusers_pipeline, peft_adapter
from torchbench_native.text import inert

_DESCRIPTIONS = ("config.json", peft_adapter.CONFIG, diffusers_pipeline.INDEX)
_NOT_FOR_YOU = (401, 403, 404)
_FLOAT_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


class Repository:
    """One revision of one model. The constructor downloads its config to resolve the revision."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self.online = True
        errors = []
        for file in _DESCRIPTIONS:
            try:
                self.folder = self.download(file, announce=False).parent
                break
            except UsageError as error:
                errors.append(error)
        else:
            raise errors[0]
        self._revision = self.commit = self.folder.name

    def files(self) -> list[str]:
        """Lists the top-level files, or only the cached ones if the Hub cannot be reached."""
        from huggingface_hub import list_repo_files

        try:
            names = list_repo_files(self._name, revision=self.commit)
        except Exception:  # the HTTP library's errors share no base class with the client's
            names, self.online = [each.name for each in self.folder.iterdir()], False
        return [each for each in names if "/" not in each]

    def download(self, file: str, announce: bool = True) -> Path:
        from huggingface_hub import hf_hub_download

        if announce and not (self.folder / file).exists():
            print(inert(f"Downloading {file} of {self._name}"), file=sys.stderr)
        try:
            return Path(hf_hub_download(self._name, file, revision=self._revision))
        except Exception as error:
            raise self._explained(error, file) from error

    def stored_dtype(self) -> str | None:
        """The most common floating-point dtype in the safetensors files, from their headers."""
        from huggingface_hub import get_safetensors_metadata

        try:
            counts = get_safetensors_metadata(self._name, revision=self.commit).parameter_count
        except Exception:  # it has no such files, or the Hub cannot be reached
            return None
        floats = [each for each in counts if each in _FLOAT_DTYPES]
        return _FLOAT_DTYPES[max(floats, key=counts.__getitem__)] if floats else None

    def not_cached(self, what: str = "the weights") -> UsageError:
        cause = f"The Hub cannot be reached, and the cache lacks {what} of {self._name}."
        return UsageError(cause, "Go online once, without HF_HUB_OFFLINE, or name a saved folder.")

    def _explained(self, error: Exception, file: str) -> UsageError:
        from huggingface_hub import errors

        def caused_by(kind: type) -> bool:
            return any(isinstance(each, kind) for each in _causes(error))

        name, responses = self._name, (getattr(e, "response", None) for e in _causes(error))
        status = next((each.status_code for each in responses if each is not None), None)
        if caused_by(errors.GatedRepoError):
            advice = f"Accept its terms on its Hub page, then {_LOG_IN}."
            return UsageError(f"{name} is gated, and you have no access to it yet.", advice)
        if caused_by(errors.RevisionNotFoundError):
            advice = "Give --hub-revision a branch, a tag or a full commit hash."
            return UsageError(f"{name} has no revision {self._revision!r}.", advice)
        if caused_by(errors.HFValidationError):
            return UsageError(f"{name!r} is not a valid name on the Hub.", "Write hf://ORG/NAME.")
        if isinstance(error, errors.EntryNotFoundError) and status == 404:
            advice = (
                "Only transformers, diffusers and timm models can be opened by name. Write a "
                "factory for this one."
            )
            return UsageError(f"{name} has no {file}.", advice)
        if status in _NOT_FOR_YOU:
            model = f"{name} at the revision {self._revision!r}" if self._revision else name
            advice = f"Check the spelling. If it is private, {_LOG_IN}."
            return UsageError(f"The Hub has no model {model} that you have access to.", advice)
        if status is None and caused_by(errors.LocalEntryNotFoundError):
            return self.not_cached(file)
        cause = f"{file} of {name} could not be downloaded ({gist(error, 160)})."
        return UsageError(cause, "Check the network and the disk, and try again.")
