"""The arena's result as JSON-serializable dicts. docs/benchmarking.md describes each key."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Any, NotRequired, TypedDict

from steal_pile_env import Rules
from steal_pile_env.game import ENVIRONMENT_VERSION

from ..networks.policy import NetworkPolicy
from ..networks.serialization import compute_checksum
from ..utils.intervals import Interval
from .match import Entrant
from .scores import ScoreAccumulator, select_worst_losses

__all__ = ["Result"]

FORMAT_VERSION = 2  # adds the rule option `teams` and the key `partners`


class ArenaSettings(TypedDict):
    """The validated arguments of `arena`."""

    games: int | None
    precision: float | None
    seed: int
    tables: str


class EntrantSummary(TypedDict):
    """An entrant's metadata and its results over all lineups."""

    name: str
    trained_against: list[str] | None
    weights_sha256: str | None
    seconds_per_move: float
    rating: Interval | None  # None with fewer than three entrants
    answers: NotRequired[dict[str, int]]  # the reply counts of a `TextPolicy`


class EntrantScores(TypedDict):
    """An entrant's results in one lineup."""

    share: Interval  # the mean win share per seat
    ties: float  # the fraction of games in which it shared the win
    margin: Interval  # its team's cards minus the mean of the other teams'
    share_by_seat: list[float]


class Difference(TypedDict):
    """The win share of `first` minus that of `second` in one lineup, paired by deck."""

    first: str
    second: str
    difference: Interval
    p_value: float
    significant: bool  # at 5%, with Bonferroni correction over all differences in the result


class LineupResult(TypedDict):
    lineup: list[str]
    games: int
    results: dict[str, EntrantScores]
    differences: list[Difference]


class WorstLoss(TypedDict):
    entrant: str
    margin: float
    record: dict[str, Any]


class PartnerResults(TypedDict):
    """`shares[a][b]` is the win share of `a` with `b` as partner, against `against`."""

    against: str
    games: int  # per pair of distinct entrants; an entrant partnered with itself plays half as many
    shares: dict[str, dict[str, Interval]]


class Result(TypedDict):
    """The return value of `arena`, and the content of results.json.

    Attributes:
        format: `"steal-pile-arena"`.
        version: The version of this format.
        environment_version: The version of the environment.
        packages: The installed versions of steal-pile and NumPy.
        rules: The fields of `Rules`.
        settings: The arguments `games`, `precision`, `seed` and `tables`.
        deals: The number of decks that every lineup played.
        entrants: Each entrant's name, rating, time per move and metadata.
        cross_table: `cross_table[a][b]` is the win share of `a` against copies of `b`.
        tables: The results of each lineup.
        worst_losses: Up to `keep` losses of each entrant, with their records.
        partners: The results of each pair of entrants as a team. Present only with
            `teams="partners"` and `tables="all"`.
    """

    format: str
    version: int
    environment_version: int
    packages: dict[str, str]
    rules: dict[str, int | str]
    settings: ArenaSettings
    deals: int
    entrants: list[EntrantSummary]
    cross_table: dict[str, dict[str, Interval]]
    tables: list[LineupResult]
    worst_losses: list[WorstLoss]
    partners: NotRequired[PartnerResults]


def summarize_results(
    rules: Rules,
    entrants: list[Entrant],
    lineup_scores: list[ScoreAccumulator],
    settings: ArenaSettings,
    losses_per_entrant: int,
) -> Result:
    from importlib.metadata import version

    names = [name for name, _ in entrants]
    comparison_count = sum(len(scores.compute_paired_differences()) for scores in lineup_scores)
    head_to_head_scores = [
        scores
        for scores in lineup_scores
        if len(scores.entrants) == 2 and any(map(scores.has_exactly_one_team, scores.entrants))
    ]
    cross_table: dict[str, dict[str, Interval]] = {name: {} for name in names}
    for scores in head_to_head_scores:
        for entrant, opponent in scores.entrants, scores.entrants[::-1]:
            if scores.has_exactly_one_team(entrant):
                win_share = scores.estimate_win_share(entrant)
                cross_table[names[entrant]][names[opponent]] = win_share._asdict()
    summaries = [
        _summarize_entrant(index, name, policy, lineup_scores, rules)
        for index, (name, policy) in enumerate(entrants)
    ]
    if len(entrants) > 2:
        from .ratings import estimate_ratings

        ratings = estimate_ratings(head_to_head_scores, len(entrants), settings["seed"])
        for summary, rating in zip(summaries, ratings, strict=True):
            summary["rating"] = rating._asdict()
    losses = [loss for scores in lineup_scores for loss in scores.losses]
    return {
        "format": "steal-pile-arena",
        "version": FORMAT_VERSION,
        "environment_version": ENVIRONMENT_VERSION,
        "packages": {package: version(package) for package in ("steal-pile", "numpy")},
        "rules": asdict(rules),
        "settings": settings,
        "deals": lineup_scores[0].deck_count,
        "entrants": summaries,
        "cross_table": cross_table,
        "tables": [_summarize_lineup(scores, names, comparison_count) for scores in lineup_scores],
        "worst_losses": [
            {"entrant": names[entrant], "margin": margin, "record": json.loads(record.to_json())}
            for margin, entrant, record in select_worst_losses(losses, losses_per_entrant)
        ],
    }


def summarize_partners(result: Result, partner_scores: list[ScoreAccumulator]) -> PartnerResults:
    """Return each pair's win share as a team. The diagonal comes from `result["cross_table"]`."""
    names = list(result["cross_table"])
    opponent = names[-1]
    win_shares = {
        name: {name: row[opponent]} if opponent in row else {}
        for name, row in result["cross_table"].items()
    }
    for scores in partner_scores:
        first, second = (names[entrant] for entrant in scores.lineup[:2])
        win_share = scores.estimate_win_share(scores.lineup[0])._asdict()
        win_shares[first][second] = win_shares[second][first] = win_share
    return {"against": opponent, "games": partner_scores[0].num_games, "shares": win_shares}


def _summarize_entrant(
    entrant: int, name: str, policy: object, lineup_scores: list[ScoreAccumulator], rules: Rules
) -> EntrantSummary:
    entrant_scores = [scores for scores in lineup_scores if entrant in scores.entrants]
    seconds = sum(scores.seconds[scores.entrants.index(entrant)] for scores in entrant_scores)
    move_count = rules.moves_per_player * sum(
        scores.num_games * scores.lineup.count(entrant) for scores in entrant_scores
    )
    summary: EntrantSummary = {
        "name": name,
        "trained_against": None,
        "weights_sha256": None,
        "seconds_per_move": float(seconds / move_count),
        "rating": None,
    }
    if isinstance(network := getattr(policy, "guide", policy), NetworkPolicy):
        summary["trained_against"] = list(network.trained_against)
        summary["weights_sha256"] = compute_checksum("", network.weights)
    reply_counts = Counter[str]()
    for scores in entrant_scores:
        reply_counts.update(scores.reply_counts[scores.entrants.index(entrant)])
    if reply_counts:
        summary["answers"] = dict(reply_counts)
    return summary


def _summarize_lineup(
    scores: ScoreAccumulator, entrant_names: list[str], comparison_count: int
) -> LineupResult:
    results: dict[str, EntrantScores] = {
        entrant_names[entrant]: {
            "share": scores.estimate_win_share(entrant)._asdict(),
            "ties": float(scores.tie_rate_sums[row] / scores.deck_count),
            "margin": scores.estimate_lead(entrant)._asdict(),
            "share_by_seat": (scores.win_share_sums_by_seat[row] / scores.deck_count).tolist(),
        }
        for row, entrant in enumerate(scores.entrants)
    }
    differences: list[Difference] = [
        {
            "first": entrant_names[first],
            "second": entrant_names[second],
            "difference": statistics.estimate_mean()._asdict(),
            "p_value": statistics.compute_p_value(),
            "significant": statistics.compute_p_value() < 0.05 / comparison_count,  # Bonferroni
        }
        for first, second, statistics in scores.compute_paired_differences()
    ]
    return {
        "lineup": [entrant_names[entrant] for entrant in scores.lineup],
        "games": scores.num_games,
        "results": results,
        "differences": differences,
    }
