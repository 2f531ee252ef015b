"""Bradley-Terry ratings on the Elo scale, fitted by choix."""

import choix
import numpy as np
from scipy.stats import bootstrap

from steal_pile_env.utils import Array

from ..utils.intervals import Estimate
from .scores import NUM_BUCKETS, ScoreAccumulator

_ELO_SCALE = 400 / np.log(10)
# The Poisson mean at which an outcome is never observed with probability 0.025.
_UNOBSERVED_DECK_COUNT = -np.log(0.025)


def estimate_ratings(
    head_to_head_scores: list[ScoreAccumulator], num_entrants: int, seed: int
) -> list[Estimate]:
    """Return zero-mean ratings, from the lineups in which one entrant faces copies of another.

    All lineups play the same decks, so each bootstrap resample uses the same buckets of decks for
    all of them. A bootstrap cannot sample an outcome that was never observed, so each bound is
    widened by the effect of `_UNOBSERVED_DECK_COUNT` more wins or losses in each lineup.
    """

    def count_wins(bucket_indices: Array) -> Array:
        # A pseudocount of half a win each way keeps the rating of an undefeated entrant finite.
        win_counts = 0.5 - 0.5 * np.eye(num_entrants)
        for scores in head_to_head_scores:
            first, second = scores.entrants
            # Win shares are per seat, so entrants of equal strength have equal sums.
            win_share_sums = scores.win_share_sums_by_bucket[bucket_indices].sum(axis=0)
            win_counts[first, second] += win_share_sums[0]
            win_counts[second, first] += win_share_sums[1]
        return win_counts

    nonempty_buckets = np.arange(min(NUM_BUCKETS, head_to_head_scores[0].deck_count))
    observed_wins = count_wins(nonempty_buckets)
    intervals = bootstrap(
        (nonempty_buckets,),
        lambda bucket_indices: _fit_ratings(count_wins(bucket_indices)),
        n_resamples=999,
        method="percentile",
        rng=np.random.default_rng(seed),
    ).confidence_interval
    ratings = _fit_ratings(observed_wins)
    estimates = []
    for entrant, (rating, low, high) in enumerate(zip(ratings, *intervals, strict=True)):
        extra_wins = np.zeros_like(observed_wins)
        for scores in head_to_head_scores:
            if entrant in scores.entrants:
                opponent = sum(scores.entrants) - entrant
                extra_wins[entrant, opponent] += _UNOBSERVED_DECK_COUNT
        low_shift = _fit_ratings(observed_wins + extra_wins.T)[entrant] - rating
        high_shift = _fit_ratings(observed_wins + extra_wins)[entrant] - rating
        estimates.append(Estimate(*map(float, (rating, low + low_shift, high + high_shift))))
    return estimates


def _fit_ratings(win_counts: Array) -> Array:
    """Return Elo-scale ratings, where entrant `i` beat entrant `j` `win_counts[i, j]` times."""
    return np.asarray(choix.ilsr_pairwise_dense(win_counts) * _ELO_SCALE)
