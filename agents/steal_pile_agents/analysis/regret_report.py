"""The result of `analyze_policy`, with its tables, plot and files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steal_pile_env import Record, Rules
from steal_pile_env.cards import NUM_SUITS, RANKS
from steal_pile_env.game import ENVIRONMENT_VERSION
from steal_pile_env.records import SPECTATOR
from steal_pile_env.utils import Array, format_json, write_files

from ..utils.intervals import Estimate
from ..utils.locking import check_no_outputs
from ..utils.outputs import create_figure, format_plot_label, render_figure
from ..utils.replies import create_reply_tables
from ..utils.tables import TextTable
from .decisions import POSITION_TYPES, Decision, format_report

FORMAT_VERSION = 1
OUTPUT_PATTERNS = "analysis.json", "regret.png", "report.html", "mistakes/*.json"
_MISTAKES_TITLE = "Worst decisions"
REGRET_CAVEAT = (
    "Regret against nash is not exploitability: an opponent that adapts can beat a policy with no "
    "regret. steal-pile exact and steal-pile exploit measure that."
)


class Mistake(NamedTuple):
    """A decision with a high regret. `record.game(turn)` is its position."""

    regret: float
    turn: int
    best_rank: int
    record: Record

    @classmethod
    def from_decision(cls, decision: Decision) -> Mistake:
        best_rank = int(np.nanargmax(decision.action_values))
        return cls(decision.regret, decision.turn, best_rank, decision.record)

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
        max_regrets: The same for the worst legal action.
        position_types: Which of the `POSITION_TYPES` each decision has (decks, turns, types).
        mistakes: The decisions with the highest regret, in decreasing order.
        answers: For a text policy, its `decisions`, `asked_again` and `played_at_random`.
    """

    name: str
    rules: Rules
    seed: int
    deck_shares: Array
    deck_wins: Array
    regrets: Array
    max_regrets: Array
    position_types: Array
    mistakes: list[Mistake]
    answers: dict[str, int]
    decisions: Sequence[Decision] = ()  # the worst, for report.html

    def __repr__(self) -> str:
        return f"<Analysis of {self.name!r}: win share {self.share:.4f} in {self.games:,} games>"

    @property
    def games(self) -> int:
        return 2 * len(self.deck_shares)

    @property
    def share(self) -> Estimate:
        """The win share against `nash`, estimated from the regrets."""
        # The range of a deck's estimate includes a mistake that the sample may have missed.
        lowest = min(0.5 - self.max_regrets.max() / 2, self.deck_shares.min())
        highest = (self.deck_shares + self.regrets.sum(axis=1) / 2).max()
        return Estimate.from_values(self.deck_shares, lowest, highest)

    @property
    def counted_share(self) -> Estimate:
        """The same quantity, estimated as the arena does: by counting wins."""
        return Estimate.from_values(self.deck_wins)

    @property
    def regret(self) -> Estimate:
        return self._estimate_regret(True)

    @property
    def regret_by_deal(self) -> list[Estimate]:
        turns = np.arange(self.rules.num_moves)
        return [self._estimate_regret(np.isin(turns, deal)) for deal in self.rules.deal_turns]

    @property
    def regret_by_turn(self) -> list[Estimate]:
        return [*map(self._estimate_regret, np.eye(self.rules.num_moves, dtype=bool))]

    @property
    def regret_by_position(self) -> dict[str, Estimate]:
        """The regret in each type of position. A position can have two types."""
        masks = np.moveaxis(self.position_types, -1, 0)
        return dict(zip(POSITION_TYPES, map(self._estimate_regret, masks), strict=True))

    def estimate_difference(self, other: Analysis) -> Estimate:
        """Return this policy's win share minus that of `other`, paired by deck.

        Raises:
            ValueError: If the two analyses differ in their rules, seed or number of games.
        """
        if (self.rules, self.seed, self.games) != (other.rules, other.seed, other.games):
            raise ValueError(
                "the analyses have different decks: use the same rules, seed and games"
            )
        differences = self.deck_shares - other.deck_shares
        bound = max(self.max_regrets.max() / 2, other.max_regrets.max() / 2, abs(differences).max())
        return Estimate.from_values(differences, -float(bound), float(bound))

    def _estimate_regret(self, is_counted: Array | bool) -> Estimate:
        """Return the regret per game of some decisions, allowing for their costliest mistake."""
        values = (self.regrets * is_counted).sum(axis=1) / 2
        bound = max((self.max_regrets * is_counted).max() / 2, values.max())
        return Estimate.from_values(values, 0, bound)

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
            *create_reply_tables({self.name: self.answers}),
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
        return TextTable(_MISTAKES_TITLE, header, rows)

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
        """Write analysis.json, regret.png, report.html, and a record for each mistake in mistakes/.

        Raises:
            FileExistsError: If `directory` already contains an analysis.
        """
        check_no_outputs(Path(directory), OUTPUT_PATTERNS)
        write_files(Path(directory), self.create_files())

    def create_files(self) -> dict[str, str | bytes]:
        """Return the content of the files that `save` writes, by relative path."""
        totals = "share", "counted_share", "regret"
        mistake_keys = "regret", "turn", "played_rank", "best_rank"
        content = {
            "format": "steal-pile-analysis",
            "version": FORMAT_VERSION,
            "environment_version": ENVIRONMENT_VERSION,
            "rules": asdict(self.rules),
            **{name: getattr(self, name) for name in ("name", "seed", "games", "answers")},
            **{name: getattr(self, name)._asdict() for name in totals},
            "regret_by_deal": [estimate._asdict() for estimate in self.regret_by_deal],
            "regret_by_turn": [estimate._asdict() for estimate in self.regret_by_turn],
            "regret_by_position": {
                name: x._asdict() for name, x in self.regret_by_position.items()
            },
            "deck_shares": self.deck_shares.tolist(),
            "mistakes": [{key: getattr(x, key) for key in mistake_keys} for x in self.mistakes],
        }
        records = enumerate((mistake.record.to_json() for mistake in self.mistakes), 1)
        plot = render_figure(self.create_figure())
        tables = [table for table in self.create_tables() if table.title != _MISTAKES_TITLE]
        entries = [decision.describe(SPECTATOR) for decision in self.decisions]
        return {
            "analysis.json": format_json(content),
            "regret.png": plot,
            "report.html": format_report(self.name, tables, {"Regret by move": plot}, entries),
            **{f"mistakes/{number:02}.json": text for number, text in records},
        }
