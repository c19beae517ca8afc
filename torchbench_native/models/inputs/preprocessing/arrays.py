"""The rows of an .npz file's arrays."""

from collections.abc import Sequence

from torchbench_native.errors import UsageError
from torchbench_native.models.inputs import input_files
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.inputs.preprocessing.interface import Preprocessor
from torchbench_native.models.inputs.preprocessing.sound import SOUND_INPUTS, FeatureExtractor
from torchbench_native.syntax.inputs import File, Tensor


class Arrays(Preprocessor):
    """Passes rows on unchanged, except that raw audio goes through the feature extractor."""

    def load(self) -> None:
        target, stored = self.target, input_files.read(File(self.examples.path, Tensor(())))
        self._extractor = None
        if isinstance(stored, dict) and (named := target.named(stored)).kwargs:
            self._whole = named
            return
        if isinstance(stored, dict) and len(stored) > 1:
            cause = f"{self.examples.name} has the arrays {', '.join(stored)}, and {target.name} "
            cause += f"takes {', '.join(target.parameters) or 'no names'}."
            raise UsageError(cause, "Name the arrays after its parameters.")
        self._whole = Arguments(tuple(stored.values() if isinstance(stored, dict) else stored), {})
        main = getattr(target.module, "main_input_name", next(iter(target.parameters), None))
        if target.folder and main in SOUND_INPUTS and self._whole.args[0].dim() == 2:
            self._extractor = FeatureExtractor(target)
            self.method = self._extractor.method

    def __call__(self, places: Sequence[int]) -> Arguments:
        args = tuple(each[[*places]] for each in self._whole.args)
        if self._extractor:
            return self._extractor(args[0].numpy())
        return Arguments(args, {key: each[[*places]] for key, each in self._whole.kwargs.items()})
