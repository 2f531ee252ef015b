"""The state of a person's games against policies."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from steal_pile_env import Record, Rules
from steal_pile_env.cards import Card
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.utils import escape_control_characters, validate_option

from ..analysis.review import Evaluator, create_evaluator
from ..loading.loader import load
from ..policies.errors import ErrorContextWrapper

_HINT_SAMPLE_COUNT = 1000


class GameSession:
    """`opponents` has one policy name for all other seats, or one for each, clockwise.

    Attributes:
        record: The current game. It contains the hidden cards.
        seat: The person's seat in it.
    """

    def __init__(
        self,
        rules: Rules,
        opponents: Sequence[str],
        name: str = "human",
        seat: int | None = None,
        seed: int | None = None,
        solution: Path | None = None,
    ) -> None:
        opponent_count = rules.num_players - 1
        if len(opponents) not in (1, opponent_count):
            raise ValueError(
                f"a {rules.num_players}-player game needs one opponent policy, or one per other "
                f"seat ({opponent_count}), got {len(opponents)}"
            )
        self._opponents = [
            ErrorContextWrapper(f"{x} {index}" if opponent_count > 1 else x, load(x, rules), rules)
            for index, x in enumerate([*opponents] * (opponent_count // len(opponents)), 1)
        ]
        self.rules, self._solution = rules, solution
        self._names = [escape_control_characters(name), *(x.name for x in self._opponents)]
        seats = range(rules.num_players)
        self._chosen_seat = seat if seat is None else validate_option("seat", seat, seats)
        self._rng, self.hint_rng = np.random.default_rng(seed).spawn(2)
        if solution:
            _ = self.evaluator  # A wrong path fails before the game.
        self.start_game()

    @cached_property
    def evaluator(self) -> Evaluator:
        """It is created on first use, since loading a solution takes seconds."""
        return create_evaluator(self.rules, _HINT_SAMPLE_COUNT, self._solution)

    @property
    def is_over(self) -> bool:
        return len(self.record.moves) == self.rules.num_moves

    @property
    def is_persons_turn(self) -> bool:
        return not self.is_over and self._runner.game.seat == self.seat

    def start_game(self) -> None:
        rules, rng = self.rules, self._rng
        deck = rng.permutation(rules.num_cards).tolist()
        random_seat = int(rng.integers(rules.num_players))
        self.seat = random_seat if self._chosen_seat is None else self._chosen_seat
        dealer = (-1 - self.seat) % rules.num_players
        self.record = Record.of(rules, deck, dealer=dealer, players=self._names)
        self._runner = PolicyRunner.from_opponents(
            self.record.game(), self.seat, self._opponents, rng
        )

    def play_opponent(self) -> None:
        if self._runner.step():
            self.record = self.record.append_move(Card(int(self._runner.game.get_moves()[-1])))

    def play_card(self, card: Card) -> None:
        """Play the person's `card`. Raise `ValueError`, and change nothing, if it is illegal."""
        if not self.is_persons_turn:
            raise ValueError("It is not your turn.")
        hand = self.record.view(self.seat).hands[self.seat]
        if not any(card.matches(index) for index in hand if index is not None):
            raise ValueError(f"Your hand has no {card}.")
        self.record = self.record.append_move(card)
        self._runner.game.step(card.rank)
