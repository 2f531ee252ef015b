"""Replay of a game with suits, on top of the rules, which track only ranks."""

from collections.abc import Sequence

from ..cards import NUM_SUITS, Card, format_card
from ..game.bits import get_byte, pack_ranks, sum_bytes
from ..game.decks import validate_decks
from ..game.options import Rules
from ..game.play import compute_move_gain, deal_table, end_deal, find_stolen_piles, play_card
from ..game.scores import compute_win_share
from ..utils.validation import validate_option
from .view import SPECTATOR, Move, View


class Replay:
    """A game that tracks each card. It runs on Python integers, so it does not require Numba."""

    def __init__(self, rules: Rules, deck: Sequence[int]) -> None:
        self.rules = rules
        self.deck: list[int] = validate_decks(rules, deck, (rules.num_cards,)).tolist()
        packed_deck = pack_ranks(card // NUM_SUITS for card in self.deck)
        self.state = end_deal(rules, deal_table(rules, packed_deck))
        self.table = self.deck[: rules.table_size]
        self.tops: list[int | None] = [None] * rules.num_players
        self.played_cards: set[int] = set()
        self.last_move: Move | None = None

    def get_hand(self, seat: int) -> list[int]:
        dealt_cards = self.deck[self.rules.get_deal_slice(self.state.turn)]
        return [
            card
            for card in dealt_cards[seat :: self.rules.num_players]
            if card not in self.played_cards
        ]

    def play_move(self, move: Card) -> Move:
        """Play the first card in the current player's hand that matches `move`."""
        turn, seat = self.state.turn, self.state.seat
        hand = self.get_hand(seat)
        card = next(filter(move.matches, hand), None)
        if card is None:
            hand_text = " ".join(map(format_card, hand)) or "no cards: the game is over"
            raise ValueError(f"move {turn + 1} plays {move}, but seat {seat} has {hand_text}")
        self.last_move = self._create_move(card)
        self.state = play_card(self.rules, self.state, move.rank)
        if self.rules.is_deal_end_by_turn[turn]:
            self.state = end_deal(self.rules, self.state)
        self._apply_move(self.last_move)
        return self.last_move

    def _create_move(self, card: int) -> Move:
        """Return the effects of playing `card`, without changing the state."""
        rules, state, rank = self.rules, self.state, card // NUM_SUITS
        gain = compute_move_gain(rules, state, rank)
        stolen_sizes = find_stolen_piles(rules, state, rank)
        captured_count = max(0, gain - 1 - sum_bytes(stolen_sizes))
        captured_cards = [
            table_card for table_card in self.table if table_card // NUM_SUITS == rank
        ][:captured_count]
        victim_seat = next((seat for seat in rules.seats if get_byte(stolen_sizes, seat)), None)
        return Move(
            state.seat, card, gain == 0, tuple(captured_cards), victim_seat, sum_bytes(stolen_sizes)
        )

    def _apply_move(self, move: Move) -> None:
        """Update `played_cards`, `table` and `tops`, after `state` has been advanced."""
        self.played_cards.add(move.card)
        self.table = [card for card in self.table if card not in move.captured_cards]
        if move.is_discard:
            self.table.append(move.card)
        else:
            self.tops[move.seat] = move.card
        if move.victim_seat is not None:
            self.tops[move.victim_seat] = None
        if not self.state.table:  # the leftovers may have gone to the last capturer
            self.table = []

    def create_view(self, seat_names: tuple[str, ...], viewer: int | str) -> View:
        seats, state = range(self.rules.num_players), self.state
        if viewer != SPECTATOR:
            validate_option(f"seat, unless {SPECTATOR!r},", viewer, seats)
        hands = [
            sorted(hand) if viewer in (seat, SPECTATOR) else [None] * len(hand)
            for seat, hand in enumerate(map(self.get_hand, seats))
        ]
        return View(
            rules=self.rules,
            seat_names=seat_names,
            viewer=None if viewer == SPECTATOR else int(viewer),
            turn=state.turn,
            hands=tuple(map(tuple, hands)),
            table=tuple(sorted(self.table)),
            tops=tuple(self.tops),
            pile_sizes=tuple(get_byte(state.pile_sizes, seat) for seat in seats),
            stock_size=state.stock_size,
            last_move=self.last_move,
            winners=tuple(seat for seat in seats if compute_win_share(self.rules, state, seat)),
        )
