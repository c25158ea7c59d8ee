"""The Muon optimiser, for convolutions.

PyTorch's own takes only matrices and computes in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable

import torch

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 4


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Push every singular value of `matrix` towards one."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each step orthogonalised as an (outputs, inputs) matrix."""

    def __init__(self, filters: Iterable[torch.Tensor], lr: float, momentum: float) -> None:
        super().__init__(filters, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(group["momentum"]).add_(weight.grad)
                direction = weight.grad.add(velocity, alpha=group["momentum"]).flatten(1)
                weight.sub_(orthogonalise(direction).view(weight.shape), alpha=group["lr"])
