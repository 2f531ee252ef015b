"""An agent's worst decisions, and the page that shows them with the rest of its analysis."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steal_pile_env import Games, Policy, Record, Rules
from steal_pile_env.cards import NUM_SUITS, RANKS
from steal_pile_env.policy import bind_policy, call_policy, get_observation_type
from steal_pile_env.records import describe_game, format_image_url, format_page
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array

from ..policies.features import Features
from ..policies.probabilities import get_probabilities_method, query_probabilities
from ..policies.prompts import format_prompt
from ..utils.replies import ReplyLog
from ..utils.tables import TextTable
from .move_evaluation import TurnReview
from .review import describe_turn
from .solved_moves import SolvedMoveEvaluator, sort_moves

POSITION_TYPES = "steal available", "own pile at risk", "forced discard", "none of these"
REPORT_DECISION_COUNT = 100
_REPLAY_COUNT = 32


@dataclass(frozen=True)
class Decision:
    """The move at `turn` of `record`. Each array has one value for each rank."""

    record: Record
    turn: int
    action_values: Array
    solution_probabilities: Array
    reply: str | None = None
    probabilities: Array | None = None

    @property
    def rank(self) -> int:
        return self.record.moves[self.turn] // NUM_SUITS

    @property
    def regret(self) -> float:
        return float(np.nanmax(self.action_values) - self.action_values[self.rank])

    def add_reply(self, replies: ReplyLog) -> Decision:
        if not replies:
            return self
        observation = self.record.game(self.turn).observe(observation="history")[0]
        key = format_prompt(observation, self.record.rules), self.rank
        return replace(self, reply=replies.get(key))

    def add_probabilities(self, policy: Policy) -> Decision:
        """Add the probabilities of `policy`, if it has them and the record determines them."""
        if not get_probabilities_method(policy):
            return self
        try:
            rows = self._replay_turns(copy_policy(policy))
        except Exception as error:  # The analysis needs only the moves.
            warnings.warn(f"the report omits the policy's probabilities: {error}", stacklevel=1)
            return self
        is_determined = np.allclose(rows, rows[0], atol=1e-3) and rows[0, self.rank] > 0
        return replace(self, probabilities=rows[0]) if is_determined else self

    def _replay_turns(self, policy: Policy) -> Array:
        """Return the probabilities in several replays, in case `policy` has a memory.

        It may remember its own random actions, so prefer the replays that repeat the recorded ones.
        """
        games = Games(self.record.rules, _REPLAY_COUNT, 0, observation=get_observation_type(policy))
        games.reset([self.record.deck] * _REPLAY_COUNT)
        bind_policy(policy, games.rules)
        is_repeat = np.ones(_REPLAY_COUNT, bool)
        for card in self.record.moves[: self.turn]:
            if games.seat == self.turn % 2:
                is_repeat &= call_policy(policy, *games.observe(), games.rng) == card // NUM_SUITS
            games.step([card // NUM_SUITS] * _REPLAY_COUNT)
        rows = query_probabilities(policy, *games.observe())
        return rows[is_repeat] if is_repeat.any() else rows

    def describe(self, viewer: int | str) -> dict[str, Any]:
        """Return an entry of the report. `viewer` is the seat whose cards the record knows."""
        rules, turn, moves = self.record.rules, self.turn, sort_moves(self.action_values)
        columns = {"solution plays": self.solution_probabilities}
        if self.probabilities is not None:
            columns["agent plays"] = self.probabilities
        note = describe_turn(self.record, turn, TurnReview(moves, {}), columns)
        note |= {"regret": self.regret, "reply": self.reply}
        game = describe_game(self.record.views(viewer), turn % 2, turn)
        observation, mask = self.record.game(turn).observe()
        has_types = classify_positions(rules, observation[None], mask[None])[0]
        types = np.compress(has_types, POSITION_TYPES).tolist()
        deal = f"deal {rules.deal_turns.index(rules.get_deal_turns(turn)) + 1}"
        choice = f"Cost {self.regret:.1%}: played {RANKS[self.rank]}, best {RANKS[moves[0].rank]}"
        return {
            "text": f"{choice}. Move {turn + 1}, {deal}: {', '.join(types)}",
            "deal": deal,
            "types": types,
            "game": game | {"method": SolvedMoveEvaluator.method, "notes": {turn: note}},
        }


def select_worst(decisions: Iterable[Decision]) -> list[Decision]:
    return sorted(decisions, key=lambda decision: -decision.regret)[:REPORT_DECISION_COUNT]


def classify_positions(rules: Rules, observations: Array, masks: Array) -> Array:
    """Return which of the `POSITION_TYPES` each position has, unless its move is forced."""
    features, is_held = Features(rules, observations), masks.T
    own_top, other_top = features["tops"] > 0
    can_steal = (other_top & is_held).any(axis=0)
    is_at_risk = (own_top & (features.unseen_counts > 0)).any(axis=0)
    must_discard = ~((features.gains > 0) & is_held).any(axis=0)
    types = [can_steal, is_at_risk, must_discard, ~(can_steal | is_at_risk | must_discard)]
    return np.transpose(types) & (masks.sum(axis=1, keepdims=True) > 1)


def format_report(
    name: str, tables: Sequence[TextTable], plots: Mapping[str, bytes], entries: Sequence[object]
) -> str:
    """Return report.html. `plots` maps a description to a PNG file, and `entries` are decisions."""
    report = {
        "name": name,
        "tables": [table._asdict() for table in tables],
        "plots": [(text, format_image_url(png)) for text, png in plots.items()],
        "decisions": entries,
    }
    return format_page(report=report)
