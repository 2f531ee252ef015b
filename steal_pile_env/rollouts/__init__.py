"""Policy rollouts: per-seat policy copies, the loop that calls them, and trajectories."""

from .copying import StateCopier
from .runner import PolicyRunner
from .wrapping import PolicyWrapper, copy_policy, unwrap_policy

__all__ = ["PolicyRunner", "PolicyWrapper", "StateCopier", "copy_policy", "unwrap_policy"]
