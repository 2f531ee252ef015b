"""sb3-contrib's MaskablePPO, through its public API, as a `Learner`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger

from steal_pile_env.engine import Engine
from steal_pile_env.sb3 import StealPileVecEnv

from ..networks.modules import ModulePolicy, create_module
from ..networks.policy import NetworkPolicy
from ..policies.errors import LegalActionWrapper
from .league import LeagueOpponent
from .learner import Learner, UpdateResult
from .ppo import METRIC_NAMES


class MaskablePPOLearner(Learner):
    """Each update is one game in each environment. "self" is a frozen copy of the learner."""

    def _build(self, initial_policy: NetworkPolicy) -> None:
        settings = self.settings
        num_envs, batch_size = settings.get_batch_sizes(0)
        self.env = StealPileVecEnv(
            num_envs, None, settings.reward, "raise", self.rules, observation=settings.observation
        )
        if self.count_decisions:
            self.env.adapter.set_step_callback(self._count_step)
        self.module = create_module(initial_policy)
        self._learning_rate = settings.learning_rate
        self.model = MaskablePPO(
            ModulePolicy,
            self.env,
            learning_rate=lambda _: self._learning_rate,
            n_steps=self.rules.moves_per_player,
            batch_size=_find_nearest_divisor(num_envs * self.rules.moves_per_player, batch_size),
            n_epochs=settings.epochs,
            gamma=1,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            vf_coef=settings.vf_coef,
            policy_kwargs={
                "module": self.module,
                "optimizer_class": self.optimizer_class,
                "optimizer_kwargs": {"eps": 1e-5},
            },
            device=self.device,
        )
        self.model.set_logger(Logger(None, []))  # the default one creates a temporary directory
        self.optimizer = self.model.policy.optimizer

    def _update(
        self, rng: np.random.Generator, learning_rate: float, ent_coef: float, global_step: int
    ) -> UpdateResult:
        self._learning_rate, self.model.ent_coef = learning_rate, ent_coef
        matchups = self._assign_opponents(rng)
        self.env.seed(int(rng.integers(2**31)))
        final_infos: list[dict[str, Any]] = []

        def store_infos(variables: dict[str, Any], _: Any) -> bool:
            final_infos[:] = variables["infos"]
            return True

        with _seed_numpy(int(rng.integers(2**32))):
            self.model.learn(1, store_infos, log_interval=None)  # type: ignore[arg-type]
        for opponent, indices in matchups:
            opponent.update_win_share(
                np.mean([final_infos[i]["win_share"] for i in indices]).item()
            )
        buffer: Any = self.model.rollout_buffer
        losses = {x: float(self.model.logger.name_to_value[f"train/{x}"]) for x in METRIC_NAMES}
        return UpdateResult(int((buffer.action_masks.sum(axis=-1) > 1).sum()), losses)

    def _assign_opponents(self, rng: np.random.Generator) -> list[tuple[LeagueOpponent, range]]:
        """Divide the environments among the league. Return each opponent's, except in self-play."""
        matchups, indices = [], range(0)
        for opponent, count in self.league.sample_opponents(self.env.num_envs, rng):
            indices = range(indices.stop, indices.stop + count)
            if opponent:
                matchups.append((opponent, indices))
            policy = (
                self._wrap_player(opponent) if opponent else self.snapshot_policy(temperature=1.0)
            )
            players: Any = policy
            if self.league.partner:  # clockwise from the learner
                partner = self._wrap_player(self.league.partner)
                players = [policy, partner, policy if opponent else partner]
            self.env.set_attr("opponent", players, indices)
        return matchups

    def _wrap_player(self, player: LeagueOpponent) -> LegalActionWrapper:
        return LegalActionWrapper(player.name, player.policy, self.rules)

    def _count_step(self, engine: Engine) -> None:
        if self.count_decisions:
            self.count_decisions(int((engine.get_action_mask().sum(axis=1) > 1).sum()))


def _find_nearest_divisor(total: int, target: int) -> int:
    """Return the divisor of `total` above 1 nearest to `target`, so no minibatch is short."""
    divisors = np.flatnonzero(total % np.arange(2, total + 1) == 0) + 2
    return int(divisors[abs(np.log(divisors / target)).argmin()])


@contextmanager
def _seed_numpy(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, with which SB3 shuffles, and restore it on exit."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
