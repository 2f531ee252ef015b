"""Policy rollouts: per-seat policy copies, the loop that calls them, and trajectories."""

from .runner import PolicyRunner
from .sharing import find_random_generators
from .wrapping import PolicyWrapper, copy_policy, copy_policy_per_game, unwrap_policy

__all__ = [
    "PolicyRunner",
    "PolicyWrapper",
    "copy_policy",
    "copy_policy_per_game",
    "find_random_generators",
    "unwrap_policy",
]
