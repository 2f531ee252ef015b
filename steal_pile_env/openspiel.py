"""The OpenSpiel game. Importing this module registers it as `python_steal_pile`.

Its parameters are the fields of `Rules`, `observation`, and `players`, which is OpenSpiel's usual
name for `num_players`. A player ID is a seat.
"""

from collections.abc import Callable
from dataclasses import asdict
from random import Random
from typing import Any

import numpy as np

from .cards import RANKS, format_rank_counts
from .chance import ChanceGame
from .game.actions import IllegalActionError
from .game.encoding import Layout, layout_of
from .game.options import Rules
from .utils.arrays import Array
from .utils.extras import require_extra
from .utils.validation import validate_option

with require_extra("openspiel"):
    import pyspiel

__all__ = ["NAME"]

NAME = "python_steal_pile"
_CHANCE, _TERMINAL = int(pyspiel.PlayerId.CHANCE), int(pyspiel.PlayerId.TERMINAL)
_GAME_TYPE = pyspiel.GameType(
    short_name=NAME,
    long_name="Steal Pile",
    dynamics=pyspiel.GameType.Dynamics.SEQUENTIAL,
    chance_mode=pyspiel.GameType.ChanceMode.EXPLICIT_STOCHASTIC,
    information=pyspiel.GameType.Information.IMPERFECT_INFORMATION,
    utility=pyspiel.GameType.Utility.ZERO_SUM,
    reward_model=pyspiel.GameType.RewardModel.TERMINAL,
    max_num_players=4,
    min_num_players=2,
    provides_information_state_string=True,
    provides_information_state_tensor=True,
    provides_observation_string=True,
    provides_observation_tensor=True,
    parameter_specification=asdict(Rules()) | {"players": 0, "observation": "summary"},
)


class StealPileGame(pyspiel.Game):  # type: ignore[misc]
    """The game that `pyspiel.load_game(NAME, params)` returns."""

    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self._params = params or {}
        options = dict(self._params)
        observation = options.pop("observation", "summary")
        if num_players := options.pop("players", 0):
            if options.get("num_players") not in (None, num_players, Rules.num_players):
                raise ValueError(
                    f"players and num_players must be equal, got {num_players} and "
                    f"{options['num_players']}: pass only one"
                )
            options["num_players"] = num_players
        self.rules = rules = Rules().replace_options(**options)
        self.layout = layout_of(rules, observation)
        info = pyspiel.GameInfo(
            num_distinct_actions=rules.num_ranks,
            max_chance_outcomes=rules.num_ranks,
            num_players=rules.num_players,
            min_utility=rules.compute_win_reward(0.0),
            max_utility=1.0,
            utility_sum=0.0,
            # Shimmy counts the root and every dealt card against this bound.
            max_game_length=1 + self.max_chance_nodes_in_history() + rules.num_moves,
        )
        super().__init__(_GAME_TYPE, info, self._params)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._params,)

    def new_initial_state(self) -> StealPileState:
        return StealPileState(self)

    def max_chance_nodes_in_history(self) -> int:
        return self.rules.table_size + self.rules.num_moves

    def make_py_observer(
        self, iig_obs_type: Any = None, params: Any = None
    ) -> _CurrentStateObserver | _InformationStateObserver:
        iig_obs_type = iig_obs_type or pyspiel.IIGObservationType(perfect_recall=False)
        if params or iig_obs_type.private_info == pyspiel.PrivateInfoType.ALL_PLAYERS:
            raise ValueError(
                "params must be empty and private_info must be NONE or SINGLE_PLAYER, "
                f"got params={params!r}, private_info={iig_obs_type.private_info}"
            )
        includes_private = iig_obs_type.private_info == pyspiel.PrivateInfoType.SINGLE_PLAYER
        observer_class = (
            _InformationStateObserver if iig_obs_type.perfect_recall else _CurrentStateObserver
        )
        return observer_class(self.layout, iig_obs_type.public_info, includes_private)


class StealPileState(pyspiel.State):  # type: ignore[misc]
    """A state in which each dealt card is a chance node. Every action is a rank."""

    def __init__(self, game: StealPileGame) -> None:
        super().__init__(game)
        self.chance_game = ChanceGame(game.rules)

    def current_player(self) -> int:
        chance_game = self.chance_game
        if chance_game.pending_card_count:
            return _CHANCE
        return _TERMINAL if chance_game.game.done else chance_game.game.seat

    def is_terminal(self) -> bool:
        return self.chance_game.game.done

    def returns(self) -> list[float]:
        return [*map(float, self.chance_game.game.returns)]

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return self.chance_game.get_chance_outcomes()

    def observe(self, player: int, observation: str | None = None) -> tuple[Array, Array]:
        """Return the inputs that a policy takes, without the batch axis.

        Args:
            player: The observing seat.
            observation: The observation type. The default is the game's parameter `observation`.

        Returns:
            The observation, int8 (size,), and the action mask, bool (num_ranks,).

        Raises:
            ValueError: If `player` is not a seat, or `observation` is unknown.
        """
        chance_game = self.chance_game
        player = _validate_player(chance_game.rules, player)
        layout = (
            layout_of(chance_game.rules, observation) if observation else self.get_game().layout
        )
        return chance_game.game.unpack_observation(layout, player)

    def resample_from_infostate(self, player: int, sampler: Callable[[], float]) -> Any:
        """Sample a state that has the same information state for `player`.

        Args:
            player: The seat whose information state is preserved.
            sampler: A function that returns a random float, which seeds the sample.

        Returns:
            A new state, which depends only on that information state and on `sampler`.

        Raises:
            ValueError: If `player` is not a seat, or this state is a chance node.
        """
        player = _validate_player(self.chance_game.rules, player)
        if self.chance_game.pending_card_count:
            raise ValueError("cannot resample at a chance node: apply the chance outcomes first")
        state = self.get_game().new_initial_state()
        for action in self.chance_game.resample_history(player, Random(sampler())):
            state.apply_action(action)
        return state

    def _legal_actions(self, player: int) -> list[int]:
        return self.chance_game.game.observe(player)[1].nonzero()[0].tolist()

    def _apply_action(self, action: int) -> None:
        if not self.chance_game.is_legal_action(action):
            raise IllegalActionError(f"action must be one of {self.legal_actions()}, got {action}")
        self.chance_game.apply_action(action)

    def _action_to_string(self, player: int, action: int) -> str:
        return f"{'Deal' if player == _CHANCE else 'Play'} {RANKS[action]}"

    def __str__(self) -> str:
        return _format_history(
            [*self.chance_game.dealt_groups, self.chance_game.current_group], self.chance_game.moves
        )


def _validate_player(rules: Rules, player: int) -> int:
    """Reject OpenSpiel's chance and terminal IDs, which are negative and would index a seat."""
    return validate_option("player", player, range(rules.num_players))


def _format_history(groups: list[tuple[int, ...]], moves: list[int]) -> str:
    dealt_text, played_text = (
        " | ".join(" ".join([RANKS[rank] for rank in part]) for part in parts)
        for parts in (groups, [moves])
    )
    return f"dealt {dealt_text}; played {played_text}"


class _CurrentStateObserver:
    """An observer without perfect recall. The hand is private, and all other fields are public."""

    def __init__(self, layout: Layout, includes_public: bool, includes_private: bool) -> None:
        self.layout = layout
        self.includes_public, self.includes_private = includes_public, includes_private
        self.tensor = np.zeros(layout.size, np.float32)
        self.dict = {"observation": self.tensor}
        self._visibility_mask = np.full(layout.size, includes_public)
        layout.field(self._visibility_mask, "hand")[:] = includes_private

    def set_from(self, state: StealPileState, player: int) -> None:
        self.tensor[:] = self._get_observation(state, player)

    def string_from(self, state: StealPileState, player: int) -> str:
        observation = self._get_observation(state, player)
        if not self.includes_public:
            return f"hand {format_rank_counts(self.layout.field(observation, 'hand'))}"
        # `describe` omits some fields, so the bytes are appended to make the string unique.
        return f"{self.layout.describe(observation)}; {observation.tobytes().hex()}"

    def _get_observation(self, state: StealPileState, player: int) -> Array:
        player = _validate_player(self.layout.rules, player)
        # A public observation must be identical for all players, so it uses seat 0.
        observation = state.chance_game.game.unpack_observation(
            self.layout, player if self.includes_private else 0
        )[0]
        return np.asarray(observation * self._visibility_mask)


class _InformationStateObserver:
    """An observer with perfect recall.

    The seat and its hands are private. The opening table and the moves are public.
    """

    def __init__(self, layout: Layout, includes_public: bool, includes_private: bool) -> None:
        self.rules = layout.rules
        self.includes_public, self.includes_private = includes_public, includes_private
        self._group_count = 1 + len(self.rules.deal_turns)
        size = (
            self.rules.num_players
            + (self._group_count + self.rules.num_moves) * self.rules.num_ranks
        )
        self.tensor = np.zeros(size, np.float32)
        self.dict = {"history": self.tensor}

    def set_from(self, state: StealPileState, player: int) -> None:
        groups, moves = self._get_visible_history(state.chance_game, player)
        self.tensor[:] = 0
        self.tensor[player] = self.includes_private
        rows = self.tensor[self.rules.num_players :].reshape(-1, self.rules.num_ranks)
        for row, cards in zip(rows, groups, strict=False):
            np.add.at(row, list(cards), 1)
        for row, rank in zip(rows[self._group_count :], moves, strict=False):
            row[rank] = 1

    def string_from(self, state: StealPileState, player: int) -> str:
        return f"seat {player}: " * self.includes_private + _format_history(
            *self._get_visible_history(state.chance_game, player)
        )

    def _get_visible_history(
        self, chance_game: ChanceGame, player: int
    ) -> tuple[list[tuple[int, ...]], list[int]]:
        """Return the groups of dealt ranks and the moves that `player` observes."""
        player = _validate_player(self.rules, player)
        table, moves = (
            (chance_game.dealt_groups[:1], chance_game.moves)
            if self.includes_public
            else ([()], [])
        )
        return table + chance_game.get_dealt_hands(player) * self.includes_private, moves


pyspiel.register_game(_GAME_TYPE, StealPileGame)
