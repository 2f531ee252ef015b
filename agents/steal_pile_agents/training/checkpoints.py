"""Converting a learner and its league to a checkpoint, and back."""

from typing import NamedTuple

from msgspec import structs

from ..networks.architecture import Weights
from ..networks.policy import Architecture, NetworkPolicy
from .factories import create_learner
from .league import League, LeagueOpponent
from .learner import Learner
from .run import TrainingState
from .settings import Settings


class Checkpoint(NamedTuple):
    state: TrainingState
    tensors: Weights  # named "group/name", for the learner, its optimizer and each pool member

    @classmethod
    def from_learner(cls, learner: Learner, state: TrainingState) -> Checkpoint:
        """Copy `learner` and its league. `state` has the counters."""
        league = learner.league
        groups = {
            "learner": learner.snapshot_policy().weights,
            "optimizer": learner.get_optimizer_state(),
            **{opponent.name: get_opponent_weights(opponent) for opponent in league.pool},
        }
        state = structs.replace(
            state,
            pool=tuple((opponent.name, opponent.learner_win_share) for opponent in league.pool),
            fixed=tuple(opponent.learner_win_share for opponent in league.fixed_opponents),
        )
        return cls(state, {f"{x}/{name}": groups[x][name] for x in groups for name in groups[x]})

    def get_group(self, group_name: str) -> Weights:
        prefix = f"{group_name}/"
        names = (name for name in self.tensors if name.startswith(prefix))
        return {name.removeprefix(prefix): self.tensors[name] for name in names}

    def restore_learner(
        self, architecture: Architecture, league: League, settings: Settings
    ) -> Learner:
        """Return the learner, and restore the pool and the win shares of `league`."""
        policy = NetworkPolicy(architecture, self.get_group("learner"))
        learner = create_learner(policy, league, settings)
        learner.load_optimizer_state(self.get_group("optimizer"))
        for opponent, win_share in zip(league.fixed_opponents, self.state.fixed, strict=True):
            opponent.learner_win_share = win_share
        for name, win_share in self.state.pool:
            policy = NetworkPolicy(architecture, self.get_group(name), temperature=1.0)
            league.pool.append(LeagueOpponent(name, policy, win_share))
        return learner


def get_opponent_weights(opponent: LeagueOpponent) -> Weights:
    assert isinstance(opponent.policy, NetworkPolicy)
    return opponent.policy.weights
