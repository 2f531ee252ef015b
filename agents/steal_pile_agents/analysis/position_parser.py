"""Parsing and validation of a position typed by a human player, into observations."""

import re
from typing import NamedTuple

import numpy as np

from steal_pile_env import Layout, Policy, Rules, parse_cards
from steal_pile_env.cards import Card, validate_cards
from steal_pile_env.utils import Array, validate_option

from .pile_sampling import KnownCards, sample_pile_contents


class Pile(NamedTuple):
    top: Card | None
    size: int


def parse_piles(text: str, rules: Rules) -> list[Pile]:
    """Parse `K:6 - 7h:2`: each pile's top card and size, or `-` or `0` for an empty pile."""
    tokens = re.findall(r"[^\s,;]+", ":".join(map(str.strip, text.split(":"))))
    piles = [_parse_pile(token, rules) for token in tokens or "-" * rules.num_players]
    if len(piles) != rules.num_players:
        raise ValueError(
            f"--piles must list {rules.num_players} piles, got {len(piles)}; list yours, then the "
            "others clockwise, with - for an empty pile, or set --players"
        )
    return piles


def _parse_pile(token: str, rules: Rules) -> Pile:
    if token.lower() in ("-", "0", "none"):
        return Pile(None, 0)
    if not (match := re.fullmatch(r"([^:]+):(\d{1,2})", token)):
        raise ValueError(f"a pile must be TOP:SIZE, such as K:6, or - if empty, got {token!r}")
    top_cards, size = parse_cards(match[1], rules.num_ranks), int(match[2])
    if len(top_cards) != 1 or size < 2:
        raise ValueError(f"a pile must have one top card and a size of at least 2, got {token!r}")
    return Pile(top_cards[0], size)


def parse_position(
    rules: Rules,
    hand_text: str,
    table_text: str,
    piles_text: str = "",
    seen_text: str = "",
    last_capturer: int | None = None,
    *,
    policy: Policy,
    num_samples: int,
    rng: np.random.Generator,
) -> Array:
    """Return `summary` observations as int8 (rows, size), with `played` and `passed` zero.

    `seen_text` lists the cards known to be under the top cards. If the pile contents are then
    determined, there is one row. Otherwise there are `num_samples` rows, sampled assuming that
    every seat followed `policy`. `last_capturer` counts clockwise from the observer, 0.
    """
    hand_cards = parse_cards(hand_text, rules.num_ranks)
    table_cards = parse_cards(table_text, rules.num_ranks)
    known_hidden_cards = parse_cards(seen_text, rules.num_ranks)
    piles = parse_piles(piles_text, rules)
    top_cards = [pile.top for pile in piles if pile.top]
    validate_cards(hand_cards + table_cards + known_hidden_cards + top_cards)
    if len({card.rank for card in top_cards}) < len(top_cards):
        raise ValueError(
            "two piles cannot have the same rank on top, since one would have stolen the other; "
            f"got --piles {piles_text!r}"
        )
    pile_sizes = [pile.size for pile in piles]
    turn = _infer_turn(rules, len(hand_cards), len(table_cards), sum(pile_sizes))

    def count_ranks(cards: list[Card]) -> Array:
        return np.bincount([card.rank for card in cards], minlength=rules.num_ranks)

    known = KnownCards(
        hand=count_ranks(hand_cards),
        table=count_ranks(table_cards),
        known_hidden_counts=count_ranks(known_hidden_cards),
        top_ranks=[None if pile.top is None else pile.top.rank for pile in piles],
        pile_sizes=pile_sizes,
        turn=turn,
    )
    _check_reachability(rules, known)
    capturer_indices = _resolve_last_capturer(rules, piles, last_capturer)
    pile_rank_counts = sample_pile_contents(rules, known, policy, num_samples, rng)
    layout, seat = Layout(rules), rules.turn_order[turn]
    observations = np.zeros((len(pile_rank_counts), layout.size), np.int8)
    fields = layout.split(observations)
    fields["hand"][:] = known.hand
    fields["table"][:] = known.table
    fields["seen"][:] = pile_rank_counts + known.table
    fields["seat"][:] = seat
    fields["tops"][:] = np.transpose([count_ranks([top] if top else []) for top, _ in piles])
    fields["pile_sizes"][:] = known.pile_sizes
    fields["hand_sizes"][:] = np.take(rules.get_hand_sizes(turn), rules.get_seats_from(seat))
    fields["stock_size"][:] = rules.num_cards - rules.get_deal_slice(turn).stop
    fields["last_capturer"][:, capturer_indices] = 1
    return observations


def _check_reachability(rules: Rules, known: KnownCards) -> None:
    """Raise `ValueError` if `known` fails a necessary condition for arising in a game."""
    total_pile_size = sum(known.pile_sizes)
    listed_count = known.known_hidden_counts.sum() + np.count_nonzero(known.pile_sizes)
    if listed_count > total_pile_size:
        raise ValueError(
            f"--seen and --piles list {listed_count} cards in the piles, but the pile sizes sum "
            f"to {total_pile_size}"
        )
    clockwise_seats = rules.get_seats_from(rules.turn_order[known.turn])
    past_seats = rules.turn_order[: known.turn]
    for player_index, seat in enumerate(clockwise_seats):
        if known.pile_sizes[player_index] and seat not in past_seats:
            subject = f"player {player_index} after you has" if player_index else "you have"
            raise ValueError(
                f"the card counts imply move {known.turn + 1}, when {subject} not yet played and "
                "cannot own a pile; list your pile first, then the others clockwise"
            )
    if (
        past_seats
        and not known.pile_sizes[clockwise_seats.index(past_seats[-1])]
        and not known.table.any()
    ):
        raise ValueError(
            "the last card played must be on the table or on its player's pile, but both are empty"
        )
    if (duplicate_count := known.table[known.table > 1].sum()) > rules.table_size:
        raise ValueError(
            f"--table has {duplicate_count} cards with duplicate ranks, but only the "
            f"{rules.table_size} dealt at the start can be duplicates: a matching card captures"
        )


def _infer_turn(rules: Rules, hand_size: int, table_size: int, total_pile_size: int) -> int:
    turn = table_size + total_pile_size - rules.table_size
    prefix = (
        f"inconsistent card counts: {table_size} cards on the table and {total_pile_size} in piles"
    )
    if not 0 <= turn < rules.num_moves:
        expected_range = f"{rules.table_size} to {rules.table_size + rules.num_moves - 1}"
        raise ValueError(f"{prefix}, but an unfinished game has {expected_range} in total")
    expected_hand_size = rules.get_hand_sizes(turn)[rules.turn_order[turn]]
    if hand_size != expected_hand_size:
        raise ValueError(
            f"{prefix} imply move {turn + 1} of a {rules.num_players}-player game, when --hand "
            f"must have {expected_hand_size} cards, got {hand_size}"
        )
    return turn


def _resolve_last_capturer(rules: Rules, piles: list[Pile], last_capturer: int | None) -> list[int]:
    """Return the last capturer's index in a list, which is empty if there was no capture."""
    pile_owners = [player_index for player_index, pile in enumerate(piles) if pile.size]
    if last_capturer is not None:
        player_index = validate_option("last_capturer", last_capturer, range(rules.num_players))
        if player_index not in pile_owners:
            raise ValueError(f"--last-capturer must be a player with a pile, got {last_capturer}")
        return [last_capturer]
    if len(pile_owners) > 1 and rules.leftovers == "last_capturer":
        raise ValueError(
            "--leftovers last_capturer requires --last-capturer: 0 for you, 1 for the next "
            "player, and so on"
        )
    # It does not affect the result under other rules. The most recent player is the most likely.
    return pile_owners[-1:]
