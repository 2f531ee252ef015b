"""Running sums over decks, whose memory use does not depend on the number of decks."""

from collections import Counter
from itertools import combinations, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import Array

from ..utils.intervals import Estimate, SampleStatistics
from .match import MatchResult, list_seatings

NUM_BUCKETS = 100  # groups of decks, which the ratings' bootstrap resamples
Lineup = tuple[int, ...]  # the sorted entrant indices, one per seat
Loss = tuple[float, int, Any]  # the card margin, the entrant index and the game's record
_WIN_SHARE, _LEAD = range(2)  # indices on the metric axis


def select_worst_losses(losses: list[Loss], losses_per_entrant: int) -> list[Loss]:
    """Return each entrant's losses with the lowest margins, sorted by entrant and then margin."""
    sorted_losses = sorted(losses, key=lambda loss: (loss[1], loss[0]))
    return [
        loss
        for _, entrant_losses in groupby(sorted_losses, itemgetter(1))
        for loss in islice(entrant_losses, losses_per_entrant)
    ]


class ScoreAccumulator:
    """Sufficient statistics of one lineup's results.

    The sampling unit is the deck. The seatings of one deck are not independent, so an entrant's
    score on a deck is its mean over them. Entrant axes follow the order of `entrants`, the
    lineup's distinct entrant indices.
    """

    def __init__(self, rules: Rules, lineup: Lineup) -> None:
        self.rules = rules
        self.lineup = lineup
        self.entrants = sorted(set(lineup))
        num_entrants = len(self.entrants)
        self.deck_count = 0
        self.sums = np.zeros((2, num_entrants))  # the first axis is the metric
        self.product_sums = np.zeros((2, num_entrants, num_entrants))  # for covariances
        self.win_share_sums_by_bucket = np.zeros((NUM_BUCKETS, num_entrants))
        self.win_share_sums_by_seat = np.zeros((num_entrants, len(lineup)))
        self.tie_rate_sums = np.zeros(num_entrants)
        self.seconds = np.zeros(num_entrants)
        self.reply_counts = [Counter[str]() for _ in self.entrants]
        self.losses: list[Loss] = []

    @property
    def num_games(self) -> int:
        return self.deck_count * len(list_seatings(self.rules, self.lineup))

    def has_exactly_one_team(self, entrant: int) -> bool:
        return self.lineup.count(entrant) == len(self.rules.team_seats[0])

    def add_batch(self, matches: list[MatchResult], first_deck_index: int) -> None:
        """Add one batch of decks. `matches` contains its result in each seating."""
        num_decks = matches[0].games.num_games
        deck_means = np.zeros((2, len(self.entrants), num_decks))
        for seating, games, seconds, reply_counts in matches:
            win_shares, leads = games.win_shares.T, games.leads.T
            for seat, entrant in enumerate(seating):
                row = self.entrants.index(entrant)
                weight = 1 / self.lineup.count(entrant) / len(matches)
                deck_means[_WIN_SHARE, row] += weight * win_shares[seat]
                deck_means[_LEAD, row] += weight * leads[seat]
                seat_weight = weight * len(seating)
                self.win_share_sums_by_seat[row, seat] += seat_weight * win_shares[seat].sum()
                is_tie = (win_shares[seat] > 0) & (win_shares[seat] < 1)
                self.tie_rate_sums[row] += weight * np.count_nonzero(is_tie)
                self.seconds[row] += seconds[seat]
                self.reply_counts[row].update(reply_counts[seat])
        self.deck_count += num_decks
        self.sums += deck_means.sum(axis=2)
        self.product_sums += np.einsum("kad,kbd->kab", deck_means, deck_means)
        bucket_indices = np.arange(first_deck_index, first_deck_index + num_decks) % NUM_BUCKETS
        self.win_share_sums_by_bucket += np.array(
            [np.bincount(bucket_indices, means, NUM_BUCKETS) for means in deck_means[_WIN_SHARE]]
        ).T

    def merge_from(self, other: ScoreAccumulator) -> None:
        self.deck_count += other.deck_count
        self.sums += other.sums
        self.product_sums += other.product_sums
        self.win_share_sums_by_bucket += other.win_share_sums_by_bucket
        self.win_share_sums_by_seat += other.win_share_sums_by_seat
        self.tie_rate_sums += other.tie_rate_sums
        self.seconds += other.seconds
        for counts, other_counts in zip(self.reply_counts, other.reply_counts, strict=True):
            counts.update(other_counts)
        self.losses += other.losses

    def estimate_win_share(self, entrant: int) -> Estimate:
        return self._compute_win_share_statistics(entrant).estimate_mean()

    def estimate_lead(self, entrant: int) -> Estimate:
        bound = self.rules.num_cards
        weights = self._encode_one_hot(entrant)
        return self._compute_statistics(_LEAD, weights, -bound, bound).estimate_mean()

    def predict_max_half_width(self, deck_count: int) -> float:
        """Return the largest win-share half-width after `deck_count` decks at this variance."""
        statistics = map(self._compute_win_share_statistics, self.entrants)
        return max(
            sample._replace(size=deck_count).estimate_mean().half_width for sample in statistics
        )

    def compute_paired_differences(self) -> list[tuple[int, int, SampleStatistics]]:
        """Return each pair of entrants with its difference in win share, paired by deck."""
        differences = []
        for first, second in combinations(self.entrants, 2):
            weights = self._encode_one_hot(first) - self._encode_one_hot(second)
            bounds = -self._get_max_win_share(second), self._get_max_win_share(first)
            statistics = self._compute_statistics(_WIN_SHARE, weights, *bounds)
            differences.append((first, second, statistics))
        return differences

    def _get_max_win_share(self, entrant: int) -> float:
        """Return the bound on the mean over `entrant`'s seats, of which one team's can win."""
        return min(1, len(self.rules.team_seats[0]) / self.lineup.count(entrant))

    def _compute_win_share_statistics(self, entrant: int) -> SampleStatistics:
        weights = self._encode_one_hot(entrant)
        return self._compute_statistics(_WIN_SHARE, weights, 0, self._get_max_win_share(entrant))

    def _encode_one_hot(self, entrant: int) -> Array:
        return np.asarray(np.equal(self.entrants, entrant), float)

    def _compute_statistics(
        self, metric: int, weights: Array, lower_bound: float, upper_bound: float
    ) -> SampleStatistics:
        """Return the statistics over decks of `metric`, summed over entrants with `weights`."""
        mean = float(weights @ self.sums[metric]) / self.deck_count
        mean_square = float(weights @ self.product_sums[metric] @ weights) / self.deck_count
        variance = mean_square - mean**2
        return SampleStatistics(mean, variance, self.deck_count, lower_bound, upper_bound)
