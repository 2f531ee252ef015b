"""Validation of `state()` arrays against the rules."""

from collections.abc import Iterator

import numpy as np

from ..cards import NUM_SUITS
from ..utils.arrays import Array
from .encoding import Layout
from .options import Rules


def validate_states(layout: Layout, states: Array) -> int:
    """Return the turn of `states` (games, size). Raise `ValueError` if a state is impossible."""
    if states.dtype.kind not in "iuf" or states.shape[1:] != (layout.size,):
        raise ValueError(
            f"state must be a numeric array of shape (games, {layout.size}) under these rules, got "
            f"{states.dtype} of shape {states.shape}: pass one state to Game, and a batch to Games"
        )
    for is_valid, requirement in _iterate_checks(layout, states):
        if not is_valid.all():
            game = np.nonzero(~is_valid)[0][0]
            raise ValueError(f"the state of game {game} is impossible: {requirement}")
    return int(layout.get_turn(states[0]))


def _iterate_checks(layout: Layout, states: Array) -> Iterator[tuple[Array, str]]:
    """Yield `(is_valid, requirement)` pairs, where axis 0 of `is_valid` is the game.

    Each check may assume that the earlier ones passed.
    """
    rules = layout.rules
    for name, values in layout.split(states).items():
        high = layout.fields[name].high(rules)
        is_valid = (values >= 0) & (values <= high) & (values == values.round())
        yield is_valid, f"{name} must be integers from 0 to {high}"
    fields = layout.split(states.astype(np.int16))
    pile_counts = fields["seen"] - fields["table"]
    stock = (fields["stock"][:, None] == np.arange(1, rules.num_ranks + 1)[:, None]).sum(axis=2)
    yield fields["hand"] == fields["hands"][..., 0], "hand must equal the observer's hands"
    total = fields["seen"] + fields["hands"].sum(axis=2) + stock
    yield (
        total == NUM_SUITS,
        f"seen, hands and stock must have {NUM_SUITS} cards of each rank in total",
    )
    yield pile_counts >= 0, "table must be part of seen"
    yield (
        pile_counts.sum(axis=1) == fields["pile_sizes"].sum(axis=1),
        "pile_sizes must sum to seen minus table",
    )
    turns = fields["seen"].sum(axis=1) - rules.table_size
    yield (
        (turns >= 0) & (turns <= rules.num_moves),
        "seen must have the opening table and the moves",
    )
    yield turns == turns[0], "all games of a batch must be at the same turn"
    yield from _iterate_deal_checks(rules, fields, int(turns[0]))
    sizes, tops = fields["pile_sizes"], fields["tops"]
    last_capturer = fields["last_capturer"]
    yield tops.sum(axis=1) == (sizes > 0), "tops must have one rank for each pile"
    yield tops.sum(axis=2) <= 1, "two piles cannot have the same top rank"
    yield (sizes != 1), "a pile has at least two cards"
    yield pile_counts >= 2 * tops.sum(axis=2), "a pile's top rank needs two cards in the piles"
    yield (
        last_capturer.sum(axis=1) == sizes.any(axis=1),
        "last_capturer must be one player if there is a pile",
    )
    yield last_capturer <= sizes, "last_capturer must have a pile"
    is_awarded = rules.awards_leftovers and turns[0] == rules.num_moves
    yield (pile_counts != 1) | is_awarded, "a rank enters the piles two cards at a time"
    has_leftovers = fields["table"].any(axis=1) & sizes.any(axis=1)
    yield ~(has_leftovers & is_awarded), "the last capturer must have taken the leftovers"


def _iterate_deal_checks(
    rules: Rules, fields: dict[str, Array], turn: int
) -> Iterator[tuple[Array, str]]:
    seats = (fields["seat"][:, None] + np.array(rules.seats)) % rules.num_players
    sizes = np.array(rules.get_hand_sizes(turn))[seats]
    dealt_count = rules.get_deal_slice(turn).stop
    played_counts = len(rules.get_deal_turns(turn)) // rules.num_players - sizes
    yield fields["hand_sizes"] == sizes, f"hand_sizes must match turn {turn}"
    yield fields["hands"].sum(axis=1) == sizes, "hands must match hand_sizes"
    yield (
        fields["stock_size"] == rules.num_cards - dealt_count,
        f"stock_size must match turn {turn}",
    )
    yield fields["stock"][:, :dealt_count] == 0, "stock must be 0 for the cards that are dealt"
    yield (
        fields["played"].sum(axis=1) == played_counts,
        f"the count of played must match turn {turn}",
    )
    yield fields["played"].sum(axis=2) <= fields["seen"], "played must be part of seen"
    yield (
        fields["passed"].any(axis=1) <= played_counts,
        "passed must be 0 before a player's first move",
    )
    yield (
        (fields["pile_sizes"] == 0) | (seats < turn),
        "a player has no pile before their first move",
    )
