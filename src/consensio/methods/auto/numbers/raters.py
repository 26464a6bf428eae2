"""The raters' parameters, and the posterior of each unit. All values are in standard units.

A label is slope * truth + bias + factors . loadings + noise, with the truth measured from the
center of its target. The truth has a flat prior, so that no unit is drawn toward the others, and
the factors are standard normal.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.method import take_rows
from consensio.methods.continuous.common.products import compute_label_dots, sum_by_unit
from consensio.methods.near_copies.detection import compute_vote_shares
from consensio.numerics.jit import kernel
from consensio.numerics.small_matrices import (
    compute_outer_products,
    invert_matrices,
    multiply_vectors,
)

REWEIGHTING_COUNT = 3
MAX_NOISE = 1e4  # Beyond this variance, a rater's labels are always outliers.


@dataclass(frozen=True)
class RaterParameters:
    bias: Floats  # (raters,)
    target_bias: Floats  # (raters, targets) added to `bias`, or (raters, 1) of zeros
    bias_posterior_variance: Floats  # (raters,) of the two together
    slope: Floats  # (raters,)
    noise: Floats  # (raters,) variances
    target_noise: Floats  # (targets,) factors of `noise`
    loadings: Floats  # (raters, rank)
    loading_covariance: Floats  # (raters, rank, rank)
    group: Integers  # (raters,) of near-copies, or 0
    is_uninformative: Mask  # (raters,)
    outlier_threshold: float  # standard deviations, beyond which a label loses weight
    typical_noise: float
    bias_variance: float  # among raters
    target_bias_variance: float

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[1])

    def select_raters(self, indices: Integers) -> Self:
        """A new rater, -1, has no loadings, so all of a typical error counts as noise."""
        typical = float(np.median(self.compute_error_variances()))
        bias_variance = take_rows(self.bias_posterior_variance, indices, self.bias_variance)
        return replace(
            self,
            bias=take_rows(self.bias, indices, 0),
            target_bias=take_rows(self.target_bias, indices, 0),
            bias_posterior_variance=bias_variance,
            slope=take_rows(self.slope, indices, 1),
            noise=take_rows(self.noise, indices, typical),
            loadings=take_rows(self.loadings, indices, 0),
            loading_covariance=take_rows(self.loading_covariance, indices, 0),
            group=take_rows(self.group, indices, 0),
            is_uninformative=take_rows(self.is_uninformative, indices, False),
        )

    @cached_property
    def design(self) -> Floats:
        """(raters, 1 + rank) coefficients of a unit's truth and factors in a corrected label."""
        return np.column_stack([np.ones(len(self.loadings)), self.loadings])

    @cached_property
    def design_squares(self) -> Floats:
        squares = compute_outer_products(self.design)
        squares[:, 1:, 1:] += self.loading_covariance
        return squares

    def compute_error_variances(self) -> Floats:
        """Return the variance of each rater's errors, own and shared."""
        return np.asarray(self.noise + (self.loadings**2).sum(axis=1))

    def compute_robust_weights(self, residual: Floats, variance: Floats | float) -> Floats:
        """Return 1 for an ordinary label. An outlier counts as if its noise matched its size."""
        limit, squares = self.outlier_threshold**2 * variance, residual * residual
        return np.divide(limit, np.maximum(squares, limit, out=squares), out=squares)

    def compute_common_variance(self) -> float:
        """Biases and loadings are centered, but those of a finite crowd do not cancel exactly."""
        shared = (self.loadings**2).sum(axis=1).mean()
        return float(self.bias_variance + self.target_bias_variance + shared) / len(self.bias)

    def compute_cells(self, block: Block) -> Codes:
        """Return each label's index into the flattened `target_bias`."""
        width = self.target_bias.shape[1]
        return np.asarray(block.rater * width + block.repeat_per_label(block.target), np.uint32)


class UnitPosterior:
    """The joint posterior of each unit's truth and factors, given a robust weight for each label.

    Attributes:
        value: (labels,) without the rater's bias and slope.
        noise: (labels,) the variance of `value`.
        share: (labels,) or 1: the label's part of the one vote that near-copies have together.
        mean: (units, 1 + rank), the truth first.
        covariance: (units, 1 + rank, 1 + rank).
        precision: (labels,) the robust weight over the noise.
        residual: (labels,).
    """

    def __init__(self, block: Block, level: Floats, raters: RaterParameters) -> None:
        """`level` is each unit's anchor relative to the point about which slopes turn."""
        self.block, self.level, self.raters = block, level, raters
        rater = block.rater.astype(np.intp)
        self.value = block.value - raters.bias.take(rater)
        if raters.target_bias.shape[1] > 1:
            self.value -= raters.target_bias.ravel()[raters.compute_cells(block)]
        if (raters.slope != 1).any():
            levels = block.repeat_per_label(level)
            self.value = (self.value + levels) / raters.slope.take(rater) - levels
        self.noise = (raters.noise + raters.bias_posterior_variance).take(rater)
        if block.n_targets > 1:
            self.noise *= block.repeat_per_label(raters.target_noise[block.target])
        self.share = compute_vote_shares(block, raters.group)

    @classmethod
    def from_anchors(
        cls, block: Block, level: Floats, raters: RaterParameters, reweighting_count: int = 0
    ) -> Self:
        """The robust weights start from the distance to the anchor, which is 0."""
        posterior = cls(block, level, raters)
        value = posterior.value
        if (raters.slope != 1).any():  # The anchor is the median of the uncorrected labels.
            value = np.minimum(np.abs(value), np.abs(block.value))
        # The square root lets the better rater prevail where two labels are far apart.
        variance = raters.compute_error_variances().take(block.rater)
        weight = np.sqrt(raters.compute_robust_weights(value, variance))
        posterior.solve_units(weight * raters.compute_robust_weights(value, MAX_NOISE))
        for _ in range(reweighting_count):
            posterior.solve_units(posterior.compute_robust_weights())
        return posterior

    def solve_units(self, robust_weight: Floats) -> Self:
        block, rank, design = self.block, self.raters.rank, self.raters.design
        self.precision = robust_weight / self.noise
        weight = self.precision * self.share if self.raters.group.any() else self.precision
        if not rank:
            mean, variance = np.empty((2, block.n_units))
            self.residual = np.empty(len(weight))
            _average_labels(block.starts, weight, self.value, mean, variance, self.residual)
            self.mean, self.covariance = mean[:, None], variance[:, None, None]
            return self
        prior = np.diag([0.0] + [1.0] * rank)
        self.covariance = invert_matrices(
            sum_by_unit(block, weight, self.raters.design_squares) + prior
        )[0]
        self.mean = multiply_vectors(
            self.covariance, sum_by_unit(block, weight * self.value, design)
        )
        self.residual = self.value - compute_label_dots(block, self.mean, design)
        return self

    def compute_robust_weights(self) -> Floats:
        return self.raters.compute_robust_weights(self.residual, self.noise)

    @cached_property
    def degrees_of_freedom(self) -> Floats:
        """(labels,) the part of the noise that remains in the residual: 1 less the leverage."""
        if self.raters.rank:
            remainder = compute_label_dots(
                self.block, -self.covariance, compute_outer_products(self.raters.design)
            )
        else:
            remainder = self.block.repeat_per_label(-self.covariance.ravel())
        remainder *= self.precision
        remainder += 1
        return np.maximum(remainder, 1e-9, out=remainder)

    def compute_held_out_truths(self) -> Floats:
        """Return for each label the estimate of its unit's truth without that label."""
        influence = (
            compute_label_dots(self.block, self.covariance[:, 0], self.raters.design)
            * self.precision
        )
        truth = self.block.repeat_per_label(self.mean[:, 0])
        return np.asarray(truth - influence * self.residual / self.degrees_of_freedom)


@kernel
def _average_labels(
    starts: Codes, weight: Floats, value: Floats, mean: Floats, variance: Floats, residual: Floats
) -> None:
    """Fill the (units,) weighted `mean` and its `variance`, and the (labels,) `residual`."""
    for unit in range(len(mean)):
        precision = total = 0.0
        for label in range(starts[unit], starts[unit + 1]):
            precision += weight[label]
            total += weight[label] * value[label]
        variance[unit] = 1 / precision
        mean[unit] = center = variance[unit] * total
        for label in range(starts[unit], starts[unit + 1]):
            residual[label] = value[label] - center
