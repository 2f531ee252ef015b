"""The deal of a position whose earlier moves are not recorded, if the cards determine it."""

import numpy as np

from steal_pile_env.game import layout_of
from steal_pile_env.utils import Array

from .nash import Nash
from .patterns import encode_rank
from .positions import Positions, encode_states, play_moves


def infer_position(nash: Nash, observation: Array) -> Positions | None:
    """Return the position of a "summary" (1, size), or None unless exactly one deal leads to it.

    In the middle of a later deal, the cards do not show the piles' earlier top cards.
    """
    rules, layout = nash.rules, layout_of(nash.rules)
    fields, turns = layout.split(observation.astype(np.int64)), layout.get_turn(observation)
    deal, depth = divmod(int(turns[0]), len(rules.deal_turns[0]))
    patterns, pile_sizes = encode_states(fields)
    if depth and (deal or fields["hand"].sum() == 1):  # A last card has too many orders to list.
        return None
    if depth:
        moves, tables = _list_move_orders(np.append(fields["seen"], 0), depth)
        starts = encode_rank(tables, tables, 0), np.zeros(len(moves), int)
        end_patterns, end_sizes = play_moves(rules, *starts, moves, starts[1] + depth)
        columns = slice(rules.num_ranks + nash.space.has_capturer)
        is_match = (end_patterns == patterns)[:, columns].all(axis=1) & (end_sizes == pile_sizes)
    else:
        moves, starts = np.empty((1, 0), int), (patterns, pile_sizes)
        rows = nash.table.continuations[deal].pattern_index.find_rows(patterns)
        is_match = (rows >= 0) & nash.table.levels[deal].is_possible[rows, pile_sizes]
    if not is_match.any():
        raise ValueError("no game leads to this position: check --table, --piles and --seen")
    start = starts[0][is_match].astype(np.uint8), starts[1][is_match]
    return Positions(*start, turns, moves[is_match], fields["hand"]) if len(start[0]) == 1 else None


def _list_move_orders(counts: Array, move_count: int) -> tuple[Array, Array]:
    """Return each sequence of ranks from the cards in `counts`, and the counts that remain."""
    moves, counts = np.empty((1, 0), int), counts[None]
    for _ in range(move_count):
        rows, ranks = counts.nonzero()
        moves, counts = np.column_stack([moves[rows], ranks]), counts[rows]
        counts[np.arange(len(rows)), ranks] -= 1
    return moves, counts
