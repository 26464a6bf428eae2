"""The regression of a rater's grades or numbers on those of the other raters."""

from typing import NamedTuple, Self

import numpy as np

from consensio.analysis.raters.assessment import MIN_RELATIVE_SKILL, Z_THRESHOLD, divide_or_zero
from consensio.core.arrays import Floats, Mask
from consensio.engine.block import Block
from consensio.methods.continuous.common.robust import compute_weighted_median

# Relative to the median standard deviation of a residual. A smaller bias has little effect.
_MIN_RELATIVE_BIAS = 0.5
_ROUNDING_ERROR = 1e-12  # relative to a sum of squares


def sum_moments(block: Block, values: Floats, others: Floats, is_checked: Mask) -> Floats:
    """Return the (6, raters) sums of 1, x, y, xx, yy and xy, for x `values` and y `others`."""
    x, y = values * is_checked, others * is_checked
    terms = is_checked.astype(float), x, y, x * x, y * y, x * y
    return np.array([block.sum_by_rater(term) for term in terms])


class Trend(NamedTuple):
    """The moments of each rater's labels and of the other raters' on the same units."""

    size: Floats
    bias: Floats
    variance: Floats
    others_variance: Floats
    covariance: Floats

    @classmethod
    def from_moments(cls, sums: Floats) -> Self:
        x, y, xx, yy, xy = divide_or_zero(sums[1:], sums[0])
        variance = np.maximum((1 - _ROUNDING_ERROR) * xx - x**2, 0)
        others_variance = np.maximum((1 - _ROUNDING_ERROR) * yy - y**2, 0)
        return cls(sums[0], x - y, variance, others_variance, xy - x * y)

    @property
    def slope(self) -> Floats:
        return divide_or_zero(self.covariance, self.others_variance)

    @property
    def median_slope(self) -> float:
        return compute_weighted_median(self.slope, self.size)

    @property
    def slope_margin(self) -> Floats:
        unexplained = np.maximum(self.variance - self.slope * self.covariance, 0)
        variance = divide_or_zero(unexplained, (self.size - 2) * self.others_variance)
        return Z_THRESHOLD * np.sqrt(variance)

    @property
    def is_positive(self) -> Mask:
        """A rater who compresses the scale has a small slope, but not a small correlation."""
        deviations = np.sqrt(self.variance * self.others_variance)
        correlation = divide_or_zero(self.covariance, deviations)
        is_large = self.slope > MIN_RELATIVE_SKILL * self.median_slope
        is_large |= correlation > 2 * MIN_RELATIVE_SKILL * compute_weighted_median(
            correlation, self.size
        )
        return is_large & (self.slope > self.slope_margin) & (self.variance > 0)

    @property
    def is_negative(self) -> Mask:
        return (self.slope < -self.slope_margin) & (self.variance > 0)

    @property
    def is_flat(self) -> Mask:
        """Whether the slope is significantly below the median slope, and below half of it."""
        margin = np.maximum(self.slope_margin, abs(self.median_slope) / 2)
        return (self.slope < self.median_slope - margin) & (self.others_variance > 0)

    def flag_bias(self, is_eligible: Mask) -> dict[str, Mask]:
        """Return the "harsh" and "lenient" flags."""
        variance = np.maximum(self.variance + self.others_variance - 2 * self.covariance, 0)
        margin = Z_THRESHOLD * np.sqrt(divide_or_zero(variance, self.size - 3))  # near Student's t
        min_bias = _MIN_RELATIVE_BIAS * np.sqrt(compute_weighted_median(variance, self.size))
        threshold = np.maximum(margin, min_bias) + np.sqrt(_ROUNDING_ERROR)
        is_harsh, is_lenient = self.bias < -threshold, self.bias > threshold
        return {"harsh": is_eligible & is_harsh, "lenient": is_eligible & is_lenient}
