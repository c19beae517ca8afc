"""Looking inside a model: its memory, arithmetic, layers and traces."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from torchbench_native.api.settings import (
    Settings,
    described_spec,
    downloaded_spec,
)
from torchbench_native.keywords import names_keywords
from torchbench_native.options import (
    MemoryOptions,
    RuntimeOptions,
    SourceOptions,
    StoppingOptions,
    TraceOptions,
)
from torchbench_native.results.layers.views import View
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.shards import weights_file
from torchbench_native.spec import is_loader
from torchbench_native.syntax import checks
from torchbench_native.workflows import layers as layer_workflows

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from torchbench_native.api.settings import Model

Grouping = Literal["module", "type", "operator"]


def _narrowed(result: Result, view: View) -> Result:
    return result if view == View() else result.narrowed(view)


@names_keywords
def predict_memory(
    model: Model,
    inputs: object = None,
    *,
    generate: bool = False,
    limit: int | str | None = None,
    verify: bool = MemoryOptions.verify,
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Predicts the peak memory of a forward pass, a training step (`train`) or a generation.

    The prediction is in `metrics["peak_bytes"]`. `limit`, such as "8GiB", is a bound on
    `metrics["process_bytes"]`, and adds `metrics["largest_batch"]`. With `verify`, real runs
    confirm the prediction if they fit in memory.
    """
    from torchbench_native.workflows.memory import predicting

    asked = MemoryOptions(generate, limit, verify)  # type: ignore[arg-type]
    describe = functools.partial(described_spec, "memory", model, inputs, **settings)
    return predicting.predict_memory(describe, asked, StoppingOptions(timeout=timeout))


@names_keywords
def count(
    model: Model,
    inputs: object = None,
    *,
    by: Grouping = "module",
    path: str | Sequence[str] = (),
    depth: int | None = None,
    top: int | None = None,
    **settings: Unpack[Settings],
) -> Result:
    """Counts parameters, multiply-adds and activations in one call: see `Result.counts`."""
    view, spec = View(by, path, depth, top), downloaded_spec("count", model, inputs, settings)
    return _narrowed(layer_workflows.count(spec, StoppingOptions()), view)


@names_keywords
def profile(
    model: Model,
    inputs: object = None,
    iterations: int | None = None,
    *,
    warmup: int | None = None,
    max_time: float | None = None,
    limits: bool = False,
    phase: str | None = None,
    by: Grouping = "module",
    path: str | Sequence[str] = (),
    depth: int | None = None,
    top: int | None = None,
    threshold_ns: float | None = None,
    **settings: Unpack[Settings],
) -> Result:
    """Measures the time, arithmetic and memory of each layer: see `Result.layers`."""
    view = View(by, path, depth, top, threshold_ns)
    options = StoppingOptions(iterations, warmup, max_time=max_time)
    spec = downloaded_spec(
        "profile", model, inputs, settings, layer_workflows.workload_that_calls(phase, "profiled")
    )
    return _narrowed(layer_workflows.profile([spec], options, None, limits), view)


@names_keywords
def trace(
    model: Model,
    inputs_or_loader: object = None,
    log_dir: str | os.PathLike[str] = TraceOptions.log_dir,
    *,
    wait: int = TraceOptions.wait,
    warmup: int = TraceOptions.warmup,
    active: int = TraceOptions.active,
    repeat: int = TraceOptions.repeat,
    nvtx: bool = False,
    **settings: Unpack[Settings],
) -> Result:
    """Writes a torch.profiler trace under `log_dir`, and returns its summary.

    A Dataset or an iterable supplies one batch per step. A list counts as a single input, so pass
    iter(batches) for a list of batches.
    """
    from torchbench_native.workflows import trace as trace_workflow

    data = inputs_or_loader if is_loader(inputs_or_loader) else None
    tracing = TraceOptions(
        checks.path("log_dir", log_dir), data, wait, warmup, active, repeat, nvtx
    )
    spec = downloaded_spec("trace", model, inputs_or_loader if data is None else None, settings)
    return trace_workflow.trace(spec, tracing, StoppingOptions())


def load_weights(
    model: torch.nn.Module, path: str | os.PathLike[str], *, checkpoint_key: str | None = None
) -> list[Notice]:
    """Loads a checkpoint as `--checkpoint` does. The notices name keys that did not match."""
    from torchbench_native.models.checkpoints import checkpoint_files

    file, key = (
        weights_file(checks.path("path", path)),
        SourceOptions(checkpoint_key=checkpoint_key),
    )
    saved = checkpoint_files.read_checkpoint(file, RuntimeOptions())
    return checkpoint_files.apply(
        model, saved, file.name, key.checkpoint_key, names_usual_key=False
    )
