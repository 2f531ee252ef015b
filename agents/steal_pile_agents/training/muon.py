"""Muon (Jordan et al. 2024) for the weight matrices, and Adam for the rest."""

from typing import Any

import torch

_MOMENTUM = 0.95
_UPDATE_RMS = 0.3  # root mean square of a matrix's update, relative to the learning rate
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Adam):
    """Muon with an Adam fallback for parameters that are not matrices.

    `torch.optim.Muon` accepts only matrices, and its bfloat16 is three times slower on a CPU.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None and weight.ndim == 2 and min(weight.shape) > 1:
                state = self.state[weight]
                if not state:  # Adam expects a step count in every state that it loads
                    state.update(step=weight.new_zeros(()), momentum=torch.zeros_like(weight))
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                direction = orthogonalize_matrix(weight.grad.lerp(momentum, _MOMENTUM))
                learning_rate = torch.as_tensor(group["lr"])
                weight.addcmul_(
                    direction, learning_rate, value=-_UPDATE_RMS * max(weight.shape) ** 0.5
                )
                weight.grad = None  # so that Adam skips this parameter
        return super().step(closure)


def orthogonalize_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Return `matrix` with its singular values moved close to 1 by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
