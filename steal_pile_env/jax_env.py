"""The game in JAX, with pgx's interface. It runs the rules of `functional`.

The rules need 64-bit integers, which JAX disables by default. So a `State` stores each word as two
uint32 halves, and 64-bit mode is enabled only while the rules are traced.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from . import functional
from .cards import NUM_SUITS
from .compiled.random import INCREMENT, mix_bits
from .game.bits import drop_cards, get_byte, get_nibble, get_quad_item, pack_nibble, pack_ranks
from .game.decks import validate_decks
from .game.encoding import layout_of
from .game.options import ENVIRONMENT_VERSION, MAX_PLAYERS, Rules, validate_rules
from .game.play import end_deal, play_card
from .game.scores import REWARD_TYPES
from .game.state import GameState
from .utils.extras import require_extra
from .utils.validation import validate_option

with require_extra("jax"):
    import jax
    import jax.numpy as jnp
    from jax import Array

__all__ = ["Rollout", "State", "StealPile"]

# Without a barrier, XLA recomputes a value in every kernel that reads it.
_materialize: Callable[[Any], Any] = jax.lax.optimization_barrier


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """One game, with pgx's fields. It contains the hidden cards: see `StealPile.determinize`."""

    current_player: Array  # int32: the seat to move
    observation: Array  # int8 (size,), of that seat
    legal_action_mask: Array  # bool (ranks,), all true once terminated
    rewards: Array  # float32 (players,), of the latest step
    terminated: Array
    truncated: Array  # always false, unless a wrapper sets it
    _halves: tuple[GameState, GameState]

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


class Rollout(NamedTuple):
    """Whole games. Each array starts with the axes (moves, games). Seat `t % players` plays t."""

    observations: Array  # int8 (moves, games, size)
    masks: Array  # bool (moves, games, ranks)
    actions: Array
    rewards: Array  # float32 (moves, games, players); NaN in a game with an illegal action
    extras: Any  # what the policy returned with its actions, or None


@dataclasses.dataclass(frozen=True)
class StealPile:
    """A pgx-style environment. Its methods are pure, so apply `jax.jit` and `jax.vmap` to them.

    Args:
        rules: The rule options.
        observation: "summary", "visible" or "history".
        reward: "win" or "cards".
    """

    rules: Rules = dataclasses.field(default_factory=Rules)
    observation: str = "summary"
    reward: str = "win"
    id = "steal_pile"
    version = f"v{ENVIRONMENT_VERSION}"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rules", validate_rules(self.rules))
        object.__setattr__(self, "observation", layout_of(self.rules, self.observation).observation)
        object.__setattr__(self, "reward", validate_option("reward", self.reward, REWARD_TYPES))

    @property
    def num_players(self) -> int:
        return self.rules.num_players

    @property
    def num_actions(self) -> int:
        return self.rules.num_ranks

    @property
    def observation_shape(self) -> tuple[int]:
        return (layout_of(self.rules, self.observation).size,)

    def init(self, key: Array) -> State:
        """Shuffle and deal one game."""
        return self.init_from_deck(_shuffle_decks(key, (), self.rules.num_cards))

    def init_from_deck(self, deck: Any) -> State:
        """Deal `deck`, integers (cards,) that are each `4 * rank + suit`.

        Raises:
            ValueError: If `deck` is not a permutation. A traced deck has only its shape checked.
        """
        if not isinstance(deck, jax.core.Tracer):
            deck = jnp.asarray(validate_decks(self.rules, deck, (self.rules.num_cards,)))
        deck = _canonicalize(deck)
        with jax.enable_x64(True):
            game = functional.init_state(self.rules, deck)
            return self._create_state(game, jnp.zeros(self.num_players), jnp.bool_(False))

    def step(self, state: State, action: Any, key: Array | None = None) -> State:
        """Play the rank `action`. `key` is unused, since `init` shuffled the whole deck.

        An illegal action forfeits the game. A terminated state stays as it is, with zero rewards.

        Raises:
            ValueError: If `action` is not one integer, as when `jax.vmap` is missing.
        """
        action, was_over = jnp.asarray(action), state.terminated | state.truncated
        if action.ndim or was_over.ndim or not jnp.issubdtype(action.dtype, jnp.integer):
            raise ValueError(
                f"step takes one state and one integer action, got states of shape "
                f"{was_over.shape} and {action.dtype}{action.shape}: use jax.vmap for a batch"
            )
        is_legal = _is_legal(state.legal_action_mask, action)
        with jax.enable_x64(True):
            before = _join_halves(*state._halves)
            after = functional.step(self.rules, before, action.astype(jnp.int64))
            after = jax.tree.map(partial(jnp.where, is_legal & ~was_over), after, before)
            after = _materialize(after)
            forfeits = jnp.array([*map(self.rules.compute_forfeit_rewards, self.rules.seats)])
            rewards = jnp.where(
                is_legal, self._compute_rewards(before, after), forfeits[before.seat]
            )
            terminated = (~is_legal & ~was_over) | (after.turn == self.rules.num_moves)
            return self._create_state(
                after, jnp.where(was_over, 0, rewards), state.terminated | terminated
            ).replace(truncated=state.truncated)

    def observe(self, state: State, player_id: Any = None) -> Array:
        """Return the int8 observation (size,) of the seat `player_id`, by default the current."""
        if isinstance(player_id, Array) and not isinstance(player_id, jax.core.Tracer):
            player_id = player_id.tolist()  # so that it is validated
        player_id = _canonicalize(player_id)
        with jax.enable_x64(True):
            game = _join_halves(*state._halves)
            seat = game.seat if player_id is None else player_id
            observation: Array = functional.observe(self.rules, game, seat, self.observation)
        return observation

    def determinize(self, state: State, key: Array) -> State:
        """Return `state` with the cards that the current player cannot see shuffled uniformly.

        The result depends on that player's view and `key` alone. Search must start from it.
        """
        if state.terminated.ndim:
            raise ValueError(
                f"determinize takes one state, got a batch of shape {state.terminated.shape}: "
                "use jax.vmap"
            )
        rules, order = self.rules, _shuffle_decks(key, (), self.rules.num_cards)
        with jax.enable_x64(True):
            game = _deal_unseen_cards(rules, _join_halves(*state._halves), order)
            return state.replace(_halves=_split_words(game))

    def rollout(self, key: Array, policy: Callable[..., Any], num_games: int) -> Rollout:
        """Play a batch of whole games in one `scan`, which is faster than `step` with resets.

        Args:
            key: Seeds the decks and the policy.
            policy: `(observations, masks, key) -> actions` or `(actions, extras)` on batches, for
                every seat. `extras` is any pytree.
            num_games: The batch size, which is static under `jax.jit`.
        """
        rules, caller_mode = self.rules, jax.config.jax_enable_x64
        shape = (validate_option("num_games", num_games, range(1, 2**31)),)
        keys = jax.random.split(key, 1 + rules.num_moves)

        def play_move(game: GameState, inputs: tuple[Array, Array]) -> tuple[GameState, Any]:
            key, turn = inputs
            # All games share the turn, so what depends only on it is computed once.
            seat = jnp.full(shape, turn % rules.num_players)
            game = game._replace(turn=jnp.full(shape, turn), seat=seat)
            observations = functional.observe(rules, game, seat, self.observation)
            masks = functional.get_action_mask(rules, game, seat)
            with jax.enable_x64(caller_mode):
                output = policy(observations, masks, key)
            actions, extras = _unpack_policy_output(output, shape)
            after = play_card(rules, game, _materialize(actions).astype(jnp.int64))
            ends_deal = jnp.array(rules.is_deal_end_by_turn)[turn]
            after = jax.lax.cond(ends_deal, partial(end_deal, rules), lambda x: x, after)
            move = Rollout(observations, masks, actions, self._compute_rewards(game, after), extras)
            return after, (move, _is_legal(masks, actions))

        decks = _shuffle_decks(keys[0], shape, rules.num_cards)
        with jax.enable_x64(True):
            inputs = keys[1:], jnp.arange(rules.num_moves)
            initial_game = functional.init_state(rules, decks)
            _, (games, is_legal) = jax.lax.scan(play_move, initial_game, inputs)
        rewards = jnp.where(is_legal.all(axis=0)[:, None], games.rewards, jnp.nan)
        return Rollout(games.observations, games.masks, games.actions, rewards, games.extras)

    def _compute_rewards(self, before: GameState, after: GameState) -> Array:
        returns: Array = functional.compute_returns(self.rules, after, self.reward)
        if self.reward == "cards":  # a "win" return is 0 before the end
            returns -= functional.compute_returns(self.rules, before, self.reward)
        return returns.astype(jnp.float32)

    def _create_state(self, game: GameState, rewards: Array, terminated: Array) -> State:
        game = _materialize(game)
        return State(
            current_player=game.seat.astype(jnp.int32),
            observation=functional.observe(self.rules, game, game.seat, self.observation),
            legal_action_mask=functional.get_action_mask(self.rules, game, game.seat) | terminated,
            rewards=rewards.astype(jnp.float32),
            terminated=terminated,
            truncated=jnp.bool_(False),
            _halves=_split_words(game),
        )


def _canonicalize(value: Any) -> Any:
    """Apply the caller's dtype mode: under `vmap`, an int32 tracer may hold int64 NumPy data."""
    return value + 0 if isinstance(value, jax.core.Tracer) else value


def _unpack_policy_output(output: Any, shape: tuple[int, ...]) -> tuple[Array, Any]:
    is_pair = isinstance(output, tuple) and len(output) == 2
    actions, extras = output if is_pair else (output, None)
    if getattr(actions, "shape", None) != shape or not jnp.issubdtype(actions.dtype, jnp.integer):
        raise ValueError(
            f"policy must return integer actions of shape {shape}, or (actions, extras), got "
            f"{jax.tree.map(jax.typeof, actions)}"
        )
    return actions, extras


def _is_legal(masks: Array, actions: Array) -> Array:
    """Indexing would accept an action out of range, since JAX clamps it."""
    return (masks & (jnp.arange(masks.shape[-1]) == actions[..., None])).any(axis=-1)


def _shuffle_decks(key: Array, shape: tuple[int, ...], card_count: int) -> Array:
    """Return uniform uint8 permutations (*shape, card_count).

    Each card is inserted at a random position among the earlier ones. On a CPU this is about seven
    times faster than `jax.random.permutation`, which sorts.
    """
    low, high = jax.random.bits(key, (2, *shape, 1), jnp.uint32)
    cards = np.arange(64, dtype=np.uint64)  # padded to whole SIMD registers
    with jax.enable_x64(True):
        bits = mix_bits(_join_halves(low, high).astype(jnp.uint64) + cards * INCREMENT)
        draws = _materialize(((bits >> 7) * (cards + 1) >> 57).astype(jnp.uint8))
    positions = draws
    for card in range(1, card_count):
        positions += (positions >= draws[..., card, None]) & (cards < card)
    decks: Array = _materialize(positions)[..., :card_count]
    return decks


def _deal_unseen_cards(rules: Rules, game: GameState, order: Array) -> GameState:
    """Deal the other hands and then the stock from the unseen cards, in the permutation `order`."""
    ranks, suits = jnp.divmod(order.astype(jnp.int64), NUM_SUITS)
    own_hand = get_quad_item(game.hands, game.seat)
    is_unseen = suits >= get_nibble(game.seen + own_hand, ranks)
    ranks = ranks[jnp.argsort(is_unseen, stable=True)]  # the unseen cards end the deck
    indices, hands = jnp.arange(rules.num_cards), []
    stop = stock_start = rules.num_cards - game.stock_size
    for seat in range(MAX_PLAYERS):
        start = stop - get_byte(game.hand_sizes, seat) * (seat != game.seat)
        hand = pack_nibble((start <= indices) & (indices < stop), ranks).sum()
        hands.append(jnp.where(seat == game.seat, own_hand, hand))
        stop = start
    stock = drop_cards(pack_ranks(ranks), stock_start)
    return game._replace(hands=(hands[0], hands[1], hands[2], hands[3]), stock=stock)


def _split_words(game: GameState) -> tuple[GameState, GameState]:
    low = jax.tree.map(lambda word: word.astype(jnp.uint32), game)
    return low, jax.tree.map(lambda word: (word >> 32).astype(jnp.uint32), game)


def _join_halves(low: Any, high: Any) -> Any:
    return jax.tree.map(lambda x, y: x.astype(jnp.int64) | y.astype(jnp.int64) << 32, low, high)
