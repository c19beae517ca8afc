"""Replacements for the helpers in SlowFast's slowfast.utils.misc.

They differ from the originals in these ways:

- "Flops" are multiply-adds (MACs). They include fused attention, and leave out the normalisation
  and pooling that fvcore adds. An operator that cannot be counted causes a warning.
- `log_model_info` prints, labels GiB as GiB and not as MB, and does not run nvidia-smi.
- Every submodule's training or eval mode is restored after counting.
- `plot_input` needs the `plots` extra. It also accepts a batch of one image, single-channel
  images and constant images.
- `launch_job` sets RANK, LOCAL_RANK and WORLD_SIZE, as torchrun does.
- `check_nan_losses` also accepts a tensor of several losses.
- `get_class_names` accepts files with a BOM or CRLF, and raises an error for an unreadable file.
"""

import functools
import json
import math
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from torchbench_native import system
from torchbench_native.api.inspecting import count
from torchbench_native.errors import UsageError
from torchbench_native.processes.launcher import Launch, launch
from torchbench_native.results.layers.rows import Counts

_GIB = 1 << 30
File = str | os.PathLike[str]


def params_count(model: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def gpu_mem_usage() -> float:
    """The peak allocated GPU memory, in GiB."""
    return torch.cuda.max_memory_allocated() / _GIB if torch.cuda.is_available() else 0.0


def cpu_mem_usage() -> tuple[float, float]:
    """The machine's used and total memory, in GiB."""
    system.require_linux()
    total, free = (system.machine_memory(name) / _GIB for name in ("MemTotal", "MemAvailable"))
    return total - free, total


def _inputs(cfg: Any, use_train_input: bool) -> tuple[Any, ...]:
    side = cfg.DATA.TRAIN_CROP_SIZE if use_train_input else cfg.DATA.TEST_CROP_SIZE
    device, frames = "cuda" if cfg.NUM_GPUS else "cpu", cfg.DATA.NUM_FRAMES
    seeded = torch.Generator().manual_seed(0)
    pathways = [torch.rand(1, 3, frames, side, side, generator=seeded).to(device)]
    if cfg.MODEL.ARCH in cfg.MODEL.MULTI_PATHWAY_ARCH:
        alpha = cfg.SLOWFAST.ALPHA
        pathways.insert(0, pathways[0][:, :, : frames - frames % alpha : alpha].contiguous())
    boxes = torch.tensor([[0, 0, 1.0, 0, 1.0]], device=device)
    return (pathways, boxes) if cfg.DETECTION.ENABLE else (pathways,)


def _counts(model: torch.nn.Module, cfg: Any, use_train_input: bool) -> Counts:
    result = count(model, _inputs(cfg, use_train_input))
    for notice in result.notices:
        if notice.code in ("uncounted", "data_dependent", "other_threads"):
            warnings.warn(notice.message, stacklevel=3)
    return result.counts


def get_model_stats(model: torch.nn.Module, cfg: Any, mode: str, use_train_input: bool) -> float:
    """Returns billions of multiply-adds (mode "flop") or millions of activations ("activation")."""
    if mode not in ("flop", "activation"):
        raise UsageError(f"{mode!r} is not a valid mode.", 'Use "flop" or "activation".')
    counts = _counts(model, cfg, use_train_input)
    return counts.macs / 1e9 if mode == "flop" else counts.activations / 1e6


def log_model_info(model: torch.nn.Module, cfg: Any, use_train_input: bool = True) -> None:
    print(f"Model:\n{model}\nParams: {params_count(model):,}\nMem: {gpu_mem_usage():.3f} GiB")
    counts = _counts(model, cfg, use_train_input)
    print(f"Flops: {counts.macs / 1e9:,} G (multiply-adds)")
    print(f"Activations: {counts.activations / 1e6:,} M")
    if not torch.cuda.is_available():
        print("GPU: none")
        return
    free, total = torch.cuda.mem_get_info()
    print(f"GPU: {torch.cuda.get_device_name()}, {free / _GIB:.1f} of {total / _GIB:.1f} GiB free")


def check_nan_losses(loss: float | torch.Tensor) -> None:
    if bool(loss.isnan().any()) if isinstance(loss, torch.Tensor) else math.isnan(loss):
        raise RuntimeError("The loss is NaN.")


def frozen_bn_stats(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm3d):
            layer.eval()


def aggregate_sub_bn_stats(module: torch.nn.Module) -> int:
    """Aggregates the statistics of each SubBatchNorm3d, and returns how many there are.

    The layers are recognised by class name, so SlowFast need not be installed.
    """
    below: list[Any] = list(module.modules())[1:]
    found = [m for m in below if "SubBatchNorm3d" in (kind.__name__ for kind in type(m).__mro__)]
    for layer in found:
        layer.aggregate_stats()
    return len(found)


def plot_input(
    tensor: torch.Tensor,
    bboxes: Sequence[Any] | None = (),
    texts: Sequence[str] | None = (),
    path: File = "./tmp_vis.png",
) -> None:
    """Saves an NCHW batch side by side, with x1, y1, x2, y2 boxes and a caption for each image."""
    try:
        from matplotlib.figure import Figure
        from matplotlib.patches import Rectangle
    except ImportError:
        raise UsageError("plot_input needs matplotlib.", "Run `pip install matplotlib`.") from None
    if tensor.dim() != 4 or tensor.size(1) not in (1, 3, 4):
        cause = f"The shape {tuple(tensor.shape)} is not NCHW."
        raise UsageError(cause, "Give 1, 3 or 4 channels.")
    images = tensor.detach().float().cpu()
    images = (images - images.min()) / (float(images.max() - images.min()) or 1)
    figure = Figure(figsize=(4 * len(images), 4), layout="constrained")
    for index, axes in enumerate(figure.subplots(1, len(images), squeeze=False)[0]):
        axes.imshow(images[index].permute(1, 2, 0).squeeze(2), cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
        if bboxes is not None and index < len(bboxes):
            for x1, y1, x2, y2 in (map(float, box) for box in bboxes[index]):
                axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color="g"))
        if texts is not None and index < len(texts):
            axes.set_title(str(texts[index]), parse_math=False)
    figure.savefig(path)


def is_eval_epoch(cfg: Any, cur_epoch: int, multigrid_schedule: Sequence[Any] | None) -> bool:
    done = cur_epoch + 1
    if done == cfg.SOLVER.MAX_EPOCH:
        return True
    ends = [stage[-1] for stage in multigrid_schedule or ()]
    for start, end in zip([0, *ends], ends, strict=False):
        if done <= end:
            return bool((end - done) % ((end - start) // cfg.MULTIGRID.EVAL_FREQ + 1) == 0)
    return bool(done % cfg.TRAIN.EVAL_PERIOD == 0)


def _text(path: File) -> str:
    try:
        raw = Path(path).read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} cannot be read ({error}).", "Check the file.") from None


def _mapping(path: File) -> dict[str, Any]:
    try:
        return dict(json.loads(_text(path)).items())
    except (json.JSONDecodeError, AttributeError) as error:
        raise UsageError(f"{path} is not a JSON object ({error}).", "Check the file.") from None


def get_class_names(
    path: File, parent_path: File | None = None, subset_path: File | None = None
) -> tuple[list[str | None], dict[str, list[int]] | None, list[int] | None]:
    """Returns the class names by index, the child ids of each parent, and the subset's ids."""
    ids = _mapping(path)
    if not all(isinstance(index, int) and index >= 0 for index in ids.values()):
        raise UsageError(
            f"{path} has an index that is not a non-negative integer.", 'Write {"name": 0, ...}.'
        )
    by_index = {index: name for name, index in ids.items()}
    names = [by_index.get(index) for index in range(max(by_index, default=-1) + 1)]

    def known(listed: Sequence[str]) -> list[int]:
        return [ids[name] for name in listed if name in ids]

    parents = subset = None
    if parent_path:
        parents = {parent: known(children) for parent, children in _mapping(parent_path).items()}
    if subset_path:
        subset = known([line.strip() for line in _text(subset_path).splitlines()])
    return names, parents, subset


def launch_job(
    cfg: Any, init_method: str, func: Callable[..., object], daemon: bool = False
) -> None:
    """Calls `func` in this process, or in one process per GPU if `cfg.NUM_GPUS` is above 1."""
    if cfg.NUM_GPUS > 1:
        shards = cfg.NUM_SHARDS, cfg.SHARD_ID
        how = Launch(cfg.NUM_GPUS, cfg.DIST_BACKEND, init_method, *shards, daemon=daemon)
        launch(how, functools.partial(func, cfg))
    else:
        func(cfg=cfg)
