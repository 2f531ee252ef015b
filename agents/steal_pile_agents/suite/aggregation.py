"""The aggregate metrics of Agarwal et al. (2021), with intervals that are valid for few seeds.

Each sample contains one task's scores, with shape `(num_seeds,)`. SciPy's bootstrap resamples
within each sample, so it is stratified by task. Its percentile intervals are far too narrow for
five seeds, so only its standard error is used.
"""

from collections.abc import Callable, Sequence

import numpy as np

from steal_pile_env.utils import Array

from ..utils.intervals import Estimate, SampleStatistics

_NUM_RESAMPLES = 2000


def estimate_interquartile_mean(samples: Sequence[Array]) -> Estimate:
    """Return the interquartile mean of the pooled scores, with a 95% Student's t interval.

    The bounds are NaN if a sample has only one seed.
    """
    from scipy.stats import t, trim_mean

    def compute_statistic(*resamples: Array, axis: int = -1) -> Array:
        return np.asarray(trim_mean(np.concatenate(resamples, axis), 0.25, axis))

    value = float(compute_statistic(*samples))
    num_seeds = min(map(len, samples))
    standard_error = _estimate_standard_error(samples, compute_statistic)
    half_width = float(t.ppf(0.975, num_seeds - 1) * standard_error)
    return Estimate(value, value - half_width, value + half_width)


def estimate_improvement_probability(
    first_samples: Sequence[Array], second_samples: Sequence[Array]
) -> Estimate:
    """Return the probability that a run of the first algorithm outscores a run of the second.

    Tasks have equal weight. The interval is the arena's for bounded scores, because five wins out
    of five have zero sample variance.
    """
    num_tasks = len(first_samples)
    samples = [*first_samples, *second_samples]

    def compute_mean_win_probability(*resamples: Array, axis: int = -1) -> Array:
        pairs = zip(resamples[:num_tasks], resamples[num_tasks:], strict=True)
        return np.asarray(np.mean([_compute_win_probability(*pair) for pair in pairs], axis=0))

    value = float(compute_mean_win_probability(*samples))
    standard_error = _estimate_standard_error(samples, compute_mean_win_probability)
    if np.isnan(standard_error):
        return Estimate(value, np.nan, np.nan)
    sample_size = num_tasks * min(map(len, samples))
    variance = min(standard_error**2 * sample_size, value * (1 - value))
    return SampleStatistics(value, variance, sample_size, 0, 1).estimate_mean()


def _compute_win_probability(first_scores: Array, second_scores: Array) -> Array:
    """Return the normalized Mann-Whitney U statistic along the last axis. A tie counts half."""
    from scipy.stats import mannwhitneyu

    win_count = mannwhitneyu(first_scores, second_scores, axis=-1, method="asymptotic").statistic
    return np.asarray(win_count / (first_scores.shape[-1] * second_scores.shape[-1]))


def _estimate_standard_error(samples: Sequence[Array], statistic: Callable[..., Array]) -> float:
    """Return the bootstrap standard error of `statistic`, or NaN with fewer than two seeds."""
    from scipy.stats import bootstrap

    if (num_seeds := min(map(len, samples))) < 2:
        return np.nan
    rng = np.random.default_rng(0)
    result = bootstrap(samples, statistic, n_resamples=_NUM_RESAMPLES, method="percentile", rng=rng)
    bessel_correction = np.sqrt(num_seeds / (num_seeds - 1))
    return float(result.standard_error * bessel_correction)
