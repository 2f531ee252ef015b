"""The regret of each of a policy's decisions against `nash`, and the win share that it implies.

A decision's regret is the best action's win share minus the chosen one's, given what the player
knows. The game's value, less a game's regrets, estimates the win share without the luck of the
cards. Adding each deal's surplus over its value in the table makes the estimate unbiased.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import NamedTuple

import numpy as np

from steal_pile_env import Games, Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.policy import check_policy_rules
from steal_pile_env.utils import Array, validate_option

from ..loading.loader import PolicySpec, resolve_policy
from ..tournament.arena import get_default_name
from ..tournament.match import Entrant, play_match
from ..utils.parallel import ProgressCallback
from ..utils.replies import ReplyLog, active_reply_log, count_replies
from .decisions import (
    POSITION_TYPES,
    REPORT_DECISION_COUNT,
    Decision,
    classify_positions,
    select_worst,
)
from .oracle import MIN_REGRET, Oracle
from .regret_report import Analysis, Mistake
from .shards import count_decks, map_shards, split_decks

DEFAULT_GAME_COUNT, DEFAULT_MISTAKE_COUNT = 400, 5


class _Scores(NamedTuple):
    """The results of some decks. Each turn of a deck is the policy's in one of its two games."""

    regrets: Array  # (decks, turns)
    max_regrets: Array  # (decks, turns): of the worst legal action
    position_types: Array  # bool (decks, turns, types); all false for a forced move
    surpluses: Array  # (decks,): summed over the deals of both games
    win_shares: Array  # (decks,): summed over both games


def analyze_policy(
    policy: PolicySpec,
    rules: Rules | None = None,
    *,
    games: int = DEFAULT_GAME_COUNT,
    seed: int = 0,
    jobs: int | None = None,
    keep: int = DEFAULT_MISTAKE_COUNT,
    solution: str | PathLike[str] | None = None,
    name: str | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Analysis:
    """Play `policy` against `nash`, and compute the regret of each of its decisions.

    Args:
        policy: Any policy, or a name or path that `load` accepts.
        rules: The rules of a two-player game. Defaults to `Rules()`.
        games: The number of games, up to 1,000,000. It is rounded up to an even number, and to 60.
        seed: The seed of the decks and of the policies' random generators.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        keep: The number of worst decisions to return, from 0 to 100. Unless it is 0, the
            report has up to 100.
        solution: The output of `steal-pile solve`, for rules that `nash` has no table for.
        name: The name of `policy` in the tables and records.
        on_progress: Called with the completed and the total number of decks.

    Returns:
        An `Analysis`. Its `share` is the win share against `nash`, with `value`, `low` and `high`.

    Raises:
        ValueError: If an argument is invalid, or there is no solution for `rules`.
        IllegalActionError: If `policy` returns an illegal action.
        EntrantError: If `policy` raises an exception or returns an array of the wrong shape.
    """
    rules, keep = validate_rules(rules), validate_option("keep", keep, range(101))
    name = name or get_default_name(policy)
    entrant = name, resolve_policy(policy, rules)
    check_policy_rules(entrant[1], rules)
    shards = split_decks(rules, count_decks(games))
    decision_count = REPORT_DECISION_COUNT if keep else 0
    evaluate = partial(_analyze_shard, entrant, Oracle(rules, solution), decision_count)
    with count_replies(answers := Counter[str]()):
        parts, decisions = zip(
            *map_shards(evaluate, rules, shards, seed, jobs, on_progress), strict=True
        )
    scores = _Scores(*map(np.concatenate, zip(*parts, strict=True)))
    worst = select_worst(chain(*decisions))
    if not answers:  # A replay would query a language model again.
        worst = [decision.add_probabilities(entrant[1]) for decision in worst]
    return Analysis(
        name,
        rules,
        seed,
        deck_shares=0.5 + (scores.surpluses - scores.regrets.sum(axis=1)) / 2,
        deck_wins=scores.win_shares / 2,
        regrets=scores.regrets,
        max_regrets=scores.max_regrets,
        position_types=scores.position_types,
        mistakes=[*map(Mistake.from_decision, worst[:keep])],
        answers=dict(answers),
        decisions=worst,
    )


def _analyze_shard(
    entrant: Entrant, oracle: Oracle, decision_count: int, dealt_games: Games
) -> tuple[_Scores, list[Decision]]:
    entrants: list[Entrant] = [entrant, ("nash", oracle.nash)]
    shape = dealt_games.num_games, dealt_games.rules.num_moves
    types = np.zeros((*shape, len(POSITION_TYPES)), bool)
    scores = _Scores(
        np.zeros(shape), np.zeros(shape), types, np.zeros(shape[0]), np.zeros(shape[0])
    )
    decisions = []
    for seat, seating in enumerate([(0, 1), (1, 0)]):
        with active_reply_log.set(replies := ReplyLog()):
            games = play_match(dealt_games, entrants, seating).games
        scores.win_shares[:] += games.win_shares[:, seat]
        labels = _score_moves(oracle, dealt_games.copy(), games.get_moves(), seat, scores)
        scores.surpluses[:] += oracle.nash.sum_surpluses(dealt_games, games.get_moves(), seat)
        names = tuple(entrants[index][0] for index in seating)
        regrets = scores.regrets * (np.arange(shape[1]) % 2 == seat)
        worst = np.argsort(-regrets, axis=None, kind="stable")[:decision_count]
        for game, turn in np.transpose(np.unravel_index(worst, shape)).tolist():
            if regrets[game, turn] > MIN_REGRET:
                record = replace(games.record(game), players=names)
                decision = Decision(record, turn, *labels[:, game, turn].copy())
                decisions.append(decision.add_reply(replies))
    return scores, select_worst(decisions)


def _score_moves(oracle: Oracle, games: Games, moves: Array, seat: int, scores: _Scores) -> Array:
    """Replay `moves` in `games`, and write the regrets of `seat`.

    Returns its action values and the solution's probabilities, as (2, games, turns, ranks).
    """
    labels = np.zeros((2, *moves.shape, games.rules.num_ranks))
    for turn, ranks in enumerate(moves.T):
        if games.seat == seat:
            observations, masks = games.observe(observation="history")
            rows = np.flatnonzero(masks.sum(axis=1) > 1)
            result = oracle.evaluate(observations[rows], beliefs=False)
            labels[:, rows, turn], regrets = result[:2], result.regrets
            scores.regrets[rows, turn] = regrets[np.arange(len(rows)), ranks[rows]]
            scores.max_regrets[rows, turn] = np.nanmax(regrets, axis=1)
            scores.position_types[:, turn] = classify_positions(games.rules, observations, masks)
        games.step(ranks)
    return labels
