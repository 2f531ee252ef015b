"""The game as pure functions of an immutable `GameState`, on NumPy arrays or torch tensors.

Each field of a state has the batch shape of the decks, and stays on their device. The games of a
batch may be at different turns. Nothing here reads an array's values on the host, so nothing
validates decks or actions: an illegal action produces a meaningless state.
"""

from numbers import Number
from typing import Any

from array_api_compat import array_namespace, device

from .cards import NUM_SUITS
from .game import play
from .game.bits import NIBBLE_ONES, Word, get_nibble, pack_nibble, where
from .game.fields import OBSERVATION_FIELDS, OBSERVATION_TYPES, Field
from .game.options import Rules
from .game.play import deal_table, end_deal, get_legal_ranks
from .game.scores import REWARD_TYPES, compute_return
from .game.state import GameState, flatten_state
from .utils.validation import validate_option

__all__ = [
    "GameState",
    "compute_returns",
    "get_action_mask",
    "init_state",
    "observe",
    "play_card",
    "step",
]


def init_state(rules: Rules, decks: Any) -> GameState:
    """Deal new games.

    Args:
        rules: The rules of the game.
        decks: Integer array or tensor (..., num_cards). Each deck is a permutation of the cards
            `4 * rank + suit`, in dealing order.

    Returns:
        The state after the first deal, with batch shape (...).

    Raises:
        ValueError: If `decks` has the wrong shape or dtype.
    """
    xp = array_namespace(decks)
    if decks.shape[-1:] != (rules.num_cards,) or not xp.isdtype(decks.dtype, "integral"):
        raise ValueError(
            f"decks must be integers of shape (..., {rules.num_cards}), got {decks.dtype} of "
            f"shape {tuple(decks.shape)}"
        )
    # This equals `pack_ranks`, in a few operations on whole decks and not several for each card.
    nibble_indices = xp.arange(rules.num_cards, device=device(decks)) % 16
    cards = pack_nibble(xp.astype(decks // NUM_SUITS, xp.int64) + 1, nibble_indices)
    sequence: Any = tuple(xp.sum(cards[..., i : i + 16], axis=-1) for i in range(0, 64, 16))
    return end_deal(rules, deal_table(rules, sequence))


def play_card(rules: Rules, state: GameState, actions: Word) -> GameState:
    """Return the state after `actions`, without dealing. The arguments are those of `step`."""
    return play.play_card(rules, state, _check_batch_shape("actions", actions, state))


def step(rules: Rules, state: GameState, actions: Word) -> GameState:
    """Play one move, then deal or end the game if the hands are empty.

    Args:
        rules: The rules of the game.
        state: A state that is not terminal, with batch shape (...).
        actions: The rank to play in each game, integers (...). Legality is not checked.

    Raises:
        ValueError: If `actions` has another shape.
    """
    return end_deal(rules, play_card(rules, state, actions))


def observe(rules: Rules, state: GameState, seat: Word, observation_type: str = "summary") -> Any:
    """Return the observations of `seat`.

    Args:
        rules: The rules of the game.
        state: The state, with batch shape (...).
        seat: An int, or integers (...) with one seat per game, such as `state.seat`. A seat in an
            array that is out of range sees no cards.
        observation_type: "summary", "visible" or "history".

    Returns:
        int8 (..., size), described by `Layout(rules, observation=observation_type)`.

    Raises:
        ValueError: If `observation_type` is unknown, or a scalar `seat` is out of range.
    """
    xp, seat = array_namespace(state.turn), _broadcast_seat(rules, state, seat)
    fields = OBSERVATION_FIELDS[validate_option("observation", observation_type, OBSERVATION_TYPES)]
    rank_words: list[Word] = []
    scalars: list[Word] = []
    for field in fields:
        values = [_read_field(rules, state, seat, field, i) for i in range(field.get_width(rules))]
        (rank_words if field.per_rank else scalars).extend(values)
    parts = []
    # 32 bits at a time is three times faster in XLA.
    for first_rank in range(0, rules.num_ranks, 8):
        halves = xp.stack([xp.astype(x >> 4 * first_rank, xp.int32) for x in rank_words], axis=-1)
        rank_count = min(8, rules.num_ranks - first_rank)
        ranks = xp.arange(rank_count, dtype=xp.int32, device=device(seat))[:, None]
        block = xp.astype(get_nibble(halves[..., None, :], ranks), xp.int8)
        parts.append(xp.reshape(block, (*seat.shape, rank_count * len(rank_words))))
    return xp.concat([*parts, xp.stack([xp.astype(x, xp.int8) for x in scalars], axis=-1)], axis=-1)


def _read_field(rules: Rules, state: GameState, seat: Word, field: Field, item: int) -> Word:
    """Return one item of `field` as `seat` observes it, as a rank word if it has the rank axis.

    Every index is a constant, so compilers need neither a gather nor a table on the device.
    """
    if field.name == "seat":
        return seat
    words, value = flatten_state(state), 0
    for observer in rules.seats:
        bit, mask = field.locate_bits(rules, observer, 0, item)
        mask *= NIBBLE_ONES if field.per_rank else 1
        value = value | (words[bit // 64] >> bit % 64 & mask) * (seat == observer)
    return value


def get_action_mask(rules: Rules, state: GameState, seat: Word) -> Any:
    """Return the action masks of `seat`.

    Args:
        rules: The rules of the game.
        state: The state, with batch shape (...).
        seat: An int, or integers (...) with one seat per game, such as `state.seat`.

    Returns:
        bool (..., num_ranks), all false in the games where it is not the turn of `seat`.

    Raises:
        ValueError: If a scalar `seat` is out of range.
    """
    xp, seat = array_namespace(state.turn), _broadcast_seat(rules, state, seat)
    ranks = xp.arange(rules.num_ranks, device=device(seat))
    return get_nibble(get_legal_ranks(state, seat)[..., None], ranks) > 0


def compute_returns(rules: Rules, state: GameState, reward: str = "win") -> Any:
    """Return each seat's cumulative reward.

    Args:
        rules: The rules of the game.
        state: The state, with batch shape (...).
        reward: The reward type: "win" or "cards".

    Returns:
        Floats (..., num_players).

    Raises:
        ValueError: If `reward` is unknown.
    """
    uses_card_reward = validate_option("reward", reward, REWARD_TYPES) == "cards"
    returns = [compute_return(rules, state, seat, uses_card_reward) for seat in rules.seats]
    return array_namespace(state.turn).stack(returns, axis=-1)


def _broadcast_seat(rules: Rules, state: GameState, seat: Word) -> Word:
    if isinstance(seat, Number) or not hasattr(seat, "ndim"):  # an array is never read
        seat = validate_option("seat", seat, range(rules.num_players))
    # A negative seat, such as a framework's id for chance, must not index the last seat's hand.
    return state.seat * 0 + where(
        _check_batch_shape("seat", seat, state) < 0, rules.num_players, seat
    )


def _check_batch_shape(name: str, value: Word, state: GameState) -> Word:
    """Return `value`, unless broadcasting it would change the number of games."""
    shape, batch_shape = getattr(value, "shape", ()), getattr(state.turn, "shape", ())
    if shape not in ((), batch_shape):
        raise ValueError(
            f"{name} must have one value per game, of shape {tuple(batch_shape)}, got shape "
            f"{tuple(shape)}"
        )
    return value
