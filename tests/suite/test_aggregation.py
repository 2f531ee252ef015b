import numpy as np
import pytest
from scipy.stats import norm

from steal_pile_agents.suite import aggregation
from steal_pile_agents.suite.aggregation import (
    estimate_improvement_probability,
    estimate_interquartile_mean,
)

LOW_SCORES = np.array([0, 1, 2, 9.0])
HIGH_SCORES = np.array([3, 4, 5, 100.0])
MIN_COVERAGE = 0.925  # 0.95 minus two standard errors of 300 repetitions


def test_interquartile_mean_pools_tasks():
    assert estimate_interquartile_mean([LOW_SCORES, HIGH_SCORES]).value == (2 + 3 + 4 + 5) / 4


def test_improvement_probability_averages_over_tasks():
    estimate = estimate_improvement_probability([LOW_SCORES] * 2, [HIGH_SCORES, LOW_SCORES])
    assert estimate.value == (3 / 16 + 1 / 2) / 2


def test_improvement_interval_has_nonzero_width_when_every_run_wins():
    estimate = estimate_improvement_probability([np.arange(5.0) + 9], [np.arange(5.0)])
    assert estimate == pytest.approx((1, 0.025 ** (1 / 5), 1))


def test_bootstrap_is_stratified_by_task():
    assert estimate_interquartile_mean([np.zeros(5), np.ones(5)]) == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(("num_tasks", "num_seeds"), [(1, 3), (1, 5), (1, 20), (5, 5)])
@pytest.mark.parametrize("distribution", ["normal", "exponential"])
@pytest.mark.slow
def test_interquartile_mean_interval_has_nominal_coverage(
    num_tasks, num_seeds, distribution, monkeypatch
):
    monkeypatch.setattr(aggregation, "_NUM_RESAMPLES", 100)
    sample_noise = getattr(np.random.default_rng(0), distribution)
    task_offsets = np.arange(num_tasks)[:, None]
    population = task_offsets + sample_noise(size=(num_tasks, 100_000))
    true_value = np.sort(population, axis=None).reshape(4, -1)[1:3].mean()
    estimates = [
        estimate_interquartile_mean(task_offsets + sample_noise(size=(num_tasks, num_seeds)))
        for _ in range(300)
    ]
    assert np.mean([low <= true_value <= high for _, low, high in estimates]) >= MIN_COVERAGE


@pytest.mark.parametrize(("num_tasks", "mean_difference"), [(1, 0), (1, 2), (3, 0), (3, 3)])
@pytest.mark.slow
def test_improvement_interval_has_nominal_coverage(num_tasks, mean_difference, monkeypatch):
    monkeypatch.setattr(aggregation, "_NUM_RESAMPLES", 100)
    scores = np.random.default_rng(0).normal(size=(300, 2, num_tasks, 5))
    true_value = norm.cdf(mean_difference / 2**0.5)
    estimates = [
        estimate_improvement_probability([*first_scores + mean_difference], [*second_scores])
        for first_scores, second_scores in scores
    ]
    assert np.mean([low <= true_value <= high for _, low, high in estimates]) >= MIN_COVERAGE
