"""A game with explicit chance nodes, for algorithms that traverse the game tree.

Chance deals the table, then each hand, one card at a time in ascending order of rank. The order
within a hand has no effect on the game, and fixing it makes the tree many times smaller.
"""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from itertools import chain
from math import comb
from random import Random
from typing import Any

import numpy as np

from .cards import NUM_SUITS
from .compiled.moves import END_DEAL, PLAY
from .compiled.storage import view_words
from .engine import Game
from .game.bits import pack_ranks
from .game.options import Rules

__all__ = ["sample_history"]

_UNUSED_RNG = np.random.default_rng(0)


def write_stock(game: Game, first_index: int, ranks: list[int]) -> None:
    """Set the deck's cards from `first_index` on to `ranks`, and mark all others as unknown."""
    for word_index, word in enumerate(pack_ranks(ranks, first_index)):
        view_words(game.words, "stock", word_index).view(np.uint64)[0, 0] = word


class ChanceGame:
    """A `Game` whose deck is decided as it is dealt. A group is the opening table or one hand."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.remaining_counts = [NUM_SUITS] * rules.num_ranks  # of each rank, not yet dealt
        self.dealt_groups: list[tuple[int, ...]] = []  # the table, then each hand of each deal
        self.current_group: tuple[int, ...] = ()
        self.moves: list[int] = []
        self.game = Game(rules, _UNUSED_RNG)
        self._deal_table(())
        self.pending_card_count = rules.table_size  # to complete `current_group`
        if not self.pending_card_count:
            self._finish_group()

    def __deepcopy__(self, memo: Any) -> ChanceGame:
        clone = copy(self)
        clone.remaining_counts = self.remaining_counts[:]
        clone.dealt_groups = self.dealt_groups[:]
        clone.moves = self.moves[:]
        clone.game = self.game.copy(shares_rng=True)
        return clone

    def get_chance_outcomes(self) -> list[tuple[int, float]]:
        """Return `(rank, probability)` for each rank that can be dealt next.

        The probability is the fraction of the sorted completions of `current_group` that continue
        with that rank.
        """
        last_rank = self.current_group[-1] if self.current_group else 0
        repeat_count = self.current_group.count(last_rank)
        pending_count = self.pending_card_count
        last_rank_count = self.remaining_counts[last_rank] + repeat_count
        higher_count = sum(self.remaining_counts[last_rank + 1 :])
        repeat_combinations = (
            comb(last_rank_count, repeat_count + n) * comb(higher_count, pending_count - n)
            for n in range(1, pending_count + 1)
        )
        combination_counts = {last_rank: sum(repeat_combinations)}
        for rank in range(last_rank + 1, self.rules.num_ranks):
            combinations_from_rank = comb(higher_count, pending_count)
            higher_count -= self.remaining_counts[rank]
            combination_counts[rank] = comb(last_rank_count, repeat_count) * (
                combinations_from_rank - comb(higher_count, pending_count)
            )
        total = sum(combination_counts.values())
        return [(rank, count / total) for rank, count in combination_counts.items() if count]

    def is_legal_action(self, rank: int) -> bool:
        """Return whether `rank` can be dealt or played next."""
        if not 0 <= rank < self.rules.num_ranks:
            return False
        if self.pending_card_count:
            is_in_order = rank >= max(self.current_group, default=0)
            return (
                is_in_order
                and self.remaining_counts[rank] > 0
                and sum(self.remaining_counts[rank:]) >= self.pending_card_count
            )
        return bool(self.game.observe()[1][rank])

    def apply_action(self, rank: int) -> None:
        """Deal `rank` at a chance node, and otherwise play it."""
        if self.pending_card_count:
            self.remaining_counts[rank] -= 1
            self.current_group += (rank,)
            self.pending_card_count -= 1
            if not self.pending_card_count:
                self._finish_group()
        else:
            game = self.game
            is_last_move = game.turn + 1 == self.rules.num_moves
            game.run_stages_unchecked(np.array([rank]), PLAY | END_DEAL * is_last_move)
            game.set_turn(game.turn + 1)
            self.moves.append(rank)
            if self.rules.is_deal_end_by_turn[game.turn - 1] and not is_last_move:
                self._start_hand()

    def _start_hand(self) -> None:
        self.pending_card_count = (
            len(self.rules.get_deal_turns(self.game.turn)) // self.rules.num_players
        )

    def _finish_group(self) -> None:
        num_players = self.rules.num_players
        self.dealt_groups.append(self.current_group)
        self.current_group = ()
        if len(self.dealt_groups) == 1:
            self._deal_table(self.dealt_groups[0])
        if len(self.dealt_groups) == 1 or (len(self.dealt_groups) - 1) % num_players:
            self._start_hand()
        else:
            hands = self.dealt_groups[-num_players:]
            ranks = [*chain(*zip(*hands, strict=True))]  # in dealing order
            write_stock(self.game, self.rules.get_deal_slice(self.game.turn).start, ranks)
            self.game.run_stages_unchecked(np.array([0]), END_DEAL)

    def _deal_table(self, ranks: tuple[int, ...]) -> None:
        unknown_cards = (-1,) * (self.rules.num_cards - len(ranks))
        self.game.deal_tables_unchecked(NUM_SUITS * np.array([ranks + unknown_cards], np.int8))

    def get_dealt_hands(self, seat: int) -> list[tuple[int, ...]]:
        """Return every hand that `seat` has been dealt."""
        return self.dealt_groups[1 + seat :: self.rules.num_players]

    def resample_history(self, seat: int, rng: Random) -> list[int]:
        """Return an action history in `seat`'s information set, with hidden cards resampled."""
        hand = self.game.layout.field(self.game.observe(seat)[0], "hand")
        return sample_history(
            self.rules, self.dealt_groups[0], self.moves, seat, hand.tolist(), rng
        )


def sample_history(
    rules: Rules, opening: Sequence[int], moves: list[int], seat: int, hand: list[int], rng: Random
) -> list[int]:
    """Return an action history in which the other seats' unplayed cards are random.

    `opening` and `moves` are ranks, and `hand` is the count of each rank that `seat` still holds.
    """
    held = [rank for rank, count in enumerate(hand) for _ in range(count)]
    unknown = Counter(dict.fromkeys(range(rules.num_ranks), NUM_SUITS)) - Counter(
        [*opening, *moves, *held]
    )
    sampled = rng.sample([*unknown.elements()], sum(rules.get_hand_sizes(len(moves))) - len(held))
    history = sorted(opening)
    for deal in (deal for deal in rules.deal_turns if deal.start <= len(moves)):
        deal_moves = moves[deal.start : deal.stop]
        for hand_seat in rules.seats:
            played = deal_moves[hand_seat :: rules.num_players]
            unplayed = held if hand_seat == seat else sampled
            history += sorted(
                played
                + [unplayed.pop() for _ in range(len(deal) // rules.num_players - len(played))]
            )
        history += deal_moves
    return history
