"""95% confidence intervals for the mean of a bounded score, valid even with rare outcomes.

Student's t interval relies on the sample variance, which is zero until a rare outcome occurs.
Instead, each endpoint here is the exact binomial (Clopper-Pearson) bound for the least favorable
distribution: a two-point distribution with the sample's mean and variance, and with one point at
the score's bound in that direction. For binary outcomes this is the exact binomial interval, and
for large samples it converges to the t interval.
"""

from typing import NamedTuple

import numpy as np

from steal_pile_env.utils import Array

type Interval = dict[str, float]
"""An `Estimate` in JSON, as its `_asdict` returns it."""


class Estimate(NamedTuple):
    """A point estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_values(cls, values: Array, lower_bound: float = 0, upper_bound: float = 1) -> Estimate:
        """Estimate the mean of independent `values` in [`lower_bound`, `upper_bound`]."""
        return SampleStatistics(
            values.mean(), values.var(), len(values), lower_bound, upper_bound
        ).estimate_mean()

    @property
    def half_width(self) -> float:
        """The distance from `value` to the farther endpoint of the interval."""
        return max(self.high - self.value, self.value - self.low)

    def __format__(self, format_spec: str) -> str:
        format_spec = format_spec or ".3f"
        return f"{self.value:{format_spec}} ({self.low:{format_spec}} to {self.high:{format_spec}})"


class SampleStatistics(NamedTuple):
    """The moments and size of a sample, and the bounds on its possible values."""

    mean: float
    variance: float
    size: int
    lower_bound: float
    upper_bound: float

    def estimate_mean(self) -> Estimate:
        """Return the mean with its 95% confidence interval."""
        low = max(
            self.lower_bound, self.mean - self._compute_half_width(self.mean - self.lower_bound)
        )
        high = min(
            self.upper_bound, self.mean + self._compute_half_width(self.upper_bound - self.mean)
        )
        return Estimate(float(self.mean), float(low), float(high))

    def compute_p_value(self) -> float:
        """Return the two-sided p-value for the null hypothesis that the mean is zero.

        It is below 0.05 if and only if the confidence interval excludes zero.
        """
        from scipy.special import betaincc

        distance_to_bound = (
            self.mean - self.lower_bound if self.mean > 0 else self.upper_bound - self.mean
        )
        bound_probability, gap = self._fit_two_point_distribution(distance_to_bound)
        success_count = bound_probability * self.size
        null_probability = min(1, bound_probability + abs(self.mean) / gap)
        return float(
            min(1, 2 * betaincc(success_count + 1, self.size - success_count, null_probability))
        )

    def _compute_half_width(self, distance_to_bound: float) -> float:
        """Return the distance from the mean to the interval's endpoint toward one bound."""
        from scipy.special import betaincinv

        if distance_to_bound < 1e-12:
            return 0.0
        bound_probability, gap = self._fit_two_point_distribution(distance_to_bound)
        success_count = bound_probability * self.size
        return float(
            (betaincinv(success_count + 1, self.size - success_count, 0.975) - bound_probability)
            * gap
        )

    def _fit_two_point_distribution(self, distance_to_bound: float) -> tuple[float, float]:
        """Return the probability of the point at the bound, and the gap between the two points."""
        variance = np.maximum(self.variance, 0)  # Rounding in running sums can make it negative.
        bound_probability = variance / (variance + distance_to_bound**2)
        gap = distance_to_bound + variance / distance_to_bound
        return bound_probability, gap
