"""The PettingZoo parallel environment."""

from copy import deepcopy
from typing import Any, Self

from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from .aec import env
from .records.record import Record


class parallel_env(turn_based_aec_to_parallel_wrapper):  # type: ignore[misc]
    """Steal Pile as a PettingZoo parallel environment, in which a step plays one move.

    Only the action of `info["active_agent"]` is read. The other agents' masks are all zero. An
    illegal action forfeits the game, as in `env`.

    Args:
        **options: The keyword arguments of `env` and `raw_env`.

    Raises:
        TypeError: If a keyword is unknown.
        ValueError: If an argument has an invalid value.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(env(**options))
        self.rules, self.layout = self.aec_env.rules, self.aec_env.layout
        self.agents: list[str] = []

    def __copy__(self) -> Self:
        return deepcopy(self)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Deal a new game as `raw_env.reset` does, and return `(observations, infos)` by agent."""
        observations, _ = super().reset(seed, options)
        return observations, self._create_infos(observations)

    def step(self, actions: dict[str, Any]) -> Any:
        """Play the active agent's move.

        Args:
            actions: The rank to play, by agent. Only the active agent's entry is required.

        Returns:
            `(observations, rewards, terminations, truncations, infos)`, each a dict by agent.

        Raises:
            ValueError: If the active agent's action is missing or outside the action space.
            RuntimeError: If no game is in progress.
        """
        if not self.agents:
            raise RuntimeError("no game is in progress: call reset() first")
        if (agent := self.aec_env.agent_selection) not in actions:
            raise ValueError(
                f"actions must have a key for the active agent {agent!r}, got keys {list(actions)}"
            )
        # The AEC environment removes terminated agents from its list in place.
        self.aec_env.agents = self.agents.copy()
        *results, infos = super().step(actions)
        return *results, self._create_infos(infos)

    def record(self) -> Record:
        """Return the record of the current game, to save or replay."""
        record: Record = self.aec_env.record()
        return record

    def _create_infos(self, agents: dict[str, Any]) -> dict[str, Any]:
        """Return new infos, since PettingZoo's converter mutates those that it returned earlier."""
        return {agent: {"active_agent": self.aec_env.agent_selection} for agent in agents}
