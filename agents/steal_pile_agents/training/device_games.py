"""A synchronized batch of games that takes and returns tensors, on the CPU or an accelerator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from steal_pile_env import Games, Rules
from steal_pile_env.functional import compute_returns, get_action_mask, init_state, observe, step
from steal_pile_env.game import flatten_state, unflatten_state

type DeviceGames = NumbaGames | TensorGames


class NumbaGames:
    """The compiled engine, the fastest on a CPU. Its arrays become tensors without a copy."""

    def __init__(self, games: Games) -> None:
        self.games, self.rules = games, games.rules

    def observe(self, observation_type: str) -> tuple[Tensor, Tensor]:
        """Return the current player's int8 observations and bool masks."""
        observations, masks = self.games.observe(None, observation_type)
        return torch.from_numpy(observations), torch.from_numpy(masks)

    def step(self, actions: Tensor) -> None:
        """Play `actions`, which must be legal."""
        self.games.step_unchecked(actions.numpy())

    def compute_returns(self, reward: str) -> Tensor:
        """Return each seat's cumulative reward, as float32 (games, players)."""
        self.games.reward = reward
        return torch.from_numpy(self.games.returns).float()


class TensorGames:
    """The pure functions, on the device of `decks`. Nothing is copied to the host.

    `compile_function` is `torch.compile`, or the identity. The state is one tensor (words, games),
    so that a compiled call has few arguments to check.
    """

    def __init__(self, rules: Rules, decks: Tensor, compile_function: Callable[[Any], Any]) -> None:
        self.rules, self.compile_function = rules, compile_function
        self.words = compile_function(_init_words)(rules, decks)

    def observe(self, observation_type: str) -> tuple[Tensor, Tensor]:
        observations, masks = self.compile_function(_observe)(
            self.rules, self.words, observation_type
        )
        return observations, masks

    def step(self, actions: Tensor) -> None:
        self.words = self.compile_function(_step)(self.rules, self.words, actions)

    def compute_returns(self, reward: str) -> Tensor:
        returns: Tensor = self.compile_function(_compute_returns)(self.rules, self.words, reward)
        return returns


def _init_words(rules: Rules, decks: Tensor) -> Tensor:
    return torch.stack(flatten_state(init_state(rules, decks)))


def _observe(rules: Rules, words: Tensor, observation_type: str) -> tuple[Tensor, Tensor]:
    state = unflatten_state(words.unbind())
    observations = observe(rules, state, state.seat, observation_type)
    masks = get_action_mask(rules, state, state.seat)
    return observations.T.contiguous().T, masks.T.contiguous().T  # column-major, as in `Games`


def _step(rules: Rules, words: Tensor, actions: Tensor) -> Tensor:
    return torch.stack(flatten_state(step(rules, unflatten_state(words.unbind()), actions)))


def _compute_returns(rules: Rules, words: Tensor, reward: str) -> Any:
    return compute_returns(rules, unflatten_state(words.unbind()), reward).float()
