"""The interface of a preprocessor, and the description of the model that it receives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis
from torchbench_native.models.inputs import config_inputs
from torchbench_native.models.inputs.data_files import Examples
from torchbench_native.models.inputs.exported_with import ImageRecipe
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.models.inputs.input_values import Arguments


@dataclass(frozen=True)
class Target:
    """The model that examples are preprocessed for."""

    name: str
    module: Any  # None for a file that exposes no module
    parameters: Sequence[str]
    signature: Sequence[Declared] | None  # as declared by a model file
    folder: str | None  # holds the model's tokeniser or processor
    trusted: bool  # whether the model's own code may run
    image_recipe: ImageRecipe | None
    weight_shapes: Sequence[Sequence[int]]

    @property
    def is_from_transformers(self) -> bool:
        return config_inputs.is_from_transformers(self.module)

    def declared(self, name: str) -> Declared | None:
        return next((each for each in self.signature or () if each.name == name), None)

    def named(self, values: Any) -> Arguments:
        """Turns values into keyword arguments, without those that the model does not take."""
        return Arguments((), {key: values[key] for key in values if key in self.parameters})

    def saved_with_it(self, auto_class: str, what: str) -> Any:
        try:
            import transformers

            return getattr(transformers, auto_class).from_pretrained(
                self.folder, trust_remote_code=self.trusted, local_files_only=True
            )
        except (OSError, ValueError, TypeError, ImportError) as error:
            cause = f"The {what} of {self.name} cannot be loaded: {diagnosis.gist(error, 200)}."
            raise UsageError(cause, "Save it in the model's folder, or give an .npz.") from error


class Preprocessor:
    """Turns examples into a model's arguments.

    The constructor loads what is needed. Calling the object with a batch's indices preprocesses it.
    """

    method = "as they are"  # describes the preprocessing in the notice
    cut_at: int | None = None  # the token limit, if a text was truncated to it
    takes_length = False
    seconds = 0.0  # of sound, in the last batch

    def __init__(self, examples: Examples, target: Target, seq_len: int | None) -> None:
        self.examples, self.target, self.seq_len = examples, target, seq_len
        if seq_len and not self.takes_length:
            cause = f"--seq-len is for text, and {examples.name} has none."
            raise UsageError(cause, "Leave --seq-len out.")
        self.load()

    def load(self) -> None:
        raise NotImplementedError

    def __call__(self, places: Sequence[int]) -> Arguments:
        raise NotImplementedError

    def items(self, places: Sequence[int]) -> list[str]:
        return [self.examples.items[each] for each in places]

    def require_input(self, *names: str) -> None:
        target = self.target
        if set(names).isdisjoint(target.parameters):
            takes = getattr(target.module, "main_input_name", ", ".join(target.parameters))
            cause = f"{self.examples.name} holds {self.examples.kind}, and {target.name} takes "
            raise UsageError(f"{cause}{takes}.", "Give the model data of the kind that it takes.")
