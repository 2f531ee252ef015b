import numpy as np
import pytest
from scipy import stats

from steal_pile_agents.utils.intervals import Estimate, SampleStatistics


@pytest.mark.parametrize(("win_count", "game_count"), [(0, 200), (1, 30), (17, 40), (200, 200)])
def test_binary_outcomes_get_clopper_pearson_interval(win_count, game_count):
    expected = stats.binomtest(win_count, game_count).proportion_ci()
    estimate = Estimate.from_values(1.0 * (np.arange(game_count) < win_count))
    assert estimate == pytest.approx((win_count / game_count, *expected))


def test_large_sample_interval_matches_student_t_interval():
    values = np.random.default_rng(0).random(1_000_000)
    expected = stats.ttest_1samp(values, 0).confidence_interval().high - values.mean()
    assert Estimate.from_values(values).half_width == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("sample_size", [30, 400, 10_000])
@pytest.mark.parametrize(
    ("common_value", "rare_value"), [(0.5, 0), (0.5, 0.75), (0, 1), (1 / 3, 1)]
)
def test_coverage_is_at_least_95_percent_for_rare_outcomes(sample_size, common_value, rare_value):
    difference = rare_value - common_value
    rare_counts = np.arange(min(sample_size, 150) + 1)
    sample_rates = rare_counts / sample_size
    means = common_value + sample_rates * difference
    variances = sample_rates * (1 - sample_rates) * difference**2
    _, lows, highs = np.transpose(
        [
            SampleStatistics(mean, variance, sample_size, 0, 1).estimate_mean()
            for mean, variance in zip(means, variances, strict=True)
        ]
    )
    for true_rate in np.geomspace(0.01, min(sample_size / 2, 80), 300) / sample_size:
        true_mean = common_value + true_rate * difference
        is_covered = (lows <= true_mean) & (true_mean <= highs)
        assert stats.binom.pmf(rare_counts, sample_size, true_rate) @ is_covered >= 0.95


@pytest.mark.parametrize("sign", [1, -1])
def test_p_value_is_5_percent_when_interval_bound_is_zero(sign):
    statistics = SampleStatistics(0.3 * sign, 0.1, 50, -0.5, 1)
    bound = statistics.estimate_mean().low if sign > 0 else statistics.estimate_mean().high
    shifted = SampleStatistics(statistics.mean - bound, 0.1, 50, -0.5 - bound, 1 - bound)
    assert shifted.compute_p_value() == pytest.approx(0.05)
