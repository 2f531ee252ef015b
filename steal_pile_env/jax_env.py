"""The game in JAX, with pgx's interface. It runs the rules of `functional`.

The rules need 64-bit integers, which JAX disables by default. So a `State` stores each word as two
uint32 halves, and 64-bit mode is enabled only while the rules are traced.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from . import functional
from .cards import NUM_SUITS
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
_HASH_ROUNDS = (17, 0xED5A_D4BB), (11, 0xAC4C_1B51), (15, 0x3184_8BAB)  # Wellons's triple32
_MODE_NAMES = "jax_enable_x64", "jax_numpy_dtype_promotion", "jax_numpy_rank_promotion"


class State(NamedTuple):  # flax serializes a named tuple without registration
    """One game, with pgx's fields. It contains the hidden cards: see `StealPile.determinize`."""

    current_player: Array  # int32: the seat to move
    observation: Array  # int8 (size,), of that seat
    legal_action_mask: Array  # bool (ranks,), all true once terminated
    rewards: Array  # float32 (players,), of the latest step
    terminated: Array
    truncated: Array  # always false, unless a wrapper sets it
    packed_game: GameState  # internal: each word as uint32 (2,)

    def replace(self, **changes: Any) -> Self:
        return self._replace(**changes)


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
        with _use_modes():
            game = functional.init_state(self.rules, deck)
            # Under `shard_map`, a constant would have another type than the fields after a step.
            return self._create_state(game, jnp.zeros(self.num_players) * game.turn, game.turn < 0)

    def step(self, state: State, action: Any, key: Array | None = None) -> State:
        """Play the rank `action`. `key` is unused, since `init` shuffled the whole deck.

        An illegal action forfeits the game. A terminated state stays as it is, with zero rewards.

        Raises:
            ValueError: If `action` is not one integer, as when `jax.vmap` is missing.
        """
        return cast(State, self._advance(state, jnp.asarray(action), None, resets=False))

    def step_and_reset(self, state: State, action: Any, key: Array) -> State:
        """Like `step`, but a game that ends is replaced by a new one, which `key` shuffles.

        The new state keeps `terminated` and `rewards`. The results equal those of pgx's
        `auto_reset(step, init)`, which under `vmap` also shuffles when no game has ended.
        """
        cleared = jnp.zeros_like(state.terminated)
        state = state.replace(terminated=cleared, truncated=cleared)
        return cast(State, self._advance(state, jnp.asarray(action), key, resets=True))

    def observe(self, state: State, player_id: Any = None) -> Array:
        """Return the int8 observation (size,) of the seat `player_id`, by default the current."""
        if isinstance(player_id, Array) and not isinstance(player_id, jax.core.Tracer):
            player_id = player_id.tolist()  # so that it is validated
        player_id = _canonicalize(player_id)
        with _use_modes():
            game = _join_words(state.packed_game)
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
        with _use_modes():
            game = _deal_unseen_cards(rules, _join_words(state.packed_game), order)
            return state.replace(packed_game=_split_words(game))

    def rollout(self, key: Array, policy: Callable[..., Any], num_games: int) -> Rollout:
        """Play a batch of whole games in one `scan`, which is faster than `step` with resets.

        Args:
            key: Seeds the decks and the policy.
            policy: `(observations, masks, key) -> actions` or `(actions, extras)` on batches, for
                every seat. `extras` is any pytree.
            num_games: The batch size, which is static under `jax.jit`.
        """
        rules, caller_modes = self.rules, [getattr(jax.config, name) for name in _MODE_NAMES]
        shape = (validate_option("num_games", num_games, range(1, 2**31)),)
        keys = jax.random.split(key, 1 + rules.num_moves)

        def play_move(game: GameState, inputs: tuple[Array, Array]) -> tuple[GameState, Any]:
            key, turn = inputs
            # All games share the turn, so what depends only on it is computed once.
            seat = jnp.full_like(game.seat, turn % rules.num_players)
            game = game._replace(turn=jnp.full_like(game.turn, turn), seat=seat)
            observations = functional.observe(rules, game, seat, self.observation)
            masks = functional.get_action_mask(rules, game, seat)
            with _use_modes(*caller_modes):
                output = policy(observations, masks, key)
            actions, extras = _unpack_policy_output(output, shape)
            after = play_card(rules, game, _materialize(actions).astype(jnp.int64))
            ends_deal = jnp.array(rules.is_deal_end_by_turn)[turn]
            after = jax.lax.cond(ends_deal, partial(end_deal, rules), lambda x: x, after)
            move = Rollout(observations, masks, actions, self._compute_rewards(game, after), extras)
            return after, (move, _is_legal(masks, actions))

        decks = _shuffle_decks(keys[0], shape, rules.num_cards)
        with _use_modes():
            inputs = keys[1:], jnp.arange(rules.num_moves)
            initial_game = functional.init_state(rules, decks)
            _, (games, is_legal) = jax.lax.scan(play_move, initial_game, inputs)
        rewards = jnp.where(is_legal.all(axis=0)[:, None], games.rewards, jnp.nan)
        return Rollout(games.observations, games.masks, games.actions, rewards, games.extras)

    @jax.jit(static_argnames=("self", "resets"))  # or each eager call would compile the `cond`s
    def _advance(self, state: State, action: Array, key: Any, resets: bool) -> State:
        rules, was_over = self.rules, state.terminated | state.truncated
        if action.ndim or was_over.ndim or not jnp.issubdtype(action.dtype, jnp.integer):
            raise ValueError(
                f"step takes one state and one integer action, got states of shape "
                f"{was_over.shape} and {action.dtype}{action.shape}: use jax.vmap for a batch"
            )
        with _use_modes():
            before, action = _join_words(state.packed_game), _materialize(action)
            is_played = _materialize(_is_legal(state.legal_action_mask, action) & ~was_over)
            game = play_card(rules, before, action.astype(jnp.int64))
            game = _materialize(jax.tree.map(partial(jnp.where, is_played), game, before))
            game = _update_if(is_played & (game.hand_sizes == 0), partial(end_deal, rules), game)
            rewards = self._compute_rewards(before, game)
            for seat in rules.seats:  # indexing by `before.seat` fails on an explicit mesh
                forfeit = np.array(rules.compute_forfeit_rewards(seat), np.float32)
                rewards = jnp.where(~is_played & (before.seat == seat), forfeit, rewards)
            terminated = state.terminated | ~(is_played | was_over) | (game.turn == rules.num_moves)
            if resets:
                game = _update_if(terminated, lambda _: self._deal_next_game(key), game)
            rewards = jnp.where(was_over, 0, rewards)
            after = self._create_state(game, rewards, terminated & (not resets))
        return after.replace(terminated=terminated, truncated=state.truncated)

    def _deal_next_game(self, key: Array) -> Any:
        return _join_words(self.init(jax.random.split(key)[1]).packed_game)  # split as pgx does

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
            truncated=jnp.zeros_like(terminated),
            packed_game=_split_words(game),
        )


@contextmanager
def _use_modes(x64: bool = True, dtypes: Any = "standard", ranks: Any = "allow") -> Iterator[None]:
    """Set the options of `_MODE_NAMES`, by default to the values that the rules need."""
    with jax.enable_x64(x64), jax.numpy_dtype_promotion(dtypes), jax.numpy_rank_promotion(ranks):
        yield


def _update_if(flag: Array, update: Callable[[GameState], GameState], game: GameState) -> GameState:
    """Return `update(game)` if `flag`, else `game`. Under `vmap`, `cond` alone runs both."""

    def select_update(game: GameState) -> Any:
        return jax.tree.map(partial(jnp.where, flag), update(game), game)

    return cast(GameState, jax.lax.cond(_needs_update(flag), select_update, lambda x: x, game))


@jax.custom_batching.custom_vmap
def _needs_update(flags: Array) -> Any:
    """Return one bool for all `vmap` axes: whether a flag is set, or true if `cond` is too slow."""
    # On an H100, a `cond` cost more than shuffling 8,192 decks. The break-even size is an estimate.
    is_small = flags.size < 2**17
    return flags.any() | jax.lax.platform_dependent(cpu=lambda: False, default=lambda: is_small)


_needs_update.def_vmap(lambda size, is_batched, flags: (_needs_update(flags), False))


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
    """Return uniform int8 permutations (*shape, card_count).

    Each card is inserted at a random position among the earlier ones. On a CPU this is about seven
    times faster than `jax.random.permutation`, which sorts.
    """
    with _use_modes():
        seed, offset = jax.random.bits(key, (2, *shape, 1), jnp.uint32)
        cards = np.arange(64, dtype=np.uint32)  # padded to whole SIMD registers
        bits = seed + cards
        for shift, multiplier in _HASH_ROUNDS:
            bits = (bits ^ bits >> shift) * np.uint32(multiplier) + offset
        # Each draw is uniform to within one part in a million.
        positions = draws = _materialize(((bits >> 6) * (cards + 1) >> 26).astype(jnp.int8))
        # LLVM folds the added zero and XLA does not, so XLA cannot hoist masks out of a `scan`.
        indices = jnp.arange(64, dtype=jnp.int8) + ((draws & 1) >> 1)
        for card in range(1, card_count):
            positions += (positions >= draws[..., card, None]) & (indices < card)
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


def _split_words(game: GameState) -> Any:
    return jax.tree.map(lambda word: (word >> np.array([0, 32])).astype(jnp.uint32), game)


def _join_words(game: GameState) -> Any:
    return jax.tree.map(lambda x: x[..., 1].astype(jnp.int64) << 32 | x[..., 0], game)
