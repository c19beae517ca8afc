"""Preprocesses sound with the model's own feature extractor, or else into rows of samples."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.inputs.preprocessing.interface import Preprocessor, Target

SOUND_INPUTS = ("input_values", "input_features")


class FeatureExtractor:
    """A speech model's own feature extractor, which takes mono samples at `rate`."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._extract = target.saved_with_it("AutoFeatureExtractor", "feature extractor")
        self.rate = int(self._extract.sampling_rate)
        self.longest = getattr(self._extract, "n_samples", math.inf) / self.rate  # Whisper cuts
        self.method = f"as sound at {self.rate:,} Hz, through its feature extractor"

    def __call__(self, clips: Sequence[Any]) -> Arguments:
        # Whisper's extractor pads to a fixed window, which padding=True would override.
        how = {} if hasattr(self._extract, "n_samples") else {"padding": True}
        features = self._extract([*clips], sampling_rate=self.rate, return_tensors="pt", **how)
        return self._target.named(features)


def _samples(path: str, rate: int | None) -> tuple[Any, float]:
    """Reads a sound as mono samples from -1 to 1, at `rate` if that is given, and its seconds."""
    try:
        import soundfile
        import soxr
    except ImportError:
        advice = "Run `pip install soundfile soxr`, or install the extra `audio`."
        raise UsageError("Reading sound needs soundfile and soxr.", advice) from None
    try:
        channels, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    except (OSError, soundfile.SoundFileError) as error:
        cause = f"The sound {path} cannot be read ({diagnosis.gist(error, 160)})."
        raise UsageError(cause, "Save it again.") from error
    if not len(channels):
        raise UsageError(f"The sound {path} is empty.", "Remove it from the data.")
    return soxr.resample(channels.mean(axis=1), own_rate, rate or own_rate), len(
        channels
    ) / own_rate


class Sound(Preprocessor):
    """Preprocesses sound. Without a feature extractor, clips are padded to the batch's longest."""

    method = "as mono samples, at their own rates"

    def load(self) -> None:
        self._extractor = None
        if self.target.folder is not None:
            self.require_input(*SOUND_INPUTS)
            self._extractor = FeatureExtractor(self.target)
            self.method = self._extractor.method

    def __call__(self, places: Sequence[int]) -> Arguments:
        extractor = self._extractor
        read = [
            _samples(path, extractor.rate if extractor else None) for path in self.items(places)
        ]
        clips, longest = [clip for clip, _ in read], extractor.longest if extractor else math.inf
        self.seconds = sum(min(seconds, longest) for _, seconds in read)
        if extractor:
            return extractor(clips)
        rows = [*map(torch.from_numpy, clips)]
        return Arguments((torch.nn.utils.rnn.pad_sequence(rows, batch_first=True),), {})
