"""Makes the optimiser that --optimizer names."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.options import USUAL_OPTIMIZER
from torchbench_native.sources.factory import Factory
from torchbench_native.syntax.quantities import keyword_arguments

# The learning rate does not affect a step's time directly. But at torch's default, the model soon
# memorises a repeated batch, and the resulting tiny gradients are slow on a CPU.
_LEARNING_RATE = 1e-5


def _torchs_own(text: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    name, *settings = re.split(r",(?=\s*\w+\s*=)", text)
    kinds = (each for each in vars(torch.optim).values() if isinstance(each, type))
    known = {kind.__name__.lower(): kind for kind in kinds if kind is not torch.optim.Optimizer}
    if (kind := known.get(name.strip().lower().removeprefix("torch.optim."))) is None:
        advice = f"Use one of {', '.join(sorted(known))}, or FILE.py:NAME. "
        advice += "Add settings after commas, as in sgd,lr=0.1,momentum=0.9."
        raise UsageError(f"torch has no optimiser {name!r}.", advice)
    return kind, {"lr": _LEARNING_RATE} | keyword_arguments(settings)


def make_optimizer(
    asked: Any, parameters: Sequence[torch.Tensor], name: str
) -> torch.optim.Optimizer:
    """Returns the optimiser for `asked`: a name, an optimiser or a function of the parameters."""
    if not parameters:
        raise UsageError(f"{name} has nothing to train.", "Use a model that is not frozen.")
    if isinstance(asked, torch.optim.Optimizer):
        held = {id(each) for group in asked.param_groups for each in group["params"]}
        if held.isdisjoint(map(id, parameters)):
            cause = f"The optimiser holds no parameter of {name} as it is being measured."
            raise UsageError(
                cause,
                "dtype= and device= copy the model, so with those give the optimiser's name, "
                "such as 'adamw'.",
            )
        return asked
    make, settings = asked.target() if isinstance(asked, Factory) else asked, dict[str, Any]()
    if asked is None or isinstance(asked, str):
        make, settings = _torchs_own(asked or USUAL_OPTIMIZER)
    advice = "Give its settings as in sgd,lr=0.1, or give a function that takes the parameters."
    try:
        made = make(parameters, **settings)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"The optimiser cannot be created: {gist(error)}.", advice) from error
    if not isinstance(made, torch.optim.Optimizer):
        raise UsageError(
            f"The optimiser function returned a {type(made).__name__}, not an optimiser.", advice
        )
    return made


def described(optimizer: torch.optim.Optimizer) -> str:
    """Describes an optimiser by its class and the settings that change its work."""
    keys = ("momentum", "nesterov", "amsgrad", "foreach", "fused")
    given = (f"{key}={value}" for key in keys if (value := optimizer.defaults.get(key)))
    return ",".join([type(optimizer).__name__, *given])


def update_all_at_once(optimizer: torch.optim.Optimizer) -> None:
    """Turns on foreach, as on a GPU, where temporaries are as large as all the weights."""
    for group in optimizer.param_groups:
        if group.get("foreach", False) is None and not group.get("fused"):
            group["foreach"] = True


def state_bytes_to_come(optimizer: torch.optim.Optimizer) -> int:
    """The bytes by which the optimiser's state will still grow.

    Only L-BFGS keeps growing: it fills a history with two vectors per entry.
    """
    if not isinstance(optimizer, torch.optim.LBFGS):
        return 0
    (group,) = optimizer.param_groups
    held = len(optimizer.state[group["params"][0]].get("old_dirs") or ())
    return int(2 * (group["history_size"] - held) * sum(each.nbytes for each in group["params"]))


def needs_closure(optimizer: torch.optim.Optimizer) -> bool:
    """Whether `step` needs a closure, as L-BFGS does to compute the loss several times."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty
