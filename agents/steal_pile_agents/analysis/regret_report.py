"""The result of `analyze_policy`, with its tables, plot and files."""

from dataclasses import asdict, dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steal_pile_env import Record, Rules
from steal_pile_env.cards import NUM_SUITS, RANKS
from steal_pile_env.game import ENVIRONMENT_VERSION
from steal_pile_env.utils import Array, format_json, write_atomically

from ..utils.intervals import Estimate
from ..utils.outputs import create_figure, format_plot_label, write_figure
from ..utils.tables import TextTable

FORMAT_VERSION = 1
POSITION_TYPES = "steal available", "own pile at risk", "forced discard", "none of these"


class Mistake(NamedTuple):
    """A decision with a high regret. `record.game(turn)` is its position."""

    regret: float
    turn: int
    best_rank: int
    record: Record

    @property
    def played_rank(self) -> int:
        return self.record.moves[self.turn] // NUM_SUITS


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A policy's results against `nash`. Each deck is played twice, with the seats exchanged.

    Every regret is in win share per game, and every `Estimate` has a 95% confidence interval.

    Attributes:
        deck_shares: Each deck's estimate of the win share, from its regrets.
        deck_wins: Each deck's actual win share.
        regrets: The regret (decks, turns) in the game in which the turn was the policy's.
        position_types: Which of the `POSITION_TYPES` each decision has (decks, turns, types).
        mistakes: The decisions with the highest regret, in decreasing order.
    """

    name: str
    rules: Rules
    seed: int
    deck_shares: Array
    deck_wins: Array
    regrets: Array
    position_types: Array
    mistakes: list[Mistake]

    def __repr__(self) -> str:
        return f"<Analysis of {self.name!r}: win share {self.share:.4f} in {self.games:,} games>"

    @property
    def games(self) -> int:
        return 2 * len(self.deck_shares)

    @property
    def share(self) -> Estimate:
        """The win share against `nash`, estimated from the regrets."""
        return Estimate.from_skewed_values(self.deck_shares)

    @property
    def counted_share(self) -> Estimate:
        """The same quantity, estimated as the arena does: by counting wins."""
        return Estimate.from_values(self.deck_wins)

    @property
    def regret(self) -> Estimate:
        return _estimate_regret(self.regrets)

    @property
    def regret_by_deal(self) -> list[Estimate]:
        return [_estimate_regret(self.regrets[:, turns]) for turns in self.rules.deal_turns]

    @property
    def regret_by_turn(self) -> list[Estimate]:
        return [_estimate_regret(column[:, None]) for column in self.regrets.T]

    @property
    def regret_by_position(self) -> dict[str, Estimate]:
        """The regret in each type of position. A position can have two types."""
        masks = np.moveaxis(self.position_types, -1, 0)
        return {
            name: _estimate_regret(self.regrets * mask)
            for name, mask in zip(POSITION_TYPES, masks, strict=True)
        }

    def estimate_difference(self, other: Analysis) -> Estimate:
        """Return this policy's win share minus that of `other`, paired by deck.

        Raises:
            ValueError: If the two analyses differ in their rules, seed or number of games.
        """
        if (self.rules, self.seed, self.games) != (other.rules, other.seed, other.games):
            raise ValueError(
                "the analyses have different decks: use the same rules, seed and games"
            )
        return Estimate.from_skewed_values(self.deck_shares - other.deck_shares)

    def create_tables(self) -> list[TextTable]:
        """Return the win shares, the regrets and the mistakes, for printing."""
        title = f"{self.name} against nash, in {self.games:,} games"
        rows = [["regrets", f"{self.share:.4f}"], ["counted wins", f"{self.counted_share:.4f}"]]
        shares = TextTable(title, ["estimated from", "win share (95% interval)"], rows)
        tables = (
            shares,
            self._tabulate_deals(),
            self._tabulate_positions(),
            self._tabulate_mistakes(),
        )
        return [table for table in tables if table.rows]

    def _tabulate_deals(self) -> TextTable:
        deals, by_turn = self.rules.deal_turns, self.regrets.mean(axis=0) / 2
        depths = range(len(deals[0]) - 2)  # the last two moves are forced
        rows = [
            [f"{deal + 1}", f"{regret:.4f}"]
            + [f"{by_turn[deals[deal][i]]:.4f}" if i < len(deals[deal]) else "" for i in depths]
            for deal, regret in enumerate(self.regret_by_deal)
        ]
        header = ["deal", "all moves", *(f"move {depth + 1}" for depth in depths)]
        return TextTable(
            "Regret per game, by deal and by its unforced moves (seat 0 has the odd ones)",
            header,
            rows,
        )

    def _tabulate_positions(self) -> TextTable:
        counts = self.position_types.sum(axis=(0, 1)) / self.games
        rows = [
            [name, f"{count:.1f}", f"{regret:.4f}"]
            for (name, regret), count in zip(self.regret_by_position.items(), counts, strict=True)
        ]
        header = ["position", "decisions per game", "regret"]
        return TextTable("Regret per game, by position", header, rows)

    def _tabulate_mistakes(self) -> TextTable:
        rows = []
        for number, mistake in enumerate(self.mistakes, 1):
            ranks = RANKS[mistake.played_rank], RANKS[mistake.best_rank]
            numbers = map(str, (number, mistake.turn % 2, mistake.turn + 1))
            rows.append([*numbers, *ranks, f"{mistake.regret:.3f}"])
        header = ["number", "seat", "move", "played", "best", "regret"]
        return TextTable("Worst decisions", header, rows)

    def create_figure(self) -> Any:
        """Return a Matplotlib figure of the regret at each move."""
        figure, axes = create_figure(9, 3.5)
        values, lows, highs = np.transpose(self.regret_by_turn)
        moves = np.arange(1, len(values) + 1)
        for seat in self.rules.seats:
            errors = np.array([values - lows, highs - values])[:, seat::2]
            axes.bar(
                moves[seat::2], values[seat::2], yerr=errors, ecolor="0.4", label=f"as seat {seat}"
            )
        for turns in self.rules.deal_turns[1:]:
            axes.axvline(turns.start + 0.5, color="0.8", linewidth=1)
        axes.set(xlabel="move (lines separate the deals)", ylabel="regret per game", ylim=(0, None))
        title = (
            f"{format_plot_label(self.name, 40)} against nash: {self.games:,} games, 95% intervals"
        )
        axes.set_title(title, parse_math=False)
        axes.legend()
        return figure

    def save(self, directory: str | PathLike[str]) -> None:
        """Write analysis.json, regret.png, and a record for each mistake in mistakes/.

        Raises:
            FileExistsError: If `directory` already contains an analysis.
        """
        check_no_analysis(directory := Path(directory))
        content = {
            "format": "steal-pile-analysis",
            "version": FORMAT_VERSION,
            "environment_version": ENVIRONMENT_VERSION,
            "rules": asdict(self.rules),
            **{name: getattr(self, name) for name in ("name", "seed", "games")},
            **{
                name: getattr(self, name)._asdict() for name in ("share", "counted_share", "regret")
            },
            "regret_by_deal": [estimate._asdict() for estimate in self.regret_by_deal],
            "regret_by_turn": [estimate._asdict() for estimate in self.regret_by_turn],
            "regret_by_position": {
                name: x._asdict() for name, x in self.regret_by_position.items()
            },
            "deck_shares": self.deck_shares.tolist(),
            "mistakes": [
                {
                    "regret": x.regret,
                    "turn": x.turn,
                    "played_rank": x.played_rank,
                    "best_rank": x.best_rank,
                }
                for x in self.mistakes
            ],
        }
        write_atomically(directory / "analysis.json", format_json(content))
        write_figure(directory / "regret.png", self.create_figure())
        for number, mistake in enumerate(self.mistakes, 1):
            mistake.record.save(directory / f"mistakes/{number:02}.json")


def check_no_analysis(directory: Path) -> None:
    """Raise `FileExistsError` if `Analysis.save` would overwrite a file in `directory`."""
    if any(chain(*map(directory.glob, ("analysis.json", "regret.png", "mistakes")))):
        raise FileExistsError(
            f"{directory} already contains an analysis: choose another output directory"
        )


def _estimate_regret(regrets: Array) -> Estimate:
    """Return the regret per game from some turns (decks, turns) of two games."""
    estimate = Estimate.from_skewed_values(regrets.sum(axis=1) / 2)
    return estimate._replace(low=max(estimate.low, 0))
