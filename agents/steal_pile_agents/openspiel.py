"""Adapters between this package's policies and OpenSpiel's. They need the openspiel extra."""

from collections.abc import Sequence
from random import Random
from typing import Any, Self

import numpy as np

import steal_pile_env.openspiel  # noqa: F401 (registers the game)
from steal_pile_env import Policy, Rules
from steal_pile_env.chance import sample_history
from steal_pile_env.game import layout_of
from steal_pile_env.policy import bind_policy, get_observation_type
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array, require_extra, validate_option

from .best_response.opponents import PolicyOracle
from .loading.loader import PolicySpec, resolve_policy
from .policies.action_sampling import sample_from_probabilities
from .policies.errors import LegalActionWrapper
from .policies.probabilities import query_probabilities

with require_extra("openspiel"):
    import pyspiel
    from open_spiel.python.policy import Policy as OpenSpielPolicy

__all__ = ["from_openspiel", "to_openspiel_bot", "to_openspiel_policy"]


def to_openspiel_policy(policy: PolicySpec, game: Any) -> Any:
    """Convert a policy to an OpenSpiel `Policy` for all players.

    Args:
        policy: A policy that is deterministic or has `probabilities`, or a name for `load`. A
            recurrent one is replayed from the start of the game for each state.
        game: The game from `pyspiel.load_game("python_steal_pile")`.

    Returns:
        An `open_spiel.python.policy.Policy`.

    Raises:
        ValueError: If `policy` has unknown probabilities, or is for other rules.
    """
    policy = _load_policy(policy, game)
    return _PolicyAdapter(game, PolicyOracle(policy, game.rules).policy)


def to_openspiel_bot(policy: PolicySpec, game: Any, player: int, seed: Any = None) -> Any:
    """Convert any policy to an OpenSpiel `Bot`, which gets a new copy of it at each restart.

    Args:
        policy: A policy, or a name for `load`.
        game: The game from `pyspiel.load_game("python_steal_pile")`.
        player: The bot's seat.
        seed: The seed of the policy's random generator.

    Returns:
        A `pyspiel.Bot`.

    Raises:
        ValueError: If `player` is not a seat, or `policy` is for other rules.
    """
    policy = LegalActionWrapper("the bot's policy", _load_policy(policy, game), game.rules)
    player = validate_option("player", player, range(game.rules.num_players))
    return _BotAdapter(policy, player, np.random.default_rng(seed))


def from_openspiel(source: Any, game: Any) -> Policy:
    """Convert an OpenSpiel `Policy` or `Bot` to a policy that reads the "history" observation.

    It receives a state that has the player's information, and random cards in the other hands.

    Args:
        source: A `Policy`, a `Bot`, or a list with a `Bot` for each seat. Only a bot's `step` is
            called, with the states of several games in turn, so it must keep no state of its own.
        game: The game from `pyspiel.load_game("python_steal_pile")`.

    Returns:
        A policy, which has `probabilities` if `source` is a `Policy`.

    Raises:
        ValueError: If `source` is none of these.
    """
    rules = _get_rules(game)
    bots = source if isinstance(source, Sequence) else [source] * rules.num_players
    if len(bots) == rules.num_players and all(isinstance(bot, pyspiel.Bot) for bot in bots):
        return _ImportedBots(game, bots)
    if hasattr(source, "action_probabilities"):
        return _ImportedPolicy(game, source)
    raise ValueError(
        f"source must be an OpenSpiel Policy, a Bot or a list of {rules.num_players} bots, got "
        f"{source!r}"
    )


def _get_rules(game: Any) -> Rules:
    if not isinstance(rules := getattr(game, "rules", None), Rules):
        raise ValueError(f"game must be from pyspiel.load_game('python_steal_pile'), got {game!r}")
    return rules


def _load_policy(spec: PolicySpec, game: Any) -> Policy:
    rules = _get_rules(game)
    bind_policy(policy := resolve_policy(spec, rules), rules)
    return policy


def _observe(policy: Policy, state: Any) -> tuple[Array, Array]:
    observation, mask = state.observe(state.current_player(), get_observation_type(policy))
    return observation[None], mask[None]


class _PolicyAdapter(OpenSpielPolicy):  # type: ignore[misc]
    def __init__(self, game: Any, policy: Policy) -> None:
        super().__init__(game, list(game.rules.seats))
        self.policy = policy

    def action_probabilities(self, state: Any, player_id: int | None = None) -> dict[int, float]:
        (probabilities,) = query_probabilities(
            copy_policy(self.policy), *_observe(self.policy, state)
        )
        return {rank: float(probabilities[rank]) for rank in state.legal_actions()}


class _BotAdapter(pyspiel.Bot):  # type: ignore[misc]
    def __init__(self, policy: Policy, player: int, rng: np.random.Generator) -> None:
        super().__init__()
        self._original, self._player, self._rng = policy, player, rng
        self.restart()

    def player_id(self) -> int:
        return self._player

    def restart(self) -> None:
        self._policy = copy_policy(self._original)

    def restart_at(self, state: Any) -> None:
        self.restart()

    def step(self, state: Any) -> int:
        if state.current_player() != self._player:
            raise ValueError(
                f"the bot is for player {self._player}, but the current player is "
                f"{state.current_player()}: create a bot for each seat"
            )
        return int(self._policy(*_observe(self._policy, state), self._rng)[0])


class _Imported:
    observation = "history"

    def __init__(self, game: Any, source: Any) -> None:
        self.game, self.rules, self.source = game, game.rules, source

    def __copy__(self) -> Self:
        return self

    def create_state(self, observation: Array, rng: Random) -> Any:
        fields = layout_of(self.rules, "history").split(observation.astype(int))
        opening, moves = (
            (fields[name][fields[name] > 0] - 1).tolist() for name in ("opening", "moves")
        )
        state, seat = self.game.new_initial_state(), int(fields["seat"])
        for action in sample_history(
            self.rules, opening, moves, seat, fields["hand"].tolist(), rng
        ):
            state.apply_action(action)
        return state


class _ImportedBots(_Imported):
    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        actions: Array = np.argmax(mask, axis=1)
        # OpenSpiel's `PolicyBot` returns -1 if action 0 is the only legal one.
        for row in np.flatnonzero(np.sum(mask, axis=1) > 1):
            state = self.create_state(observation[row], Random(rng.random()))
            actions[row] = self.source[state.current_player()].step(state)
        return actions


class _ImportedPolicy(_Imported):
    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        return sample_from_probabilities(self.probabilities(observation, mask), rng)

    def probabilities(self, observation: Array, mask: Array) -> Array:
        probabilities = np.array(mask, float)
        has_choice = probabilities.sum(axis=1) > 1
        rows, inverse = np.unique(observation[has_choice], axis=0, return_inverse=True)
        distinct = np.zeros((len(rows), self.rules.num_ranks))
        for row, target in zip(rows, distinct, strict=True):
            by_rank = self.source.action_probabilities(self.create_state(row, Random(0)))
            target[[*by_rank]] = [*by_rank.values()]
        probabilities[has_choice] = distinct[inverse]
        return probabilities
