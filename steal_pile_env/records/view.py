"""A game as one seat or a spectator sees it, and the render modes that the environments share."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..cards import SUIT_SYMBOLS, format_card
from ..game.options import Rules
from ..utils.arrays import Array
from ..utils.text import escape_for_stdout
from ..utils.validation import validate_option

SPECTATOR = "spectator"
RENDER_METADATA: dict[str, Any] = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 2}


class Move(NamedTuple):
    """A played card and its effects. A card is the integer `4 * rank + suit`."""

    seat: int
    card: int
    is_discard: bool
    captured_cards: tuple[int, ...]  # from the table
    victim_seat: int | None  # the seat whose pile was stolen
    stolen_count: int


@dataclass(frozen=True)
class View:
    """A game state with suits, without the cards that are hidden from the viewer.

    `Record.view` creates one. `str(view)` is the last move, the board and the status as text. A
    card is the integer `4 * rank + suit`. Pillow is imported only when an image is rendered.

    Attributes:
        rules: The rules of the game.
        seat_names: The player's name for each seat.
        viewer: The seat whose hand is visible, or None for a spectator, who sees every hand.
        turn: The number of moves played.
        hands: Each seat's cards, with None for a hidden card.
        table: The face-up cards, sorted.
        tops: The top card of each seat's pile, or None if the pile is empty.
        pile_sizes: The number of cards in each seat's pile.
        stock_size: The number of undealt cards.
        last_move: The most recent move, or None before the first.
        winners: The winning seats. Empty until the game is over.
    """

    rules: Rules
    seat_names: tuple[str, ...]
    viewer: int | None
    turn: int
    hands: tuple[tuple[int | None, ...], ...]
    table: tuple[int, ...]
    tops: tuple[int | None, ...]
    pile_sizes: tuple[int, ...]
    stock_size: int
    last_move: Move | None
    winners: tuple[int, ...]

    @property
    def current_player(self) -> int | None:
        """The seat to move, or None if the game is over."""
        return None if self.winners else self.rules.turn_order[self.turn]

    def count_team_cards(self, seat: int) -> int:
        """Return the total size of the piles of `seat`'s team."""
        return sum(self.pile_sizes[member] for member in self.rules.get_team_seats(seat))

    def story(self, suits: str | tuple[str, ...] = SUIT_SYMBOLS) -> str:
        """Describe the last move, or the deal if no move has been played.

        Args:
            suits: The text that follows a rank, for clubs, diamonds, hearts and spades.

        Returns:
            One sentence, such as "North plays 7♦ to the table."
        """
        names = self.seat_names
        if not (move := self.last_move):
            return f"{names[self.rules.dealer]} deals."
        effects = []
        if move.captured_cards:
            captured = ", ".join(format_card(card, suits) for card in move.captured_cards)
            effects.append(f"takes {captured}")
        if move.victim_seat is not None:
            stolen = _format_card_count(move.stolen_count)
            effects.append(f"steals {stolen} from {names[move.victim_seat]}")
        destination = "to the table" if move.is_discard else "onto their own pile"
        outcome = "and " + " and ".join(effects) if effects else destination
        return f"{names[move.seat]} plays {format_card(move.card, suits)} {outcome}."

    def format_status(self) -> str:
        """Return a sentence that names the current player, or the winners if the game is over."""
        if (seat := self.current_player) is not None:
            return f"Move {self.turn + 1} of {self.rules.num_moves}: {self.seat_names[seat]}."
        winners = " and ".join(self.seat_names[seat] for seat in self.winners)
        team = self.rules.get_team_seats(self.winners[0])
        verb = "share the win" if self.winners != team else "win" if team[1:] else "wins"
        score = _format_card_count(self.count_team_cards(team[0]))
        return f"Game over: {winners} {verb} with {score}."

    def format_board(self) -> str:
        """Return a line for the table and the stock, then a line for each seat."""
        names = self.seat_names
        width = max(map(len, names))
        lines = [f"Table: {_format_cards(self.table)}    Stock: {self.stock_size}"]
        for seat, name in enumerate(names):
            top = _format_cards(() if self.tops[seat] is None else (self.tops[seat],))
            hand = _format_cards(self.hands[seat])
            turn_marker = ">" if seat == self.current_player else " "
            dealer_marker = "  (dealer)" if seat == self.rules.dealer else ""
            lines.append(
                f"{turn_marker} {name:{width}}  "
                f"pile {self.pile_sizes[seat]:2}, top {top:3}  hand {hand}{dealer_marker}"
            )
        if self.rules.teams == "partners":
            team_scores = (
                f"{names[seat]} and {names[partner]} have {self.count_team_cards(seat)}"
                for seat, partner in self.rules.team_seats
            )
            lines.append(f"Partners: {'; '.join(team_scores)}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return "\n".join([self.story(), self.format_board(), self.format_status()])

    def picture(self) -> Array:
        """Render the card table.

        Returns:
            An RGB image, uint8 (528, 880, 3).
        """
        from .image import render_rgb

        return render_rgb(self)

    def _repr_png_(self) -> bytes:
        from .image import encode_png

        return encode_png(self)

    def render(self, mode: str | None) -> str | Array | None:
        """Render the view for an environment.

        Args:
            mode: The environment's `render_mode`. "human" prints the text, and None only warns.

        Returns:
            `str(self)` for "ansi", `picture()` for "rgb_array", and otherwise None.
        """
        if mode == "rgb_array":
            return self.picture()
        if mode == "ansi":
            return str(self)
        if mode == "human":
            print(escape_for_stdout(str(self)), end="\n\n")
        else:
            warnings.warn(
                f"render() requires render_mode 'ansi', 'human' or 'rgb_array', got {mode!r}: "
                "pass render_mode when creating the environment",
                stacklevel=3,
            )
        return None


def validate_render_mode(mode: str | None) -> str | None:
    return mode and validate_option("render_mode", mode, tuple(RENDER_METADATA["render_modes"]))


def _format_card_count(count: int) -> str:
    return f"{count} card{'s' * (count != 1)}"


def _format_cards(cards: tuple[int | None, ...]) -> str:
    names = ("??" if card is None else format_card(card, SUIT_SYMBOLS) for card in cards)
    return " ".join(names) or "-"
