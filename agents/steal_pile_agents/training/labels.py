"""The labels that distillation trains on, from the oracle's positions."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from steal_pile_env.game import extract_summary
from steal_pile_env.utils import Array

from ..analysis.labeled_positions import LabeledPositions
from ..analysis.labeling import Labeler, NoisyPolicy, select_deals
from ..analysis.oracle import Oracle
from ..analysis.shards import map_shards, split_decks
from ..policies.baselines import Counting
from ..utils.parallel import ProgressCallback
from ..utils.seeds import SeedNamespace

_RANDOM_MOVE_RATE = 0.3  # so that the deals include those that an exploiter steers toward
_SAMPLE_COUNT_RATIO = 3  # between adjacent deals, which is about the ratio of their mistakes' costs
_REPLAY_COUNT = 119
_MIN_REGRET_SCALE = 0.002  # so that the values are also trained where no action matters


class Labels(NamedTuple):
    """Decisions, with one row each."""

    observations: Array  # "summary"
    probabilities: Array  # float16 (rows, ranks)
    regrets: Array  # float16 (rows, ranks): in win share; 0 for an illegal action
    win_shares: Array  # of the best action
    regret_scales: Array  # the mean regret of the worst action, in the row's deal
    frequencies: Array  # relative, in play

    @classmethod
    def from_positions(cls, positions: LabeledPositions, frequency: float = 1) -> Self:
        rules, regrets = positions.rules, np.nan_to_num(positions.regrets)
        deals = positions.turns // len(rules.deal_turns[0])
        keys = positions.game_indices * np.int64(len(rules.deal_turns)) + deals
        _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
        scales = np.bincount(groups, regrets.max(axis=1)) / counts + _MIN_REGRET_SCALE
        return cls(
            np.array(extract_summary(rules, positions.observations), order="C"),
            positions.probabilities.astype(np.float16),
            regrets.astype(np.float16),
            np.nanmax(positions.action_values, axis=1),
            scales[groups].astype(np.float32),
            np.full(len(positions), frequency, np.float32),
        )


def generate_labels(
    oracle: Oracle, deal_count: int, seed: int, jobs: int | None, on_progress: ProgressCallback
) -> Iterator[Labels]:
    """Yield the labels of about `deal_count` deals. The one before the last gets the most."""
    rules, deals = oracle.rules, select_deals(oracle.rules, None)
    weights = _SAMPLE_COUNT_RATIO ** -abs(np.arange(len(deals)) + 2.0 - len(rules.deal_turns))
    counts = np.ceil(deal_count * weights / weights.sum()).astype(int).tolist()
    policy = NoisyPolicy(Counting(rules), _RANDOM_MOVE_RATE)
    for turns, count, stop in zip(deals, counts, accumulate(counts), strict=True):

        def report_progress(completed: float, total: float, stop: int = stop) -> None:
            on_progress(stop - total + completed, sum(counts))

        labeler = Labeler(oracle, policy, [turns], replay_count=_REPLAY_COUNT)
        shards = split_decks(rules, count)
        parts = map_shards(
            labeler, rules, shards, seed, jobs, report_progress, SeedNamespace.DATASET
        )
        yield from (Labels.from_positions(positions, 1 / count) for positions in parts)
