"""The PettingZoo AEC environments. Validation is built in, since each wrapper halves the speed."""

import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike
from pettingzoo import AECEnv

from .engine import Game
from .game.actions import IllegalActionError, validate_action
from .game.encoding import layout_of
from .game.options import ENVIRONMENT_VERSION, Rules, Score, resolve_rules
from .records.record import Record
from .records.view import RENDER_METADATA, SPECTATOR, validate_render_mode
from .spaces import RankSpace, create_mask_space, create_observation_space, validate_dtype
from .utils.arrays import Array
from .utils.validation import validate_option

_NO_GAME_MESSAGE = "no game is in progress: call reset() first"


class raw_env(AECEnv):  # type: ignore[misc]
    """Steal Pile as a PettingZoo AEC environment, in which an illegal action raises an error.

    The agents are `player_0`, `player_1`, ... An action is the rank to play. An observation is a
    dict of `observation`, `dtype` (layout.size,), and `action_mask`, int8 (num_ranks,). The mask is
    all zero for an agent that is not to move.

    Args:
        render_mode: "ansi", "human", "rgb_array" or None.
        render_view: Whose hand `render` shows: "mover" for the current player, an agent's name, or
            "spectator" for every hand.
        reward: "win" for a terminal reward, or "cards" for each move's change in the team's lead,
            divided by the deck size. Both are zero-sum.
        rules: The base rules. The default is `Rules()`.
        observation: The observation type: "summary", "visible" or "history".
        dtype: The dtype of observations and states: `np.float32` or `np.int8`.
        **options: Fields of `Rules`, such as `num_players`, which override those of `rules`.

    Raises:
        TypeError: If a keyword is unknown.
        ValueError: If an argument has an invalid value.
    """

    metadata = {**RENDER_METADATA, "name": f"steal_pile_v{ENVIRONMENT_VERSION}"}  # noqa: RUF012

    def __init__(
        self,
        render_mode: str | None = None,
        render_view: str = "mover",
        reward: str = "win",
        rules: Rules | None = None,
        *,
        observation: str = "summary",
        dtype: DTypeLike = np.float32,
        **options: Any,
    ) -> None:
        self.rules = resolve_rules(self, rules, **options)
        self.game = Game(self.rules, None, reward, observation)
        self.layout = self.game.layout
        self.dtype = validate_dtype(dtype)
        self.possible_agents = [f"player_{index}" for index in range(self.rules.num_players)]
        self.agents: list[str] = []
        self.render_mode = validate_render_mode(render_mode)
        render_views = ("mover", SPECTATOR, *self.possible_agents)
        self.render_view = validate_option("render_view", render_view, render_views)
        num_ranks = self.rules.num_ranks
        self.action_spaces = {agent: RankSpace(num_ranks) for agent in self.possible_agents}
        self.observation_spaces = {
            agent: spaces.Dict(
                observation=create_observation_space(self.layout, self.dtype),
                action_mask=create_mask_space(num_ranks, np.int8),
            )
            for agent in self.possible_agents
        }
        self.state_space = create_observation_space(layout_of(self.rules, state=True), self.dtype)
        self._has_warned = False
        self._assign_seats(dealer=0)

    def __copy__(self) -> Self:
        return deepcopy(self)

    def observation_space(self, agent: str) -> spaces.Dict:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> RankSpace:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Deal a new game.

        Args:
            seed: The seed of this game and the following ones.
            options: May contain `dealer`, an agent's index (0 for `player_0`), and `deck`, a
                permutation of `range(4 * num_ranks)`. Each is uniformly random by default.

        Raises:
            ValueError: If `dealer` or `deck` is invalid. The environment is then unchanged.
        """
        options = options or {}
        num_players = self.rules.num_players
        dealer = options.get("dealer")
        if dealer is not None:
            dealer = validate_option("dealer", dealer, range(num_players))
        self.game.reset(options.get("deck"), seed)
        random_dealer = int(self.game.rng.integers(num_players))
        self._assign_seats(random_dealer if dealer is None else dealer)
        self.agents = self.possible_agents.copy()
        self.agent_selection = self._agents_by_seat[self.game.seat]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = self.rewards.copy()
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = self.terminations.copy()
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}
        self._is_terminated = False
        if self.render_mode == "human":
            self.render()

    def observe(self, agent: str) -> dict[str, Array]:
        """Return a new dict of `agent`'s `observation` and `action_mask`."""
        observation, mask = self.game.unpack_observation(
            self.layout, self._seats_by_agent[agent], self.dtype.type
        )
        if self._is_terminated:  # after a forfeit, the engine still has legal actions
            mask[:] = False
        return {"observation": observation, "action_mask": mask.view(np.int8)}

    def agent_iter(self, max_iter: int = 2**63) -> Iterator[str]:
        if not self.game.is_dealt:
            raise RuntimeError(_NO_GAME_MESSAGE)
        for _ in range(max_iter):
            if not self.agents:
                return
            yield self.agent_selection

    def last(self, observe: bool = True) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.agents:
            raise RuntimeError(_NO_GAME_MESSAGE)
        agent = self.agent_selection
        observation = self.observe(agent) if observe else None
        reward, info = self._cumulative_rewards[agent], self.infos[agent].copy()
        return observation, reward, self.terminations[agent], self.truncations[agent], info

    def state(self) -> Array:
        """Return `player_0`'s summary observation with the hidden cards, for a centralized critic.

        Returns:
            An array of `dtype` in `state_space`, which `Layout(rules, state=True)` describes.
        """
        return self.game.state(self._seats_by_agent["player_0"]).astype(self.dtype)

    def step(self, action: Any) -> None:
        """Play a move for `agent_selection`.

        Args:
            action: The rank to play, or None if the agent has terminated.

        Raises:
            IllegalActionError: If `action` is out of range or, in `raw_env`, not in the hand.
            ValueError: If `action` is not an integer.
            RuntimeError: If no game is in progress.
        """
        if not self.agents:
            raise RuntimeError(_NO_GAME_MESSAGE)
        if self._is_terminated:
            self._was_dead_step(action)
            return
        game, agent = self.game, self.agent_selection
        try:
            game.step(action)
        except IllegalActionError as error:
            self._handle_illegal_action(error, action)
            return
        if (rewards := game.compute_rewards()) is not None:
            self._assign_rewards(rewards.tolist(), agent)
        self.agent_selection = self._agents_by_seat[game.seat]
        if game.done:
            self._terminate_agents()
        if self.render_mode == "human":
            self.render()

    def record(self) -> Record:
        """Return the record of the current game, to save or replay."""
        return self.game.record(self.dealer)

    def render(self) -> str | Array | None:
        """Return text for "ansi" or a uint8 RGB image for "rgb_array". Print text for "human"."""
        return self.record().view(self._get_render_seat()).render(self.render_mode)

    def close(self) -> None:
        """Do nothing, since the environment has no resources to release."""

    def _repr_png_(self) -> bytes | None:
        return (
            self.record().view(self._get_render_seat())._repr_png_() if self.game.is_dealt else None
        )

    def _get_render_seat(self) -> int | str:
        if self.render_view == "mover":
            return self.game.seat
        return self._seats_by_agent.get(self.render_view, SPECTATOR)

    def _assign_seats(self, dealer: int) -> None:
        self.dealer = dealer
        self._agents_by_seat = (
            self.possible_agents[dealer + 1 :] + self.possible_agents[: dealer + 1]
        )
        self._seats_by_agent = {agent: seat for seat, agent in enumerate(self._agents_by_seat)}

    def _assign_rewards(self, rewards: Sequence[Score], current_agent: str) -> None:
        self.rewards = {agent: float(rewards[self._seats_by_agent[agent]]) for agent in self.agents}
        self._cumulative_rewards[current_agent] = 0.0
        self._accumulate_rewards()

    def _terminate_agents(self) -> None:
        self._is_terminated = True
        self.terminations = dict.fromkeys(self.agents, True)

    def _was_dead_step(self, action: Any) -> None:
        # The base method mutates these dicts, and the caller may still reference them.
        for name in "rewards", "terminations", "truncations", "infos":
            setattr(self, name, getattr(self, name).copy())
        super()._was_dead_step(action)

    def _handle_illegal_action(self, error: IllegalActionError, action: Any) -> None:
        raise error


class env(raw_env):
    """Steal Pile as a PettingZoo AEC environment, in which an illegal action forfeits the game.

    The arguments, spaces and methods are those of `raw_env`. Playing a rank that is not in the hand
    terminates the game: the offender's team receives -1, and the other teams share +1. The first
    forfeit emits a warning. An action outside the action space still raises `ValueError`.
    """

    def _handle_illegal_action(self, error: IllegalActionError, action: Any) -> None:
        if validate_action(action) not in range(self.rules.num_ranks):
            raise error
        offender = self.agent_selection
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{offender} forfeits: {error}. Use the action_mask.", stacklevel=3)
        self._assign_rewards(self.rules.compute_forfeit_rewards(self.game.seat), offender)
        self._terminate_agents()
