"""The posterior over the hand of `nash`, and the values of a deal's last two moves, which use it.

Each function takes the positions of one group of `Nash.group_rows`.
"""

import numpy as np
from scipy.special import binom

from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.utils import Array

from .deal_policy import DealStart
from .hands import Hands, get_hands
from .nash import ERROR_RATE, Nash
from .patterns import decode_rank
from .positions import Positions, play_moves


def compute_beliefs(nash: Nash, start: DealStart, positions: Positions) -> tuple[Hands, Array]:
    """Return the hands of the opponent's size, and the probability of each: (games, hands)."""
    rules, turn = nash.rules, int(positions.turns[0])
    turns = rules.get_deal_turns(turn)
    depth, hands = turn - turns.start, get_hands(rules.num_ranks, (turns.stop - turn) // 2)
    played = np.eye(rules.num_ranks, dtype=int)[positions.moves[:, :depth]]
    opponent_played = played[:, 1 - depth % 2 :: 2].sum(axis=1)
    seen = decode_rank(positions.patterns[:, :-1])[0]
    available = NUM_SUITS - seen - positions.hands - played[:, depth % 2 :: 2].sum(axis=1)
    # The prior is the number of ways to deal the opponent's cards, with those that it has played.
    weights = binom(available[:, None], hands.counts + opponent_played[:, None]).prod(axis=2)
    games, indices = weights.nonzero()
    for move in range(1 - depth % 2, depth if hands.size else 0, 2):
        earlier_positions = positions.take(games)._replace(
            turns=np.full(len(games), turns[move]),
            hands=hands.counts[indices] + played[games, move::2].sum(axis=1),
        )
        weights[games, indices] *= _compute_likelihoods(nash, start, earlier_positions, move)
    return hands, weights / weights.sum(axis=1, keepdims=True)


def _compute_likelihoods(nash: Nash, start: DealStart, positions: Positions, depth: int) -> Array:
    """Return the probability of each game's move at `depth`, including `ERROR_RATE`."""
    scores, rank_counts = nash.look_up_scores(start, positions)
    action_counts = ((positions.hands > 0) / rank_counts).sum(axis=1)
    moves = np.arange(len(rank_counts)), positions.moves[:, depth]
    probabilities = (1 - ERROR_RATE) * scores[0][moves] + ERROR_RATE / action_counts
    return np.asarray(probabilities / rank_counts[moves])


def evaluate_last_card(nash: Nash, start: DealStart, positions: Positions) -> Array:
    """Return the player's win share (games,), from the table's states after the deal."""
    hands, beliefs = compute_beliefs(nash, start, positions)
    games, indices = beliefs.nonzero()
    turns, turn = nash.rules.deal_turns[start.deal], positions.turns[0]
    patterns, pile_sizes, _, moves, own_hands = positions.take(games)
    moves = np.column_stack(
        [moves[:, : turn - turns.start], own_hands.argmax(axis=1), hands.cards[indices]]
    )
    move_counts = np.full(len(games), len(turns))
    patterns, pile_sizes = play_moves(nash.rules, patterns, pile_sizes, moves, move_counts)
    index, midpoints = nash.table.midpoints[start.deal + 1]
    shares = midpoints[index.find_rows(patterns), pile_sizes, 0]
    return np.bincount(games, beliefs[games, indices] * (1 - shares if turn % 2 else shares))
