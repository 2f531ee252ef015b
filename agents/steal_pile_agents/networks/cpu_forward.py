"""A faster forward pass for training `RankNetwork` on a CPU without a compiler.

There, dynamic shapes are free and NumPy's int8 arithmetic is cheaper than torch's floats. So the
features are computed in NumPy, and so is the whole pass when no gradient is needed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steal_pile_env.utils import Array

from ..policies.features import Features
from .modules import RankNetwork
from .numpy_backend import NumpyBackend
from .torch_backend import ALIGNMENT, apply_padded_linear


def create_cpu_forward(module: RankNetwork) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return a function of int8 observations that reads the live parameters of `module`."""
    architecture, parameters = module.architecture, dict(module.named_parameters())
    views = {name: parameter.detach().numpy() for name, parameter in parameters.items()}
    evaluate = architecture.create_evaluator(views)
    weights = parameters | {"high": module.layout.high}
    _raise_malloc_threshold()

    def forward(observations: Tensor) -> tuple[Tensor, Tensor]:
        if not torch.is_grad_enabled():
            logits, values = evaluate(observations.numpy())
            return torch.from_numpy(logits), torch.from_numpy(values)
        features = Features(architecture.rules, observations.numpy(), architecture.observation)
        return architecture.forward(weights, _AutogradBackend(), features)

    return forward


def _raise_malloc_threshold() -> None:
    """Allocate and free a large array, after which glibc reuses freed blocks up to that size.

    Otherwise each gradient step's activations are returned to the OS and page-faulted in again.
    """
    np.empty(31 << 20, np.int8)


class _AutogradBackend(NumpyBackend):
    """Takes NumPy inputs, and returns tensors from the first layer on."""

    def stack(self, rows: list[Array]) -> Array:
        return super().stack(rows + [np.zeros_like(rows[0])] * (-len(rows) % ALIGNMENT))

    def apply_linear(self, inputs: Any, weight: Any, bias: Any) -> Tensor:
        return apply_padded_linear(torch.as_tensor(inputs), weight, bias)

    def apply_relu(self, inputs: Any) -> Any:
        return inputs.relu_()

    def gather_moves(self, values: Any, moves: Array) -> Any:
        if isinstance(values, Tensor):
            return values.reshape(len(values), -1)[:, moves].T
        return super().gather_moves(values, moves)

    def add_game_context(self, move_rows: Any, game_rows: Any, moves: Array) -> Any:
        return move_rows.add_(game_rows.index_select(0, torch.from_numpy(moves % len(game_rows))))

    def scatter_moves(self, move_logits: Any, moves: Array, hand: Array) -> Any:
        logits = move_logits.new_zeros(hand.size).scatter(0, torch.from_numpy(moves), move_logits)
        return logits.view(hand.shape).T
