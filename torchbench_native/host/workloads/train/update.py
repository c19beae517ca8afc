"""The end of our training step: the optimiser's update, adapted to the model's weights."""

import torch

from torchbench_native.errors import UsageError
from torchbench_native.host.workloads.train import optimizers
from torchbench_native.models.diagnosis import gist
from torchbench_native.spec import ModelSpec


def _underflows_in_float16(optimizer: torch.optim.Optimizer) -> bool:
    """Whether the optimiser has an `eps`, as Adam and its variants do.

    They divide by a mean of squared gradients plus `eps`, and in float16 both round to 0.
    """
    return "eps" in optimizer.defaults


def _declared_sparse(module: torch.nn.Module) -> set[torch.Tensor]:
    kinds = torch.nn.Embedding | torch.nn.EmbeddingBag
    return {each.weight for each in module.modules() if isinstance(each, kinds) and each.sparse}


class Update:
    """Holds the optimisers, and updates the weights from their gradients.

    As in mixed-precision training, float16 weights are updated through float32 master copies. The
    default optimiser hands weights with sparse gradients to SparseAdam, since AdamW refuses them.
    """

    def __init__(self, spec: ModelSpec, module: torch.nn.Module) -> None:
        self._name, self._module, asked = spec.name, module, spec.work.optimizer
        self._is_default = asked is None
        self._weights = [each for each in module.parameters() if each.requires_grad]
        self.masters: dict[torch.Tensor, torch.Tensor] = {}  # float16 weight -> float32 master copy
        optimizer = optimizers.make_optimizer(asked, self._weights, spec.name)
        # The user's own optimiser or function may pick weights by identity, so it is left alone.
        if isinstance(asked, str | type | None) and _underflows_in_float16(optimizer):
            halves = (each for each in self._weights if each.dtype == torch.float16)
            self.masters = {each: each.detach().float().requires_grad_() for each in halves}
        if self.masters:
            optimizer = optimizers.make_optimizer(asked, self._updated(self._weights), spec.name)
        self.optimizers = [optimizer]
        self.needs_closure = optimizers.needs_closure(optimizer)

    def _updated(self, weights: list[torch.nn.Parameter]) -> list[torch.Tensor]:
        return [self.masters.get(each, each) for each in weights]

    def fit_to_gradients(self) -> None:
        """Moves weights with sparse gradients to SparseAdam. Call it after the first backward."""
        if not self._is_default:
            return
        declared = _declared_sparse(self._module)
        dense, sparse = list[torch.nn.Parameter](), list[torch.nn.Parameter]()
        for weight in self._weights:
            is_sparse = weight in declared if weight.grad is None else weight.grad.is_sparse
            (sparse if is_sparse else dense).append(weight)
        if sparse:
            self.optimizers[:] = [
                optimizers.make_optimizer(kind, self._updated(weights), self._name)
                for kind, weights in ((None, dense), ("sparseadam", sparse))
                if weights
            ]

    def _step(self, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler | None) -> None:
        try:
            scaler.step(optimizer) if scaler else optimizer.step()
        except RuntimeError as error:
            if "sparse" not in str(error).lower():
                raise
            cause = f"{type(optimizer).__name__} cannot update {self._name}: {gist(error)}."
            advice = "Leave --optimizer out, or choose sgd or adagrad, which take both sparse and "
            raise UsageError(cause, advice + "dense gradients.") from error

    def run(self, scaler: torch.amp.GradScaler | None) -> None:
        for weight, master in self.masters.items():
            if weight.grad is not None:
                master.grad, weight.grad = weight.grad.float(), None
        for optimizer in self.optimizers:
            self._step(optimizer, scaler)
        if scaler:
            scaler.update()
        for weight, master in self.masters.items():
            if master.grad is not None:
                weight.detach().copy_(master.detach())

    def drop_gradients(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def __str__(self) -> str:
        text = " and ".join(map(optimizers.described, self.optimizers))
        return f"{text} on float32 master weights" if self.masters else text
