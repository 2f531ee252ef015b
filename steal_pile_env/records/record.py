"""Game records, which are stored as small JSON files and replay exactly."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ..cards import NUM_SUITS, Card, format_card, parse_cards, parse_deck
from ..game.options import Rules
from ..utils.files import (
    decode_versioned,
    format_json,
    read_text,
    report_corruption,
    write_atomically,
)
from ..utils.text import escape_control_characters
from ..utils.validation import validate_option
from .page import describe_game, format_notebook_output, format_page
from .replay import Replay
from .view import SPECTATOR, View

if TYPE_CHECKING:
    from ..engine import Game

FORMAT_VERSION = 2  # adds the rule `teams`
MAX_FILE_BYTES = 100_000


class _RecordFile(
    msgspec.Struct, tag_field="format", tag="steal-pile-record", forbid_unknown_fields=True
):
    version: int
    rules: dict[str, int | str]
    dealer: int
    deck: str | list[str]
    moves: str | list[str]
    players: list[str] | None = None


@dataclass(frozen=True)
class Record:
    """A complete or partial game. Create one with `Record.of`, `Record.load` or `env.record()`.

    Attributes:
        rules: The rules of the game.
        deck: The cards in dealing order, each as the integer `4 * rank + suit`.
        moves: The cards played, in the same encoding.
        dealer: The dealer's index in `players`. The next player clockwise has seat 0.
        players: The players' names, clockwise.
    """

    rules: Rules
    deck: tuple[int, ...]
    moves: tuple[int, ...]
    dealer: int
    players: tuple[str, ...]

    @classmethod
    def of(
        cls,
        rules: Rules,
        deck: Sequence[int],
        moves: Iterable[Card] = (),
        dealer: int | None = None,
        players: Sequence[str] | None = None,
    ) -> Record:
        """Validate a game and return its record.

        Args:
            rules: The rules of the game.
            deck: A permutation of `range(rules.num_cards)`, as `parse_deck` returns.
            moves: The cards played, as `parse_cards` returns. A card without a suit selects the
                first card of its rank in the hand.
            dealer: The dealer's index in `players`. The default is the last index, so that each
                player's index equals their seat.
            players: A name for each player, clockwise. The default is `player_0`, `player_1`, ...

        Raises:
            ValueError: If `deck`, `dealer` or `players` is invalid, or a move is illegal.
        """
        seats = range(rules.num_players)
        dealer = validate_option("dealer", rules.dealer if dealer is None else dealer, seats)
        players = [f"player_{index}" for index in seats] if players is None else players
        if len(players) != len(seats):
            raise ValueError(f"players must have {len(seats)} names, got {len(players)}")
        replay = Replay(rules, deck)
        cards = tuple(replay.play_move(move).card for move in moves)
        return cls(rules, tuple(replay.deck), cards, dealer, tuple(map(str, players)))

    def append_move(self, move: Card) -> Record:
        """Return a new record with `move` appended.

        Raises:
            ValueError: If `move` is not in the current player's hand.
        """
        return replace(self, moves=(*self.moves, self._create_replay().play_move(move).card))

    def game(self, turn: int | None = None) -> Game:
        """Return a new `Game` that has replayed this record.

        Args:
            turn: The number of moves to replay. The default is all of them.

        Raises:
            ValueError: If `turn` is not from 0 to `len(moves)`.
        """
        from ..engine import Game

        game = Game(self.rules, seed=0)
        game.reset(self.deck)
        for card in self._get_moves_before(turn):
            game.step(card // NUM_SUITS)
        return game

    def view(self, seat: int | str, turn: int | None = None) -> View:
        """Return the game as `seat` sees it.

        Args:
            seat: A seat index, or "spectator" to show every hand.
            turn: The number of moves to replay. The default is all of them.

        Raises:
            ValueError: If `seat` or `turn` is out of range.
        """
        return self._create_replay(turn).create_view(self.seat_names, seat)

    def views(self, seat: int | str) -> Iterator[View]:
        """Yield the view after the deal, then the view after each move.

        Args:
            seat: A seat index, or "spectator" to show every hand.

        Raises:
            ValueError: If `seat` is out of range.
        """
        replay = self._create_replay(0)
        yield replay.create_view(self.seat_names, seat)
        for card in self.moves:
            replay.play_move(Card.from_index(card))
            yield replay.create_view(self.seat_names, seat)

    @property
    def seat_names(self) -> tuple[str, ...]:
        """The players' names in seat order, with control characters escaped."""
        first_index = self.dealer + 1
        return tuple(
            map(escape_control_characters, self.players[first_index:] + self.players[:first_index])
        )

    def to_json(self) -> str:
        """Return the JSON text that `save` writes."""
        deck, moves = (" ".join(map(format_card, cards)) for cards in (self.deck, self.moves))
        content = _RecordFile(
            FORMAT_VERSION, asdict(self.rules), self.dealer, deck, moves, [*self.players]
        )
        return format_json(content)

    def to_gif(self, seat: int | str) -> bytes:
        """Return an animated GIF of `views(seat)`."""
        from .image import encode_gif

        return encode_gif(self.views(seat))

    def to_html(self, seat: int | str = 0, turn: int = 0) -> str:
        """Return a self-contained page that steps through the game. It contains every hand.

        Args:
            seat: The view that the page opens with: a seat index, or "spectator".
            turn: The number of moves that have been played when it opens.

        Raises:
            ValueError: If `seat` or `turn` is out of range.
        """
        view = self.view(seat, turn)
        return format_page(game=describe_game(self.views(SPECTATOR), view.viewer, view.turn))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the record to `path` as JSON, atomically. Missing directories are created.

        Raises:
            OSError: If `path` cannot be written, or exists and is not a regular file.
        """
        write_atomically(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Record:
        """Return the record in the JSON file at `path`.

        Raises:
            OSError: If `path` is missing, is a directory or cannot be read.
            ValueError: If the file is corrupt, is larger than `MAX_FILE_BYTES`, has a newer format
                version or describes an invalid game.
        """
        path = Path(path)
        with report_corruption("correct the record, or save it again"):
            text = read_text(path, MAX_FILE_BYTES)
            content = decode_versioned(path, text, _RecordFile, FORMAT_VERSION)
        deck, moves = (
            cards if isinstance(cards, str) else " ".join(cards)
            for cards in (content.deck, content.moves)
        )
        error_prefix = "rules: "
        try:
            rules = Rules().replace_options(**content.rules)
            error_prefix = "deck: "
            if (card_count := len(parse_cards(deck, rules.num_ranks))) != rules.num_cards:
                raise ValueError(f"expected {rules.num_cards} cards, got {card_count}")
            cards = parse_deck(deck, rules.num_ranks)
            error_prefix = "moves: "
            parsed_moves = parse_cards(moves, rules.num_ranks)
            error_prefix = ""  # the errors of `Record.of` name their field
            return cls.of(rules, cards, parsed_moves, content.dealer, content.players)
        except ValueError as error:
            raise ValueError(f"{path} is not a valid record: {error_prefix}{error}") from None

    def _repr_png_(self) -> bytes:
        return self.view(self.rules.turn_order[len(self.moves)])._repr_png_()

    def _repr_html_(self) -> str:
        seat = self.rules.turn_order[turn := len(self.moves)]
        return format_notebook_output(self.to_html(seat, turn), self.view(seat))

    def _create_replay(self, turn: int | None = None) -> Replay:
        replay = Replay(self.rules, self.deck)
        for card in self._get_moves_before(turn):
            replay.play_move(Card.from_index(card))
        return replay

    def _get_moves_before(self, turn: int | None) -> tuple[int, ...]:
        turns = range(len(self.moves) + 1)
        return self.moves if turn is None else self.moves[: validate_option("turn", turn, turns)]
