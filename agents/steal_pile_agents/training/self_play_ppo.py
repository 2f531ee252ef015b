"""PPO that learns from every seat, with the games, the sampling and the update on one device."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from itertools import product
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steal_pile_env import Games
from steal_pile_env.game import shuffle_decks

from ..networks.cpu_forward import create_cpu_forward
from ..networks.modules import RankNetwork, create_module
from ..networks.policy import NetworkPolicy
from .cuda_graphs import CudaGraphFunction
from .device_games import DeviceGames, NumbaGames, TensorGames
from .devices import configure_compiler
from .league import MAX_POOL_SIZE, LeagueOpponent
from .learner import Learner, UpdateResult
from .ppo import MAX_GRAD_NORM, METRIC_NAMES, Coefficients, compute_loss
from .rollouts import (
    Actor,
    Forward,
    HostActor,
    NetworkActor,
    RolloutBatch,
    concatenate_batches,
    is_decision,
    play_games,
    sample_actions,
)


class SelfPlayPPO(Learner):
    """On CUDA it compiles its steps, and for a built-in network replays them as CUDA graphs."""

    def _build(self, initial_policy: NetworkPolicy) -> None:
        is_cuda = self.device.type == "cuda"
        self.is_compiled = {"auto": is_cuda, "on": True, "off": False}[self.settings.compile]
        self.is_tensor_engine = self.is_compiled or self.device.type != "cpu"
        self.module = create_module(initial_policy).to(self.device)
        self._forward = self._create_forward(self.module)
        self._get_opponent_forward = lru_cache(2 * MAX_POOL_SIZE)(
            lambda policy: self._create_forward(create_module(policy).to(self.device))
        )
        # Hyperparameters are tensors, so that compiled code does not depend on their values.
        self._create_scalar = partial(torch.full, (), device=self.device, dtype=torch.float32)
        self._coefficients = Coefficients(
            *map(self._create_scalar, (self.settings.clip_range, self.settings.vf_coef, 0))
        )
        # A user's network may synchronize with the host, which a graph cannot contain.
        uses_graphs = is_cuda and self.is_compiled and type(self.module) is RankNetwork
        self.optimizer = self.optimizer_class(
            self.module.parameters(),
            lr=self._create_scalar(0),
            eps=1e-5,
            fused=True,
            capturable=uses_graphs,
        )
        self._compile: Callable[[Any], Any] = _identity
        if self.is_compiled:
            self._compile = cache(partial(torch.compile, dynamic=False))
        capture = CudaGraphFunction if uses_graphs else _identity
        self._run_self_play = capture(self._play_self)
        self._run_gradient_step = capture(self._take_gradient_step)

    def _update(
        self, rng: np.random.Generator, learning_rate: float, ent_coef: float, global_step: int
    ) -> UpdateResult:
        num_games, batch_size = self.settings.get_batch_sizes(global_step)
        self.optimizer.param_groups[0]["lr"].fill_(learning_rate)
        self._coefficients.ent_coef.fill_(ent_coef)
        with configure_compiler() if self.is_compiled else nullcontext():
            batch, total_decision_count = self.collect_rollouts(num_games, rng)
            if self.count_decisions:
                self.count_decisions(int(total_decision_count))
            metrics = self.optimize(batch, batch_size).tolist()
        decision_count = int(is_decision(batch.masks).sum())
        return UpdateResult(decision_count, dict(zip(METRIC_NAMES, metrics, strict=True)))

    def collect_rollouts(
        self, num_games: int, rng: np.random.Generator
    ) -> tuple[RolloutBatch, Tensor]:
        """Play against the league. Return the learner's moves and all seats' decision count."""
        results = []
        for opponent, count in self.league.sample_opponents(num_games, rng):
            if opponent or self.league.partner:
                results += self._play_seatings(opponent, count, rng)
            else:
                results.append(self._run_self_play(*self._draw_randomness(count, rng)))
        batches, decision_counts = zip(*results, strict=True)
        return concatenate_batches(list(batches)), torch.stack(decision_counts).sum()

    def optimize(self, batch: RolloutBatch, batch_size: int) -> Tensor:
        """Take a gradient step on each minibatch in each epoch. Return the mean metrics."""
        move_count, device = len(batch.actions), self.device
        minibatch_count = max(1, move_count // batch_size)
        metrics = torch.zeros(len(METRIC_NAMES), device=device)
        # Each run of `minibatch_count` moves is dealt to the minibatches from a random start. So
        # all have one shape and the same mix of turns and opponents, and read memory in order.
        starts = torch.arange(move_count // minibatch_count, device=device) * minibatch_count
        self.module.train()
        for _ in range(self.settings.epochs):
            shifts = torch.randint_like(starts, minibatch_count)
            for index in range(minibatch_count):
                indices = starts + (shifts + index) % minibatch_count
                metrics += self._run_gradient_step(*batch.take(indices))
        self.module.eval()
        return metrics / (minibatch_count * self.settings.epochs)

    def _take_gradient_step(self, *columns: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        minibatch = RolloutBatch(*columns)
        loss, metrics = self._compile(compute_loss)(self._forward, minibatch, self._coefficients)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.module.parameters(), MAX_GRAD_NORM)
        self.optimizer.step()
        return metrics  # type: ignore[no-any-return]

    def _play_self(self, decks: Tensor, uniforms: Tensor) -> tuple[RolloutBatch, Tensor]:
        actors = [self._create_learner_actor(uniforms)] * self.rules.num_players
        settings, games = self.settings, self._create_games(decks)
        return play_games(games, actors, self.rules.seats, settings.reward, settings.gae_lambda)

    def _play_seatings(
        self, opponent: LeagueOpponent | None, num_games: int, rng: np.random.Generator
    ) -> list[tuple[RolloutBatch, Tensor]]:
        """Play each of the learner's seatings, and update its win share against `opponent`."""
        rules, settings, results, rewards = self.rules, self.settings, [], []
        seatings: Sequence[tuple[int, ...]] = rules.team_seats
        if partner := self.league.partner:
            seatings = [(seat,) for seat in rules.seats] if opponent else [*product(*seatings)]
        for seats in seatings:
            decks, uniforms = self._draw_randomness(ceil(num_games / len(seatings)), rng)
            games, actors = self._create_games(decks), []
            for seat in rules.seats:
                player = partner if set(seats) & set(rules.get_team_seats(seat)) else opponent
                actors.append(
                    self._create_opponent_actor(player, uniforms, rng)
                    if player and seat not in seats
                    else self._create_learner_actor(uniforms)
                )
            results.append(play_games(games, actors, seats, settings.reward, settings.gae_lambda))
            rewards.append(games.compute_returns("win")[:, seats[0]].mean())
        if opponent:
            reward, baseline = float(torch.stack(rewards).mean()), rules.baseline_win_share
            opponent.update_win_share(baseline + reward * (1 - baseline))
        return results

    def _draw_randomness(self, num_games: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return int8 decks (games, cards), and uniform numbers (moves, games) for the actions."""
        uniforms = torch.rand(self.rules.num_moves, num_games, device=self.device)
        if self.device.type == "cpu":
            return torch.from_numpy(shuffle_decks(self.rules.num_cards, num_games, rng)), uniforms
        keys = torch.randint(2**62, (num_games, self.rules.num_cards), device=self.device)
        return keys.argsort(dim=1).to(torch.int8), uniforms

    def _create_games(self, decks: Tensor) -> DeviceGames:
        if self.is_tensor_engine:
            return TensorGames(self.rules, decks, self._compile)
        games = Games(self.rules, len(decks), seed=0)
        games.reset_unchecked(decks.numpy())
        return NumbaGames(games)

    def _create_learner_actor(self, uniforms: Tensor) -> Actor:
        sample = partial(self._compile(sample_actions), self._forward, self._create_scalar(1))
        return NetworkActor(sample, self.rules, self.architecture.layout.observation, uniforms)

    def _create_opponent_actor(
        self, opponent: LeagueOpponent, uniforms: Tensor, rng: np.random.Generator
    ) -> Actor:
        # Built-in networks (width > 0) and the learner's snapshots stay on the device. Any other
        # user-defined network goes through the host, which validates its logits.
        if (
            self.is_tensor_engine
            and isinstance(policy := opponent.policy, NetworkPolicy)
            and (policy.architecture.width or policy.architecture is self.architecture)
        ):
            forward = self._get_opponent_forward(policy)
            sample = partial(
                self._compile(sample_actions), forward, self._create_scalar(policy.temperature)
            )
            return NetworkActor(sample, self.rules, policy.observation, uniforms)
        return HostActor(opponent.name, opponent.policy, self.rules, rng)

    def _create_forward(self, module: torch.nn.Module) -> Forward:
        if type(module) is not RankNetwork:
            return partial(_call_user_module, module)
        return module if self.is_tensor_engine else create_cpu_forward(module)


def _identity(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _call_user_module(module: torch.nn.Module, observations: Tensor) -> tuple[Tensor, Tensor]:
    logits, values = module(observations.float().contiguous())
    return logits, values.reshape(-1)
