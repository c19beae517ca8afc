"""Folds each batch norm into the convolution before it.

The lines go by the order of a module's children, so they rely on the check of the outputs.
"""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Stage, Step

_LINES = """\
for parent in list(model.modules()):
    for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
        if (type(conv), type(norm)) == (torch.nn.Conv2d, torch.nn.BatchNorm2d):
            setattr(parent, first, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
            setattr(parent, second, torch.nn.Identity())"""


def offer(traits: Traits) -> Iterator[Step]:
    if traits.batch_norms and traits.phase != "train" and not traits.is_training:
        yield Step(
            "fold_batch_norm",
            _LINES,
            ("from itertools import pairwise",),
            Stage.STRUCTURE,
            took_effect=lambda now: now.batch_norms < traits.batch_norms,
        )
