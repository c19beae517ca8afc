"""Turns the examples of --data into a model's arguments, with its own tokeniser or processor."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import config_inputs, diagnosis, input_files, torch_private
from torchbench_native.models.data_files import Examples
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.syntax.inputs import File, Tensor

_MOST_TOKENS_OF_A_FILE = 1 << 20  # a tokeniser with no limit gives 10**30, which it cannot take


class Preprocessor:
    """Making it loads what it needs. Calling it with the places of a batch is the work."""

    def __init__(
        self,
        examples: Examples,
        model: Runnable,
        name: str,
        seq_len: int | None,
        image_transform: Callable[[Any], Any] | None,
        trusted: bool,
        tokeniser_folder: str | None = None,
    ) -> None:
        """The folder is for a model that is only a file, with no config."""
        self._folder = tokeniser_folder
        self._examples, self._parameters, self._name = examples, model.parameters, name
        self._model, self._trusted = torch_private.uncompiled(model.module), trusted
        self._is_from_transformers = config_inputs.is_from_transformers(self._model)
        self.method = "as they are"  # for the notice
        self.cut_at: int | None = None  # if a text had more tokens than the model takes
        if examples.kind == "text":
            self._convert = self._for_text(seq_len)
        elif seq_len:
            raise UsageError(
                f"--seq-len is for text, and {examples.name} has none.", "Leave it out."
            )
        elif examples.kind == "images":
            self._convert = self._for_images(image_transform)
        else:
            self._convert = self._for_arrays()

    def __call__(self, places: Sequence[int]) -> Arguments:
        return self._convert(places)

    def _items(self, places: Sequence[int]) -> list[str]:
        return [self._examples.items[each] for each in places]

    def _require_input(self, *names: str) -> None:
        if set(names).isdisjoint(self._parameters):
            cause = f"{self._examples.name} holds {self._examples.kind}, and {self._name} takes "
            raise UsageError(f"{cause}{self._model.main_input_name}.", "Give it data of its kind.")

    def _saved_with_it(self, auto_class: str, what: str) -> Any:
        try:
            import transformers

            return getattr(transformers, auto_class).from_pretrained(
                self._folder or self._model.name_or_path,
                trust_remote_code=self._trusted,
                local_files_only=True,
            )
        except (OSError, ValueError, TypeError, ImportError) as error:
            cause = f"The {what} of {self._name} cannot be loaded: {diagnosis.gist(error, 200)}."
            raise UsageError(cause, "Save it in the model's folder, or give an .npz.") from error

    def _named(self, values: Any) -> Arguments:
        return Arguments((), {key: values[key] for key in values if key in self._parameters})

    def _for_text(self, seq_len: int | None) -> Callable[[Sequence[int]], Arguments]:
        if not self._is_from_transformers and not (
            self._folder and "input_ids" in self._parameters
        ):
            cause = f"{self._examples.name} holds text, and {self._name} has no tokeniser."
            raise UsageError(cause, "Tokenise it yourself, and save the arrays as an .npz file.")
        self._require_input("input_ids")
        tokenizer = self._saved_with_it("AutoTokenizer", "tokeniser")
        if len(tokenizer) <= len(tokenizer.all_special_tokens):  # made up, for want of files
            cause = f"{self._name} was saved without its tokeniser."
            raise UsageError(cause, "Save that in the same folder, or give an .npz file.")
        if tokenizer.pad_token is None:  # GPT-2 has none, and padding is masked in any case
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        if self._folder:
            tokenizer.model_input_names = self._parameters  # a file needs every one
            most = min(tokenizer.model_max_length, _MOST_TOKENS_OF_A_FILE)
        else:
            most = config_inputs.most_tokens(self._model)
        limit = config_inputs.checked_length(seq_len, most, self._name) if seq_len else most
        options = {"max_length": limit, "truncation": bool(limit), "return_tensors": "pt"}
        self.method = "through its tokeniser"

        def convert(places: Sequence[int]) -> Arguments:
            padding = "max_length" if seq_len else "longest"
            arguments = self._named(tokenizer(self._items(places), padding=padding, **options))
            ids = arguments.kwargs["input_ids"]
            if not seq_len and ids.size(1) == limit:
                self.cut_at = limit
            decodes = "decoder_input_ids" in self._parameters
            if decodes and (self._folder or self._model.config.is_encoder_decoder):
                arguments.kwargs["decoder_input_ids"] = ids.clone()
            return arguments

        return convert

    def _for_images(
        self, transform: Callable[[Any], Any] | None
    ) -> Callable[[Sequence[int]], Arguments]:
        def opened(places: Sequence[int]) -> list[Any]:
            return [input_files.open_image(path).convert("RGB") for path in self._items(places)]

        if self._is_from_transformers:
            self._require_input("pixel_values")
            processor = self._saved_with_it("AutoImageProcessor", "image processor")
            self.method = "through its image processor"
            return lambda places: self._named(processor(opened(places), return_tensors="pt"))
        if transform is None and hasattr(self._model, "pretrained_cfg"):
            from timm.data import create_transform, resolve_model_data_config

            transform = create_transform(**resolve_model_data_config(self._model))
        self.method = "through its transform" if transform else "from 0 to 1, at their own sizes"

        def convert(places: Sequence[int]) -> Arguments:
            if transform is None:
                images = [input_files.read(File(e, Tensor(())))[0] for e in self._items(places)]
            else:
                images = [transform(each) for each in opened(places)]
            if ".detection." in type(self._model).__module__:  # torchvision's take a list
                return Arguments((images,), {})
            if len({each.shape for each in images}) > 1:
                cause = (
                    f"The images of {self._examples.name} differ in size, so they make no batch."
                )
                raise UsageError(cause, "Resize them, or leave --batch-size out.")
            return Arguments((torch.stack(images),), {})

        return convert

    def _for_arrays(self) -> Callable[[Sequence[int]], Arguments]:
        stored = input_files.read(File(self._examples.path, Tensor(())))
        # What the model has no parameter for, such as labels, is left out.
        if isinstance(stored, dict) and (named := self._named(stored).kwargs):
            return lambda places: Arguments((), {k: v[[*places]] for k, v in named.items()})
        arrays = [*stored.values()] if isinstance(stored, dict) else stored
        if isinstance(stored, dict) and arrays[1:]:
            cause = f"{self._examples.name} has the arrays {', '.join(stored)}, and {self._name} "
            cause += f"takes {', '.join(self._parameters) or 'no names'}."
            raise UsageError(cause, "Name the arrays after its parameters.")
        main = getattr(self._model, "main_input_name", None)
        if main not in ("input_values", "input_features") or arrays[0].dim() != 2:
            return lambda places: Arguments(tuple(each[[*places]] for each in arrays), {})
        extractor = self._saved_with_it("AutoFeatureExtractor", "feature extractor")
        options = {"sampling_rate": extractor.sampling_rate, "return_tensors": "pt"}
        self.method = f"as sound at {extractor.sampling_rate:,} Hz, through its feature extractor"
        return lambda places: self._named(extractor([*arrays[0][[*places]].numpy()], **options))
