"""Determinization: sampling complete games that are consistent with one seat's observation."""

import numpy as np

from .cards import NUM_SUITS
from .compiled.jit import NUM_PLAYERS, kernel
from .compiled.moves import pack_cards
from .compiled.random import shuffle_cards
from .compiled.storage import get_game_offset, load_state, store_word, unpack_rules
from .engine import MAX_GAMES, Games
from .game.bits import (
    drop_cards,
    get_byte,
    get_card,
    get_nibble,
    get_quad_item,
    pack_nibble,
    sum_bytes,
    sum_nibbles,
)
from .game.encoding import extract_summary, layout_of
from .game.options import Rules
from .game.state import WORD_INDEX
from .utils.arrays import Array
from .utils.validation import validate_option

__all__ = ["get_turns", "sample_games"]

_HANDS, _STOCK, _LAST_PLAYED = (WORD_INDEX[name] for name in ("hands", "stock", "last_played"))


def get_turns(rules: Rules, observations: Array) -> Array:
    """Return the number of moves played at each "summary" or "history" observation."""
    return layout_of(rules).get_turn(extract_summary(rules, observations))


def sample_games(
    rules: Rules, observations: Array, samples: int, rng: np.random.Generator
) -> Games:
    """Sample games that match `observations`, with the unseen cards shuffled uniformly.

    Only the observations are read, so a sample cannot leak the true hidden cards.

    Args:
        rules: The rules of the game.
        observations: "summary" or "history" observations (N, size), of one seat at one turn.
        samples: The number of games per observation.
        rng: The random generator, which the returned batch also uses.

    Returns:
        A batch of `N * samples` games, in which those of each observation are consecutive. It has
        no records, and supports the other observation types only if `observations` is "history".

    Raises:
        ValueError: If `observations` has the wrong shape, mixes seats or turns, or is impossible
            under `rules`, or if `N * samples` is not from 1 to 10,000,000.
    """
    inputs = np.asarray(observations)
    if inputs.ndim != 2 or not len(inputs):
        raise ValueError(f"observations must have shape (N, size) with N > 0, got {inputs.shape}")
    layout = layout_of(rules, "summary" if extract_summary(rules, inputs) is inputs else "history")
    samples = validate_option("samples", samples, range(1, MAX_GAMES // len(inputs) + 1))
    observations = inputs.astype(np.int8, order="C")
    turns = set(layout.get_turn(observations).tolist())
    seats = set(layout.field(observations, "seat").tolist())
    if len(turns) > 1 or len(seats) > 1:
        raise ValueError(
            f"observations must all be of one seat at one turn, got seats {sorted(seats)} and "
            f"turns {sorted(turns)}"
        )
    turn, seat = turns.pop(), seats.pop()
    if ((inputs >= 0) & (inputs <= layout.high)).all() and 0 <= turn <= rules.num_moves:
        observed_games = Games(rules, len(observations), rng, observation=layout.observation)
        observed_games.restore_unchecked(layout, observations, turn)
        games = observed_games.take_unchecked(np.arange(len(observations)).repeat(samples))
        hand_sizes = int.from_bytes(rules.get_hand_sizes(turn), "little")
        key = games.rng.bit_generator.random_raw() >> 1
        arguments = games.packed_rules, seat, hand_sizes, key, games.num_games
        if _deal_unseen_cards(rules.num_players)(games.words, *arguments):
            return games
    raise ValueError(
        "observations contains an impossible observation: its card counts do not add up to the deck"
    )


@kernel("b1(i8[::1], i8, i8, i8, i8, i8)")
def _deal_unseen_cards(
    words: Array, packed_rules: int, seat: int, hand_sizes: int, key: int, num_games: int
) -> bool:
    """Deal the cards that `seat` has not seen. Return False if the card counts are inconsistent."""
    rules, cards = unpack_rules(packed_rules, NUM_PLAYERS), np.zeros(64, np.int8)
    for game in range(num_games):
        offset = get_game_offset(game)
        state = load_state(rules, words, offset)
        # The unseen cards go at the end of the deck: first the other hands, then the stock.
        known_counts = state.seen + get_quad_item(state.hands, seat)
        first = rules.num_cards
        for rank in range(rules.num_cards // NUM_SUITS):
            if get_nibble(known_counts, rank) > NUM_SUITS:
                return False
            for _ in range(NUM_SUITS - get_nibble(known_counts, rank)):
                first -= 1
                cards[first] = rank
        unseen_count = rules.num_cards - first
        hidden_count = sum_bytes(state.hand_sizes) - get_byte(state.hand_sizes, seat)
        observer_hand_size = sum_nibbles(get_quad_item(state.hands, seat))
        if (
            state.hand_sizes != hand_sizes
            or sum_nibbles(state.seen) != rules.table_size + state.turn
            or observer_hand_size != get_byte(hand_sizes, seat)
            or unseen_count != hidden_count + state.stock_size
        ):
            return False
        shuffle_cards(key, 64 * game, cards[first:], unseen_count)
        for other_seat in range(rules.num_players):
            if other_seat != seat:
                hand = 0
                for _ in range(get_byte(state.hand_sizes, other_seat)):
                    hand += pack_nibble(1, cards[first])
                    first += 1
                store_word(words, offset, _HANDS + other_seat, hand)
        for index, word in enumerate(drop_cards(pack_cards(cards[: rules.num_cards], 0), first)):
            store_word(words, offset, _STOCK + index, word)
        last_played = 0
        for turn in range(max(0, state.turn - rules.num_players), state.turn):
            card = get_card(state.revealed, rules.table_size + turn)
            last_played |= card << turn % rules.num_players
        store_word(words, offset, _LAST_PLAYED, last_played)
    return True
