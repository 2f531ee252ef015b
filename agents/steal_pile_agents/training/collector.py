"""Playing an update's games against the whole league, as one batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steal_pile_env import Games, Policy
from steal_pile_env.game import shuffle_decks
from steal_pile_env.policy import get_observation_type

from ..networks.architecture import BuiltinArchitecture
from ..networks.cpu_forward import create_cpu_forward
from ..networks.modules import RankNetwork, create_module, set_weights
from ..networks.policy import NetworkPolicy
from ..policies.baselines import Counting, Greedy, Random
from .cuda_graphs import CudaGraphFunction
from .device_games import DeviceGames, NumbaGames, TensorGames
from .league import LeagueOpponent
from .learner import Learner
from .lineups import FIRST_OPPONENT, LEARNER, Lineup
from .rollouts import (
    Actor,
    Assignment,
    Forward,
    HostActor,
    NetworkActor,
    RolloutBatch,
    compute_baseline_logits,
    play_games,
    sample_actions,
    select_games,
)

type _Players = Sequence[LeagueOpponent | None]  # as `Lineup` indexes them


class RolloutCollector:
    """Every update has the same shapes, so each function is compiled once.

    `compile_function` is `torch.compile`, or the identity.
    """

    def __init__(
        self, learner: Learner, compile_function: Callable[[Any], Any], uses_graphs: bool
    ) -> None:
        self.learner, self.rules, self.device = learner, learner.rules, learner.device
        self._compile, self._uses_graphs = compile_function, uses_graphs
        self._is_tensor_engine = learner.is_compiled or self.device.type != "cpu"
        self.forward = self._create_forward(learner.module)
        has_partner = learner.league.partner is not None
        self._get_lineup = lru_cache(1)(partial(Lineup, self.rules, has_partner, self.device))
        self._get_module = cache(lambda policy: create_module(policy).to(self.device))
        self._get_forward = cache(self._create_opponent_forward)
        self._pool_slot: LeagueOpponent | None = None
        self._graphs: dict[object, CudaGraphFunction] = {}

    def collect_rollouts(
        self, num_games: int, rng: np.random.Generator
    ) -> tuple[RolloutBatch, Tensor]:
        """Return the learner's moves, and all seats' decision count. Update the win shares."""
        league, group = self.learner.league, self.learner.group
        matchups = league.sample_opponents(num_games, rng)
        rng = group.split_generator(rng)  # All processes play the same opponents, on other decks.
        lineup = self._get_lineup(tuple((not opponent, count) for opponent, count in matchups))
        players = None, league.partner, *(self._load_opponent(x) for x, _ in matchups)
        play: Callable[..., Any] = partial(self._play, lineup, players, rng)
        if self._uses_graphs and all(is_builtin(x.policy) for x in players if x):
            key = lineup, players
            play = self._graphs[key] = self._graphs.get(key) or CudaGraphFunction(play)
        batch, decision_count, returns = play(*self._draw_randomness(len(lineup.players), rng))
        baseline = self.rules.baseline_win_share
        for index, (opponent, _) in enumerate(matchups, FIRST_OPPONENT):
            if opponent:
                (reward,) = group.average_values([lineup.compute_mean_return(returns, index)])
                opponent.update_win_share(baseline + reward * (1 - baseline))
        return batch, decision_count

    def _load_opponent(self, opponent: LeagueOpponent | None) -> LeagueOpponent | None:
        """On the device, the pool's members share one module, so that one graph plays them all."""
        if not (opponent and self._is_tensor_engine and opponent in self.learner.league.pool):
            return opponent
        assert isinstance(opponent.policy, NetworkPolicy)
        self._pool_slot = self._pool_slot or replace(opponent)
        set_weights(self._get_module(self._pool_slot.policy), opponent.policy.weights)
        return self._pool_slot

    def _draw_randomness(self, num_games: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return int8 decks (games, cards), and uniform numbers (moves, games) for the actions."""
        uniforms = torch.rand(self.rules.num_moves, num_games, device=self.device)
        if self.device.type == "cpu":
            return torch.from_numpy(shuffle_decks(self.rules.num_cards, num_games, rng)), uniforms
        keys = torch.randint(2**62, (num_games, self.rules.num_cards), device=self.device)
        return keys.argsort(dim=1).to(torch.int8), uniforms

    def _play(
        self,
        lineup: Lineup,
        players: _Players,
        rng: np.random.Generator,
        decks: Tensor,
        uniforms: Tensor,
    ) -> tuple[RolloutBatch, Tensor, Tensor]:
        def assign_player(index: int, games: Tensor | None) -> Assignment:
            actor = self._create_actor(players[index], select_games(uniforms, games), rng)
            return Assignment(actor, games, is_learner=index == LEARNER)

        seats = [[assign_player(*item) for item in seat.items()] for seat in lineup.seats]
        settings, games = self.learner.settings, self._create_games(decks)
        batch, decision_count = play_games(games, seats, settings.reward, settings.gae_lambda)
        return batch, decision_count, games.compute_returns("win")

    def _create_games(self, decks: Tensor) -> DeviceGames:
        if self._is_tensor_engine:
            return TensorGames(self.rules, decks, self._compile)
        games = Games(self.rules, len(decks), seed=0)
        games.reset_unchecked(decks.numpy())
        return NumbaGames(games)

    def _create_actor(
        self, player: LeagueOpponent | None, uniforms: Tensor, rng: np.random.Generator
    ) -> Actor:
        """Return the actor of `player`, or of the learner if it is None."""
        forward, temperature = self.forward, 1.0
        observation = self.learner.architecture.layout.observation
        if player:
            if not self._runs_on_device(policy := player.policy):
                return HostActor(player.name, policy, self.rules, rng)
            forward, observation = self._get_forward(policy), get_observation_type(policy)
            temperature = policy.temperature if isinstance(policy, NetworkPolicy) else 1.0
        scalar = torch.full((), temperature, device=self.device, dtype=torch.float32)
        sample = partial(self._compile(sample_actions), forward, scalar)
        return NetworkActor(sample, self.rules, observation, uniforms)

    def _runs_on_device(self, policy: Policy) -> bool:
        """A user's network, except the learner's, runs on the host, which validates its logits."""
        is_snapshot = getattr(policy, "architecture", None) is self.learner.architecture
        return self._is_tensor_engine and (is_builtin(policy) or is_snapshot)

    def _create_opponent_forward(self, policy: Policy) -> Forward:
        if isinstance(policy, Random):
            return partial(compute_baseline_logits, policy)
        return self._create_forward(self._get_module(policy))

    def _create_forward(self, module: torch.nn.Module) -> Forward:
        if type(module) is not RankNetwork:
            return partial(_call_user_module, module)
        return module if self._is_tensor_engine else create_cpu_forward(module)


def is_builtin(policy: Policy) -> bool:
    """Return whether `policy` is a baseline or a built-in network, which a CUDA graph can play."""
    if isinstance(policy, NetworkPolicy):
        return isinstance(policy.architecture, BuiltinArchitecture)
    return type(policy) in (Random, Greedy, Counting)


def _call_user_module(module: torch.nn.Module, observations: Tensor) -> tuple[Tensor, Tensor]:
    logits, values = module(observations.float().contiguous())
    return logits, values.reshape(-1)
