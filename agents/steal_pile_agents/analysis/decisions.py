"""An agent's worst decisions, and the page that shows them with the rest of its analysis."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steal_pile_env import Policy, Record, Rules
from steal_pile_env.cards import NUM_SUITS, RANKS
from steal_pile_env.policy import bind_policy, get_observation_type
from steal_pile_env.records import describe_game, format_image_url, format_page
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array

from ..policies.features import Features
from ..policies.probabilities import get_probabilities_method, query_probabilities
from ..policies.prompts import format_prompt
from ..utils.replies import ReplyLog
from ..utils.tables import TextTable
from .solved_moves import SolvedMoveEvaluator, sort_moves

POSITION_TYPES = "steal available", "own pile at risk", "forced discard", "none of these"
REPORT_DECISION_COUNT = 100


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
        """Query a new copy of `policy`, after its earlier turns in case it has a memory."""
        with suppress(Exception):  # The analysis needs only the moves, so it must not fail here.
            if get_probabilities_method(policy):
                bind_policy(policy := copy_policy(policy), self.record.rules)
                for turn in range(self.turn % 2, self.turn + 1, 2):
                    games = self.record.game(turn)
                    inputs = [x[None] for x in games.observe(None, get_observation_type(policy))]
                    if turn == self.turn:
                        return replace(self, probabilities=query_probabilities(policy, *inputs)[0])
                    policy(inputs[0], inputs[1], games.rng)
        return self

    def describe(self, viewer: int | str) -> dict[str, Any]:
        """Return an entry of the report. `viewer` is the seat whose cards the record knows."""
        rules, turn = self.record.rules, self.turn
        moves = [
            {"rank": RANKS[rank], "share": float(share.value)}
            | {"solution": float(self.solution_probabilities[rank])}
            | ({} if self.probabilities is None else {"agent": float(self.probabilities[rank])})
            for rank, share, _ in sort_moves(self.action_values)
        ]
        note = {"moves": moves, "regret": self.regret, "reply": self.reply}
        game = describe_game(self.record.views(viewer), turn % 2, turn)
        observation, mask = self.record.game(turn).observe()
        has_types = classify_positions(rules, observation[None], mask[None])[0]
        return {
            "deal": f"deal {rules.deal_turns.index(rules.get_deal_turns(turn)) + 1}",
            "types": np.compress(has_types, POSITION_TYPES).tolist(),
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
