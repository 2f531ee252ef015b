"""Playing games on a device, and turning the learner's moves into a batch for PPO."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steal_pile_env import Policy, Rules
from steal_pile_env.game import layout_of
from steal_pile_env.policy import bind_policy
from steal_pile_env.rollouts import copy_policy

from ..networks.torch_backend import TensorFeatures
from ..policies.baselines import Random
from ..policies.errors import LegalActionWrapper
from .device_games import DeviceGames

MASKED_LOGIT = -1e8  # finite, so that an illegal action's entropy term is 0 and not NaN

type Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps int8 observations (games, size) to logits (games, ranks) and values (games,)."""


type Actor = NetworkActor | HostActor
"""Plays one seat of a batch. Returns the actions, and may add log-probabilities and values."""


class Assignment(NamedTuple):
    """The games of a batch in which `actor` plays some seat."""

    actor: Actor
    game_indices: Tensor | None  # None selects all
    is_learner: bool


class RolloutBatch(NamedTuple):
    """The learner's moves, along the last axis of each tensor, for faster sums over ranks."""

    observations: Tensor  # int8 (size, moves)
    masks: Tensor  # bool (ranks, moves)
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    returns: Tensor

    def take(self, indices: Tensor) -> RolloutBatch:
        return RolloutBatch(*(select_games(x, indices) for x in self))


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


def compute_baseline_logits(policy: Random, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Return logits that are uniform over the best actions of `policy`, and values of zero."""
    features = TensorFeatures(layout_of(policy.rules, "summary"), observations, torch.float32)
    scores = torch.as_tensor(policy.score_legal_actions(features))
    return (scores < scores.amax(dim=0)).T * MASKED_LOGIT, torch.zeros_like(scores[0])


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
    games: DeviceGames, seats: Sequence[Sequence[Assignment]], reward: str, gae_lambda: float
) -> tuple[RolloutBatch, Tensor]:
    """Play to the end. Return the learner's moves, and all seats' count of decisions.

    The batch omits the turns with one card in hand. It has the other forced moves, since its shape
    must not depend on the cards.
    """
    moves: list[list[tuple[Tensor, ...]]] = [[] for _ in seats]
    all_masks = []
    for turn, seat in enumerate(games.rules.turn_order[:-1]):
        observe, choices = cache(games.observe), []
        for actor, indices, is_learner in seats[seat]:
            select = partial(select_games, game_indices=indices)
            observations, masks = (select(x.T) for x in observe(actor.observation_type))
            actions, *extras = actor(turn, observations.T, masks.T)
            all_masks.append(masks)
            choices.append(actions)
            if extras and is_learner:
                cumulative_reward = torch.zeros_like(actions, dtype=torch.float32)
                if reward == "cards":  # a "win" return is 0 before the end
                    cumulative_reward = select(games.compute_returns(reward)[:, seat])
                moves[seat].append((observations, masks, actions, *extras, cumulative_reward))
        games.step(_merge_actions(choices, seats[seat]))
    returns = games.compute_returns(reward)
    batches = [
        _build_batch(moves[seat], select_games(returns[:, seat], indices), gae_lambda)
        for seat, assignments in enumerate(seats)
        for _, indices, is_learner in assignments
        if is_learner
    ]
    batch = RolloutBatch(*(torch.cat(x, dim=-1) for x in zip(*batches, strict=True)))
    return batch, is_decision(torch.cat(all_masks, dim=1)).sum()


def select_games(values: Tensor, game_indices: Tensor | None) -> Tensor:
    """Return the `game_indices` of the last axis of `values`."""
    if game_indices is None:
        return values
    return values.gather(-1, game_indices.expand(*values.shape[:-1], -1))


def _merge_actions(choices: list[Tensor], assignments: Sequence[Assignment]) -> Tensor:
    """Return the actions that one seat's actors chose, in the order of the games."""
    if not (indices := [x.game_indices for x in assignments if x.game_indices is not None]):
        return choices[0]
    actions = torch.cat(choices)
    return actions.scatter(0, torch.cat(indices), actions)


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
