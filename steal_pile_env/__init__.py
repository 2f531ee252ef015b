"""Steal Pile for reinforcement learning. Importing the package registers its environments."""

import gymnasium
import pettingzoo

from .aec import env, raw_env
from .cards import parse_cards, parse_deck
from .engine import Game, Games
from .game.actions import IllegalActionError
from .game.encoding import Layout
from .game.options import ENVIRONMENT_VERSION, Rules
from .parallel import parallel_env
from .policy import Policy, random_policy
from .records.record import Record
from .rollouts.trajectories import Trajectory, trajectories

__all__ = [
    "Game",
    "Games",
    "IllegalActionError",
    "Layout",
    "Policy",
    "Record",
    "Rules",
    "Trajectory",
    "env",
    "parallel_env",
    "parse_cards",
    "parse_deck",
    "random_policy",
    "raw_env",
    "trajectories",
]

gymnasium.register(
    f"StealPile-v{ENVIRONMENT_VERSION}",
    entry_point="steal_pile_env.gym:StealPileEnv",
    vector_entry_point="steal_pile_env.vector:StealPileVectorEnv",
    # The environment does these checks itself, and a wrapper would silently intercept the
    # assignment `env.opponent = ...`.
    order_enforce=False,
    disable_env_checker=True,
)
pettingzoo.register("aec", f"steal_pile-v{ENVIRONMENT_VERSION}", "steal_pile_env:env")
pettingzoo.register("parallel", f"steal_pile-v{ENVIRONMENT_VERSION}", "steal_pile_env:parallel_env")
