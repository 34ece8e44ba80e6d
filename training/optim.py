"""Optimisers, and the schedule of their learning rate."""

from typing import Any

import torch
from torch import Tensor, nn

from hsganet.training.blocks import Head
from hsganet.training.presets import Recipe

_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5


def orthogonalize_matrices(matrices: list[Tensor]) -> list[Tensor]:
    """Move the singular values of each matrix to about 1, except those below 0.2% of its Frobenius norm.

    This is the Newton-Schulz iteration, run on all the Gram matrices as one zero-padded batch. An SVD would
    synchronize with a GPU.
    """
    size = max(len(matrix) for matrix in matrices)
    gram = matrices[0].new_zeros(len(matrices), size, size)
    for padded, matrix in zip(gram, matrices, strict=True):
        padded[: len(matrix), : len(matrix)] = matrix @ matrix.T
    squared_norms = gram.diagonal(dim1=1, dim2=2).sum(1).view(-1, 1, 1) + 1e-30
    identity = torch.eye(size, device=gram.device)
    gram, transforms = gram / squared_norms, identity * squared_norms.rsqrt()
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        polynomial = a * identity + b * gram + c * gram @ gram
        gram, transforms = polynomial @ gram @ polynomial, polynomial @ transforms
    return [transform[: len(m), : len(m)] @ m for transform, m in zip(transforms, matrices, strict=True)]


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised per layer (Jordan et al., 2024), and scaled to take Adam's learning rate.

    PyTorch's own takes matrices only and works in bf16, which many CPUs emulate slowly.
    """

    def __init__(self, parameters: list[Tensor], lr: Tensor) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": 0.9, "weight_decay": 0.05})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights, gradients = group["params"], [weight.grad for weight in group["params"]]
            for weight in weights:
                if "velocity" not in self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocities = [self.state[weight]["velocity"] for weight in weights]
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_add_(velocities, gradients)
            directions = [d.movedim(1, -1) for d in torch._foreach_add(gradients, velocities, alpha=group["momentum"])]
            matrices = orthogonalize_matrices([direction.flatten(1) for direction in directions])
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            for weight, direction, matrix in zip(weights, directions, matrices, strict=True):
                update = matrix.view(direction.shape).movedim(-1, 1)
                weight.addcmul_(update, group["lr"], value=-0.3 * max(matrix.shape) ** 0.5)


def make_optimizers(network: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Adam alone, or Muon for the hidden convolutions and Adam for the rest.

    Each group's learning rate is a tensor on the network's device, which a CUDA graph reads at every replay.
    """
    device = next(network.parameters()).device

    def create_rate() -> Tensor:
        return torch.tensor(recipe.learning_rate, device=device)

    options: dict[str, Any] = {"fused": True, "capturable": True} if device.type == "cuda" else {}
    if recipe.optimizer == "adam":
        return [torch.optim.Adam(network.parameters(), create_rate(), amsgrad=True, **options)]
    heads: list[Tensor] = []
    hidden: list[Tensor] = []
    for module in network.modules():
        if isinstance(module, nn.Conv3d) and module.weight.shape[1] > 1:
            (heads if isinstance(module, Head) else hidden).append(module.weight)
    rest = [p for p in network.parameters() if not any(p is other for other in heads + hidden)]
    # Adam moves all of a head's weights at once, which at the full rate shifts the field by whole cells in one step.
    groups: list[dict[str, Any]] = [{"params": rest, "lr": create_rate()}]
    if heads:
        groups.append({"params": heads, "lr": create_rate(), "rate_share": 0.12})
    return [Muon(hidden, create_rate()), torch.optim.Adam(groups, betas=(0.9, 0.98), **options)]


def learning_rate(recipe: Recipe, step: int) -> float:
    """The rate for `step`, counted from 0: constant, or a short warm-up, a plateau and a linear decay."""
    if not recipe.anneal:
        return recipe.learning_rate
    return recipe.learning_rate * min((step + 1) / 30, 1, (1 - step / recipe.steps) / 0.8)
