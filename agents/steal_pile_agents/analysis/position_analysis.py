"""A policy's regret and rate of mistakes on labeled positions, by level."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from os import PathLike

import numpy as np

from steal_pile_env import Games, Policy, Record, Rules
from steal_pile_env.cards import NUM_SUITS, Card
from steal_pile_env.game import ENVIRONMENT_VERSION, layout_of
from steal_pile_env.policy import bind_policy, get_observation_type
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array, format_json, validate_option

from ..loading.loader import PolicySpec, resolve_policy
from ..policies.errors import LegalActionWrapper
from ..tournament.arena import get_default_name
from ..utils.intervals import Estimate
from ..utils.parallel import PickledByValue, ProgressCallback, map_parallel, split_chunks
from ..utils.replies import ReplyLog, active_reply_log, count_replies, create_reply_tables
from ..utils.seeds import SEED_RANGE, SeedNamespace, create_seed_sequence
from ..utils.tables import TextTable
from .decisions import REPORT_DECISION_COUNT, Decision, format_report
from .labeled_positions import LabeledPositions, resolve_positions
from .oracle import MIN_REGRET

FORMAT_VERSION = 1
_MAX_BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class PositionAnalysis:
    """A policy's results on labeled positions. Every `Estimate` has a 95% confidence interval.

    Attributes:
        actions: The rank that the policy played in each position.
        answers: For a text policy, its `decisions`, `asked_again` and `played_at_random`.
    """

    name: str
    positions: LabeledPositions
    seed: int
    actions: Array
    answers: dict[str, int]
    decisions: Sequence[Decision] = ()  # the worst, for report.html

    def __repr__(self) -> str:
        return f"<Analysis of {self.name!r}: regret {self.regret:.4f}>"

    @property
    def regrets(self) -> Array:
        """The regret in each position."""
        return np.asarray(self.positions.regrets[np.arange(len(self.actions)), self.actions], float)

    @property
    def regret(self) -> Estimate:
        return self.levels["all"]["regret"]

    @property
    def mistake_rate(self) -> Estimate:
        return self.levels["all"]["mistake_rate"]

    @cached_property
    def levels(self) -> dict[str, dict[str, Estimate]]:
        """The `regret` and the `mistake_rate` of each level, and of "all" positions."""
        regrets, spreads = self.regrets, np.nanmax(self.positions.regrets, axis=1)
        return {
            level: {
                "regret": self._estimate_mean(regrets, rows, 0, spreads[rows].max()),
                "mistake_rate": self._estimate_mean(regrets > MIN_REGRET, rows, 0, 1),
            }
            for level, rows in _group_by_level(self.positions).items()
        }

    def estimate_difference(self, other: PositionAnalysis) -> Estimate:
        """Return the regret of `other` minus this policy's, paired by position."""
        if not np.array_equal(self.positions.observations, other.positions.observations):
            raise ValueError("the analyses have different positions: use the same ones")
        return self._estimate_mean(other.regrets - self.regrets, slice(None), -1, 1)

    def _estimate_mean(self, values: Array, rows: Array | slice, *bounds: float) -> Estimate:
        """Count each game as one sample, since its positions are correlated."""
        _, games = np.unique(self.positions.game_indices[rows], return_inverse=True)
        means = np.bincount(games, values[rows]) / np.bincount(games)
        return Estimate.from_values(means, *map(float, bounds))

    def create_tables(self) -> list[TextTable]:
        """Return the results by level, for printing."""
        groups = _group_by_level(self.positions)
        rows = [
            [level, f"{len(groups[level]):,}", f"{x['regret']:.4f}", f"{x['mistake_rate']:.1%}"]
            for level, x in self.levels.items()
        ]
        header = ["level", "positions", "regret", "mistakes"]
        table = TextTable(f"{self.name} on labeled positions (95% intervals)", header, rows)
        return [table, *create_reply_tables({self.name: self.answers})]

    def create_files(self) -> dict[str, str | bytes]:
        """Return the content of the files that `steal-pile analyze` writes, by relative path."""
        levels = {k: {name: x[name]._asdict() for name in x} for k, x in self.levels.items()}
        content = {
            "format": "steal-pile-position-analysis",
            "version": FORMAT_VERSION,
            "environment_version": ENVIRONMENT_VERSION,
            "rules": asdict(self.positions.rules),
            **{name: getattr(self, name) for name in ("name", "seed", "answers")},
            "levels": levels,
            "actions": self.actions.tolist(),
        }
        entries = [decision.describe(decision.turn % 2) for decision in self.decisions]
        report = format_report(self.name, self.create_tables(), {}, entries)
        return {"analysis.json": format_json(content), "report.html": report}


def _group_by_level(positions: LabeledPositions) -> dict[str, Array]:
    """Return the rows of each level: the last deal by its moves left, then each earlier deal."""
    (*earlier_deals, last_deal), turns = positions.rules.deal_turns, positions.turns
    levels = {
        f"last deal, {count - 1} or {count} moves left": last_deal[-count:][:2]
        for count in range(2, len(last_deal) + 1, 2)
    }
    levels |= {f"deal {n}": deal for n, deal in reversed([*enumerate(earlier_deals, 1)])}
    groups = {level: np.flatnonzero(np.isin(turns, x)) for level, x in levels.items()}
    return {level: x for level, x in groups.items() if len(x)} | {"all": np.arange(len(turns))}


def analyze_positions(
    policy: PolicySpec,
    positions: LabeledPositions | str | PathLike[str] = "test-v1",
    *,
    seed: int = 0,
    jobs: int | None = None,
    name: str | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> PositionAnalysis:
    """Let `policy` choose an action in each position, and score it by the position's labels.

    Args:
        policy: Any policy, or a name or path that `load` accepts. Unless it reads "history", it is
            first called on its seat's earlier turns, which initializes a recurrent state.
        positions: The positions, or a name or path that `load_positions` accepts.
        seed: The seed of the policy's random generator.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        name: The name of `policy` in the tables.
        on_progress: Called with the completed and the total number of batches.

    Raises:
        ValueError: If an argument is invalid, or `policy` is for other rules.
        IllegalActionError: If `policy` returns an illegal action.
        EntrantError: If `policy` raises an exception or returns an array of the wrong shape.
    """
    positions, seed = resolve_positions(positions, None), validate_option("seed", seed, SEED_RANGE)
    name, rules, turns = name or get_default_name(policy), positions.rules, positions.turns
    bind_policy(policy := LegalActionWrapper(name, resolve_policy(policy, rules), rules), rules)
    groups = (np.flatnonzero(turns == turn) for turn in np.unique(turns))
    batches = [rows for group in groups for rows in split_chunks(group, _MAX_BATCH_SIZE)]
    tasks = enumerate(positions.observations[rows] for rows in batches)
    results = map_parallel(partial(_query_policy, PickledByValue(policy), rules, seed), tasks, jobs)
    actions, replies = np.empty(len(positions), int), ReplyLog()
    with count_replies(answers := Counter[str]()):
        for count, (rows, (ranks, log)) in enumerate(zip(batches, results, strict=True), 1):
            actions[rows] = ranks
            replies |= log
            on_progress(count, len(batches))
    analysis = PositionAnalysis(name, positions, seed, actions, dict(answers))
    # A replay for the probabilities would query a language model again.
    worst = [
        decision.add_reply(replies) if answers else decision.add_probabilities(policy)
        for decision in _list_worst(analysis)
    ]
    return replace(analysis, decisions=worst)


def _list_worst(analysis: PositionAnalysis) -> Iterator[Decision]:
    """Yield the worst decisions. In their records, the suits and the hidden cards are arbitrary."""
    positions, regrets, rules = analysis.positions, analysis.regrets, analysis.positions.rules
    rows = np.argsort(-regrets, kind="stable")[:REPORT_DECISION_COUNT]
    for row in rows[regrets[rows] > MIN_REGRET]:
        fields = layout_of(rules, "history").split(positions.observations[row, None])
        (deck,) = _create_decks(rules, fields, turn := int(positions.turns[row]))
        ranks = [*(fields["moves"][0, :turn] - 1).tolist(), int(analysis.actions[row])]
        names = [analysis.name if seat == turn % 2 else "opponent" for seat in rules.seats]
        record = Record.of(rules, deck, map(Card, ranks), players=names)
        yield Decision(record, turn, positions.action_values[row], positions.probabilities[row])


def _query_policy(
    pickled_policy: PickledByValue[Policy], rules: Rules, seed: int, task: tuple[int, Array]
) -> tuple[Array, ReplyLog]:
    """Replay the games of some observations at one turn, and return a new copy's actions there."""
    from ..solver.positions import Positions

    (index, observations), layout = task, layout_of(rules, "history")
    Positions.from_observations(rules, observations)  # rejects an impossible one
    pickled_policy.reseed_generators(create_seed_sequence(seed, SeedNamespace.WORKER, index))
    policy, turn = copy_policy(pickled_policy.value), int(layout.get_turn(observations[0]))
    seed_sequence = create_seed_sequence(seed, SeedNamespace.ANALYSIS, index)
    games = Games(rules, len(observations), seed_sequence, observation=get_observation_type(policy))
    games.reset(_create_decks(rules, layout.split(observations), turn))
    for ranks in layout.field(observations, "moves").T[:turn] - 1:
        if games.seat == turn % 2 and games.layout.observation != "history":
            policy(*games.observe(), games.rng)
        games.step(ranks)
    with active_reply_log.set(replies := ReplyLog()):
        return np.asarray(policy(*games.observe(), games.rng)), replies


def _create_decks(rules: Rules, fields: dict[str, Array], turn: int) -> Array:
    """Return decks that deal the cards in the order of play, followed by the current hands."""

    def list_cards(counts: Array) -> Array:
        cards = np.repeat(np.indices(counts.shape)[1] + 1, counts.ravel())
        return np.asarray(cards.reshape(len(counts), -1))

    is_held = np.zeros(rules.num_cards, bool)
    is_held[rules.table_size + turn : rules.get_deal_slice(turn).stop : 2] = True
    ranks = np.empty((len(fields["hand"]), rules.num_cards))
    ranks[:, is_held] = list_cards(fields["hand"])
    unseen = list_cards(NUM_SUITS - fields["seen"] - fields["hand"])
    ranks[:, ~is_held] = np.hstack([fields["opening"], fields["moves"][:, :turn], unseen])
    return np.asarray(ranks.argsort(kind="stable").argsort())
