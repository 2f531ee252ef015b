"""The rule options and the values derived from them: deals, turn order and teams."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from ..cards import NUM_SUITS
from ..utils.arrays import Array
from ..utils.validation import validate_option

ENVIRONMENT_VERSION = 0  # incremented when the rules, observations or seeded deals change
MAX_PLAYERS, MAX_HAND_SIZE, MAX_TABLE_SIZE = 4, 6, 8
type Score = float | Array  # a float for one game, or an array of shape (games,)


def _define_option[Value: (int, str)](default: Value, allowed: range | tuple[str, ...]) -> Value:
    return field(default=default, metadata={"allowed": allowed})


@dataclass(frozen=True)
class Rules:
    """The rule options. Each is also an environment keyword and a command-line option.

    Args:
        num_players: Number of players, 2 to 4.
        num_ranks: Number of ranks in the deck, 2 to 13. Each rank has four suits.
        hand_size: Cards dealt to each player per deal, 1 to 6.
        table_size: Cards placed face up before the first deal, 0 to 8.
        capture: Whether a card captures "all" table cards of its rank, or only "one".
        own_pile: What happens to a card that matches only the top of its player's pile:
            "discard" leaves it on the table, and "add" adds it to the pile.
        leftovers: Whether the cards on the table at the end are "uncounted", or go to the
            "last_capturer".
        teams: "none", or "partners" to score opposite seats together (four players only).

    Raises:
        ValueError: If an option is invalid, the deck is too small to deal each player a card,
            or `teams="partners"` and `num_players` is not 4.
    """

    num_players: int = _define_option(2, range(2, MAX_PLAYERS + 1))
    num_ranks: int = _define_option(13, range(2, 14))
    hand_size: int = _define_option(4, range(1, MAX_HAND_SIZE + 1))
    table_size: int = _define_option(4, range(MAX_TABLE_SIZE + 1))
    capture: str = _define_option("all", ("all", "one"))
    own_pile: str = _define_option("discard", ("discard", "add"))
    leftovers: str = _define_option("uncounted", ("uncounted", "last_capturer"))
    teams: str = _define_option("none", ("none", "partners"))

    def __post_init__(self) -> None:
        for option in fields(self):
            value = validate_option(
                option.name, getattr(self, option.name), option.metadata["allowed"]
            )
            object.__setattr__(self, option.name, value)
        if self.num_cards - self.table_size < self.num_players:
            raise ValueError(
                f"cannot deal a card to each of {self.num_players} players from {self.num_cards} "
                f"cards with table_size={self.table_size}: increase num_ranks or decrease "
                "table_size"
            )
        if self.teams == "partners" and self.num_players != 4:
            raise ValueError(
                f"teams='partners' requires four players, not {self.num_players}: "
                "pass num_players=4 or --players 4"
            )

    def replace_options(self, /, **options: Any) -> Rules:
        """Return a copy with `options` replaced. Raise `ValueError` for an invalid option."""
        if unknown := options.keys() - _OPTION_NAMES:
            raise ValueError(
                f"unknown rule option {min(unknown)!r}: choose from {', '.join(_OPTION_NAMES)}"
            )
        return replace(self, **options)

    def format_differences(self, other: Rules) -> str:
        """Return the options that differ from `other` as a string, such as `hand_size=3`."""
        changed = (name for name in _OPTION_NAMES if getattr(self, name) != getattr(other, name))
        return ", ".join(f"{name}={getattr(self, name)}" for name in changed)

    # Numeric forms of the options, for compiled code

    @property
    def captures_all(self) -> bool:
        return self.capture == "all"

    @property
    def adds_to_own_pile(self) -> bool:
        return self.own_pile == "add"

    @property
    def awards_leftovers(self) -> bool:
        return self.leftovers == "last_capturer"

    @property
    def num_teams(self) -> int:
        return 2 if self.teams == "partners" else self.num_players

    # Cards and deals

    @cached_property
    def num_cards(self) -> int:
        return NUM_SUITS * self.num_ranks

    @cached_property
    def moves_per_player(self) -> int:
        """The number of cards that each player plays in a game."""
        return (self.num_cards - self.table_size) // self.num_players

    @cached_property
    def num_moves(self) -> int:
        return self.moves_per_player * self.num_players

    @cached_property
    def deal_turns(self) -> tuple[range, ...]:
        """The range of turns in each deal. The last deal may be shorter."""
        turns = range(self.num_moves)
        deal_length = self.num_players * self.hand_size
        return tuple(turns[start : start + deal_length] for start in turns[::deal_length])

    @cached_property
    def is_deal_end_by_turn(self) -> tuple[bool, ...]:
        """Whether each turn's move empties the hands, with a final False for the terminal state."""
        return tuple(
            turn + 1 == self.get_deal_turns(turn).stop for turn in range(self.num_moves + 1)
        )

    def get_deal_turns(self, turn: int) -> range:
        """Return the turns of the deal that contains `turn` (the last deal if the game is over)."""
        return self.deal_turns[min(turn, self.num_moves - 1) // len(self.deal_turns[0])]

    def get_deal_slice(self, turn: int) -> slice:
        """Return the slice of the deck that is dealt to the hands in the deal of `turn`."""
        deal = self.get_deal_turns(turn)
        return slice(self.table_size + deal.start, self.table_size + deal.stop)

    def get_hand_sizes(self, turn: int) -> list[int]:
        """Return the number of cards in each seat's hand before the move at `turn`."""
        remaining_seats = self.turn_order[turn : self.get_deal_turns(turn).stop]
        return [remaining_seats.count(seat) for seat in self.seats]

    # Seats and teams

    @cached_property
    def seats(self) -> tuple[int, ...]:
        return tuple(range(self.num_players))

    @property
    def dealer(self) -> int:
        return self.seats[-1]

    def get_seats_from(self, seat: int) -> tuple[int, ...]:
        """Return all seats in clockwise order, starting with `seat`."""
        return self.seats[seat:] + self.seats[:seat]

    @cached_property
    def turn_order(self) -> tuple[int, ...]:
        """The current seat at each turn, with one more entry for the terminal state."""
        return tuple(turn % self.num_players for turn in range(self.num_moves + 1))

    @cached_property
    def team_seats(self) -> tuple[tuple[int, ...], ...]:
        """The seats of each team, whose piles are scored together."""
        return tuple(self.seats[first :: self.num_teams] for first in range(self.num_teams))

    @cached_property
    def team_indices(self) -> tuple[int, ...]:
        """The index of each seat's team."""
        return tuple(seat % self.num_teams for seat in self.seats)

    def get_team_seats(self, seat: int) -> tuple[int, ...]:
        """Return the seats of the team of `seat`, including `seat`."""
        return self.team_seats[self.team_indices[seat]]

    def get_opponent_seats(self, seat: int) -> list[int]:
        return [other for other in self.seats if other not in self.get_team_seats(seat)]

    def get_role_names(self, observer_name: str) -> list[str]:
        """Return `observer_name`, then "partner" or "opponent N" for each seat clockwise."""
        team = self.get_team_seats(0)
        roles = ("partner" if seat in team else f"opponent {seat}" for seat in self.seats[1:])
        return [observer_name, *roles]

    @property
    def baseline_win_share(self) -> float:
        """The expected win share among equally strong players: 1 / number of teams."""
        return 1 / len(self.team_seats)

    def compute_win_reward(self, win_share: Score) -> Score:
        """Return the "win" reward: 1 for a sole winner, and 0 at `baseline_win_share`."""
        return (win_share * len(self.team_seats) - 1) / (len(self.team_seats) - 1)

    def compute_forfeit_rewards(self, seat: int) -> list[float]:
        """Return each seat's reward when `seat` forfeits: -1 for its team, and a sum of 0."""
        team = self.get_team_seats(seat)
        return [-1.0 if other in team else 1 / (self.num_teams - 1) for other in self.seats]


_OPTION_NAMES = tuple(option.name for option in fields(Rules))


def resolve_rules(caller: object, rules: Rules | Mapping[str, Any] | None, **options: Any) -> Rules:
    """Return `rules` with `options` applied, for the constructor of the environment `caller`.

    `rules` may be a mapping, which is how a Gymnasium spec stores it.
    """
    if unknown := options.keys() - _OPTION_NAMES:
        # Training libraries match on the wording of Python's built-in error.
        raise TypeError(
            f"{type(caller).__name__}.__init__() got an unexpected keyword argument "
            f"{min(unknown)!r}; the rule options are {', '.join(_OPTION_NAMES)}"
        )
    base = Rules().replace_options(**rules) if isinstance(rules, Mapping) else validate_rules(rules)
    return base.replace_options(**options)


def validate_rules(rules: Rules | None) -> Rules:
    """Return `rules`, or the default rules if it is None."""
    if not isinstance(rules, Rules | None):
        raise TypeError(f"rules must be a Rules, such as Rules(num_players=3), got {rules!r}")
    return rules or Rules()
