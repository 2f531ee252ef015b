"""The fields of each observation type and of the state. They generate the manual's tables."""

from collections.abc import Callable
from dataclasses import dataclass

from ..cards import NUM_SUITS
from .options import Rules
from .state import WORD_INDEX


@dataclass(frozen=True)
class Field:
    """One named part of an observation.

    Attributes:
        name: The key in `Layout.fields`.
        axes: The names of the axes, such as `("rank", "player")`; empty for a scalar.
        high: A function that returns the maximum value under the rules. The minimum is 0.
        description: The meaning, as the manual states it.
        source: The `GameState` field that stores the values, if it is not `name`.
        observer_only: Whether it is the observer's hand, or the observer's seat, which is a
            constant and is not read from the state.
    """

    name: str
    axes: tuple[str, ...]
    high: Callable[[Rules], int]
    description: str
    source: str = ""
    observer_only: bool = False

    def get_width(self, rules: Rules) -> int:
        """Return the number of values, or of values per rank if the field has a rank axis."""
        widths = {
            "player": rules.num_players,
            "card": rules.num_cards,
            "table card": rules.table_size,
            "move": rules.num_moves,
        }
        return widths.get(self.axes[-1], 1) if self.axes else 1

    def locate_bits(self, rules: Rules, seat: int, rank: int, item: int) -> tuple[int, int]:
        """Return the index of a value's lowest bit in a flattened state, and its bit mask.

        `item` is the index along the last axis. Players are counted clockwise from `seat`.
        """
        source = self.source or self.name
        start = 64 * WORD_INDEX[source]
        owner = (seat + item) % rules.num_players
        match self.axes:
            case ("rank", *_) if source in ("hands", "played"):
                return start + 64 * owner + 4 * rank, 15
            case ("rank",):
                return start + 4 * rank, 15
            case ("rank", "player"):
                return start + 4 * rank + owner, 1
            case ("player",):
                return start + 8 * owner, 255
            case ():
                return start, 0 if self.observer_only else 255
        return start + 4 * (item + rules.table_size * (self.name == "moves")), 15

    @property
    def per_rank(self) -> bool:
        return "rank" in self.axes

    @property
    def has_item_axis(self) -> bool:
        """Whether the field has an axis other than the rank axis."""
        return self.axes not in [(), ("rank",)]


# fmt: off
_SUMMARY = (
    Field("hand", ("rank",), lambda _: NUM_SUITS,
          "Cards of the rank in your hand.", "hands", observer_only=True),
    Field("table", ("rank",), lambda _: NUM_SUITS, "Cards of the rank on the table."),
    Field("seen", ("rank",), lambda _: NUM_SUITS,
          "Cards of the rank that have been face up: on the table or in any pile."),
    Field("tops", ("rank", "player"), lambda _: 1, "1 if the rank is on top of the player's pile."),
    Field("played", ("rank", "player"), lambda _: NUM_SUITS,
          "Cards of the rank that the player has played in this deal."),
    Field("passed", ("rank", "player"), lambda _: 1,
          "1 if, on a turn in this deal, the rank would have won the player more cards than the "
          "one they played."),
    Field("pile_sizes", ("player",), lambda rules: rules.num_cards, "Cards in the player's pile."),
    Field("hand_sizes", ("player",), lambda rules: rules.hand_size, "Cards in the player's hand."),
    Field("last_capturer", ("player",), lambda _: 1, "1 if the player made the latest capture."),
    Field("stock_size", (), lambda rules: rules.num_cards, "Cards not yet dealt."),
    Field("seat", (), lambda rules: rules.num_players - 1,
          "Your seat: 0 is left of the dealer and leads.", observer_only=True),
)
OBSERVATION_FIELDS = {
    "summary": _SUMMARY,
    "visible": (
        *(field for field in _SUMMARY if field.name not in ("seen", "played", "passed")),
        Field("last_played", ("rank", "player"), lambda _: 1,
              "1 if the rank is the last that the player played, in this deal or the one before."),
    ),
    "history": (
        *_SUMMARY,
        Field("opening", ("table card",), lambda rules: rules.num_ranks,
              "1 + the rank of each card laid on the table at the start.", "revealed"),
        Field("moves", ("move",), lambda rules: rules.num_ranks,
              "1 + the rank of each move so far, in order, and 0 for those to come.", "revealed"),
    ),
}
STATE_FIELDS = (
    *_SUMMARY,
    Field("hands", ("rank", "player"), lambda _: NUM_SUITS,
          "Cards of the rank in the player's hand."),
    Field("stock", ("card",), lambda rules: rules.num_ranks,
          "1 + the rank at each index in the deck, or 0 once that card is dealt."),
)
# fmt: on
OBSERVATION_TYPES = tuple(OBSERVATION_FIELDS)
