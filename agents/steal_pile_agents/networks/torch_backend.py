"""The built-in architectures' array operations in torch, with static shapes and no host reads."""

from typing import Any

from steal_pile_env import Layout
from steal_pile_env.utils import require_extra

from ..policies.features import Features

with require_extra("train"):
    import torch
    from torch import Tensor
    from torch.nn import functional

ALIGNMENT = 8  # matrix products are up to twice as fast if the input count is a multiple of this


class TensorFeatures(Features):
    """Differentiable `Features` of a tensor of observations (games, layout.size)."""

    def __init__(self, layout: Layout, observations: Tensor, dtype: torch.dtype) -> None:
        self.rules, self.layout = layout.rules, layout
        columns: Any = observations.T.to(dtype).contiguous()
        self.observation = columns.T
        self._fields = layout.split_transposed(self.observation)

    @staticmethod
    def to_float(values: Any) -> Any:
        return values

    @staticmethod
    def to_count(condition: Any) -> Any:
        return condition.float()


class TorchBackend:
    """A `Backend` that lists `slot_count` moves for every game. The other logits are 0.

    `moves` is (slots, games): the ranks in each hand in ascending order, and then `num_ranks`.
    """

    def __init__(self, slot_count: int) -> None:
        self.slot_count = slot_count

    def stack(self, rows: list[Tensor]) -> Tensor:
        padding = [torch.zeros_like(rows[0])] * (-len(rows) % ALIGNMENT)
        return torch.stack([row.to(rows[0].dtype) for row in rows] + padding)

    def apply_linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return apply_padded_linear(inputs, weight, bias)

    def apply_relu(self, inputs: Tensor) -> Tensor:
        return inputs.relu_()

    def find_moves(self, hand: Tensor) -> Tensor:
        counts = hand.detach().clamp(0, 1).cumsum(0)
        slots = torch.arange(1, self.slot_count + 1, device=hand.device)[:, None, None]
        return (slots - counts).clamp(0, 1).sum(1).long()

    def gather_moves(self, values: Tensor, moves: Tensor) -> Tensor:
        ranks = moves.clamp(max=values.shape[1] - 1)
        return values.gather(1, ranks.expand(len(values), -1, -1)).flatten(1).T

    def add_game_context(self, move_rows: Tensor, game_rows: Tensor, moves: Tensor) -> Tensor:
        return move_rows.add_(game_rows.repeat(self.slot_count, 1))

    def scatter_moves(self, move_logits: Tensor, moves: Tensor, hand: Tensor) -> Tensor:
        logits = move_logits.new_zeros(hand.shape[0] + 1, hand.shape[1])
        return logits.scatter(0, moves, move_logits.view(moves.shape))[:-1].T


def apply_padded_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a linear layer to `inputs` that may have extra columns of zeros."""
    if inputs.shape[1] > weight.shape[1]:
        weight = functional.pad(weight, (0, inputs.shape[1] - weight.shape[1]))
    return functional.linear(inputs, weight, bias)
