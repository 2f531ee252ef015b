"""Playing games on a device, and turning the learner's moves into a batch for PPO."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steal_pile_env import Policy, Rules
from steal_pile_env.policy import bind_policy
from steal_pile_env.rollouts import copy_policy

from ..policies.errors import LegalActionWrapper
from .device_games import DeviceGames

type Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps int8 observations (games, size) to logits (games, ranks) and values (games,)."""


type Actor = NetworkActor | HostActor
"""Plays one seat of a batch. Returns the actions, and may add log-probabilities and values."""


class RolloutBatch(NamedTuple):
    """The learner's moves, along the last axis of each tensor, for faster sums over ranks."""

    observations: Tensor  # int8 (size, moves)
    masks: Tensor  # bool (ranks, moves)
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    returns: Tensor

    def take(self, indices: Tensor) -> RolloutBatch:
        return RolloutBatch(*(x.gather(-1, indices.expand(*x.shape[:-1], -1)) for x in self))


class NetworkActor:
    """Samples from a network on the device. `uniforms` (moves, games) are its random numbers."""

    def __init__(
        self,
        sample: Callable[..., tuple[Tensor, ...]],
        rules: Rules,
        observation_type: str,
        uniforms: Tensor,
    ) -> None:
        self.sample, self.rules, self.uniforms = sample, rules, uniforms
        self.observation_type = observation_type

    def __call__(self, turn: int, observations: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
        if self.rules.get_hand_sizes(turn)[self.rules.turn_order[turn]] == 1:  # forced
            return (_find_last_rank(masks.T),)
        return self.sample(observations, masks, self.uniforms[turn])


class HostActor:
    """Plays a NumPy policy, for which every turn is copied to the host and back."""

    def __init__(self, name: str, policy: Policy, rules: Rules, rng: np.random.Generator) -> None:
        self.policy, self.rng = copy_policy(LegalActionWrapper(name, policy, rules)), rng
        self.observation_type = self.policy.observation
        bind_policy(self.policy, rules)

    def __call__(self, turn: int, observations: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
        actions = self.policy(observations.cpu().numpy(), masks.cpu().numpy(), self.rng)
        return (torch.from_numpy(actions.astype(np.int64)).to(masks.device),)


def sample_actions(
    forward: Forward, temperature: Tensor, observations: Tensor, masks: Tensor, uniforms: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return actions sampled by inverse CDF, their log-probabilities, and the values."""
    logits, values = forward(observations)
    probabilities = torch.where(masks.T, logits.T.float() / temperature, -torch.inf).softmax(dim=0)
    cumulative = probabilities.cumsum(dim=0)
    # Selecting among legal actions keeps the result legal after rounding errors or NaN.
    exceeds_threshold = cumulative - probabilities > uniforms * cumulative[-1]
    actions = _find_last_rank(masks.T & ~exceeds_threshold)
    return actions, _select_by_action(probabilities, actions).log(), values.float()


def _select_by_action(values: Tensor, actions: Tensor) -> Tensor:
    """Return each game's element of `values` (ranks, games).

    A compiled `gather` would check its index in a GPU kernel's padding, where it is out of range.
    """
    ranks = torch.arange(len(values), device=values.device)[:, None]
    return torch.where(ranks == actions, values, 0).sum(dim=0)


def _find_last_rank(masks: Tensor) -> Tensor:
    """Return the highest true index in each column of `masks` (ranks, games)."""
    ranks = torch.arange(len(masks), dtype=torch.int8, device=masks.device)
    return (masks * ranks[:, None]).amax(dim=0).long()


@torch.no_grad()
def play_games(
    games: DeviceGames,
    actors: Sequence[Actor],
    learner_seats: Sequence[int],
    reward: str,
    gae_lambda: float,
) -> tuple[RolloutBatch, Tensor]:
    """Play to the end. Return the moves of `learner_seats`, and all seats' count of decisions.

    The batch omits the turns with one card in hand. It has the other forced moves, since its shape
    must not depend on the cards.
    """
    moves: dict[int, list[tuple[Tensor, ...]]] = {seat: [] for seat in learner_seats}
    all_masks = []
    for turn, seat in enumerate(games.rules.turn_order[:-1]):
        observations, masks = games.observe(actors[seat].observation_type)
        all_masks.append(masks.T)
        actions, *extras = actors[seat](turn, observations, masks)
        if extras and seat in moves:
            cumulative_reward = torch.zeros_like(actions, dtype=torch.float32)
            if reward == "cards":  # a "win" return is 0 before the end
                cumulative_reward = games.compute_returns(reward)[:, seat]
            moves[seat].append((observations.T, masks.T, actions, *extras, cumulative_reward))
        games.step(actions)
    returns = games.compute_returns(reward)
    batches = [_build_batch(moves[seat], returns[:, seat], gae_lambda) for seat in moves]
    return concatenate_batches(batches), is_decision(torch.cat(all_masks, dim=1)).sum()


def _build_batch(
    moves: list[tuple[Tensor, ...]], final_returns: Tensor, gae_lambda: float
) -> RolloutBatch:
    """Join one seat's `moves`, which have the cumulative reward in place of the lambda-return."""
    batch = RolloutBatch(*(torch.stack(x, dim=-2) for x in zip(*moves, strict=True)))
    rewards = batch.returns.diff(dim=0, append=final_returns[None])
    returns = compute_lambda_returns(rewards, batch.values, ~is_decision(batch.masks), gae_lambda)
    return RolloutBatch(*(x.flatten(-2) for x in batch._replace(returns=returns)))


def is_decision(masks: Tensor) -> Tensor:
    """Return where `masks` (ranks, ...) has more than one legal action."""
    return masks.sum(dim=0, dtype=torch.int8) > 1


def concatenate_batches(batches: list[RolloutBatch]) -> RolloutBatch:
    if len(batches) == 1:
        return batches[0]
    return RolloutBatch(*(torch.cat(x, dim=-1) for x in zip(*batches, strict=True)))


def compute_lambda_returns(
    rewards: Tensor, values: Tensor, is_forced: Tensor, gae_lambda: float
) -> Tensor:
    """Return undiscounted lambda-returns (turns, games).

    A forced move is part of the environment: its reward counts, but its value is not used.
    """
    value_weights = (1 - gae_lambda) * ~is_forced
    returns = [rewards[-1]]
    for turn in reversed(range(1, len(rewards))):
        returns.append(rewards[turn - 1] + returns[-1].lerp(values[turn], value_weights[turn]))
    return torch.stack(returns[::-1])
