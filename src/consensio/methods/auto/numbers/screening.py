"""Find the raters whose numbers do not vary with the unit: random, constant or always the midpoint.

They carry no information, but would still move medians, and would make the careful raters look like
copies. So their labels are removed before anything else is estimated.
"""

import numpy as np

from consensio.core.arrays import Floats, Mask
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.methods.continuous.common.robust import compute_weighted_median
from consensio.methods.continuous.common.robust_scaler import RobustScaler

_ITERATION_COUNT = 4
_PRIOR_RATE, _RATE_PRIOR_COUNT = 0.05, 4  # of uninformative raters; in raters
# The standard deviations of the slope on the others' mean, relative to its expected value.
_UNINFORMATIVE_DEVIATION, _INFORMATIVE_DEVIATION = 0.05, 0.35
_MIN_LABEL_COUNT = 4
# A constant rater is uninformative even if no two others meet, once their items differ this much.
_MIN_CONSTANT_COUNT, _MIN_VARIANCE = 10, 0.05


def find_uninformative_raters(labels: Labels, scaler: RobustScaler) -> Mask:
    """Compare two hypotheses about each rater's slope on the weighted mean of the other raters."""
    levels = labels.transform_blocks(_transform_levels, scaler)
    probability, rate = np.zeros(labels.n_raters), _PRIOR_RATE
    for _ in range(_ITERATION_COUNT):
        count, *sums = levels.sum_blocks(_sum_moments, 1.001 - probability)
        own, other, own_squares, other_squares, products = np.array(sums) / np.maximum(count, 1e-9)
        own_variance = np.maximum(own_squares - own**2, 0)
        variance = np.maximum(other_squares - other**2, 1e-12)
        slope = (products - own * other) / variance
        residual = np.maximum(own_variance - slope**2 * variance, 0)
        is_tested = count >= _MIN_LABEL_COUNT
        if not is_tested.any():
            break
        weight = count * is_tested * (1.001 - probability)
        median_slope, median_variance, median_residual = (
            compute_weighted_median(values, weight) for values in (slope, variance, residual)
        )
        # The others' mean is noisy, which attenuates the slope more where the units differ less.
        noise = max(1 - median_slope, 0) * median_variance
        expected = np.maximum(1 - noise / variance, 0) * max(median_slope, 1)
        # Under the second hypothesis all of a rater's variance is residual.
        residual_dof = np.maximum(count - 2, 1)
        errors = (residual * count + 2 * median_residual) / (residual_dof + 2), own_variance
        informative, uninformative = (
            _compute_log_density(
                np.clip(slope, 0, expected) - mean,
                error / (np.maximum(count, 1) * variance) + (deviation * expected) ** 2 + 1e-12,
            )
            for mean, error, deviation in zip(
                (expected, 0),
                errors,
                (_INFORMATIVE_DEVIATION, _UNINFORMATIVE_DEVIATION),
                strict=True,
            )
        )
        log_factor = (uninformative - informative) * (is_tested & (expected > 0))
        log_factor[
            (own_variance < 1e-9) & (variance > _MIN_VARIANCE) & (count >= _MIN_CONSTANT_COUNT)
        ] = 50
        previous, odds = probability, np.exp(np.clip(log_factor, -50, 50)) * rate / (1 - rate)
        probability = odds / (1 + odds)
        rate = (probability.sum() + _RATE_PRIOR_COUNT * _PRIOR_RATE) / (
            labels.n_raters + _RATE_PRIOR_COUNT
        )
        rate = min(rate, 0.4)
        if np.abs(probability - previous).max() < 0.1:
            break
    return probability > 0.5


def remove_uninformative_labels(block: Block, is_uninformative: Mask) -> Block:
    """A unit that has no other labels keeps them."""
    if not is_uninformative.any():
        return block
    is_informative = ~is_uninformative[block.rater]
    is_empty = block.sum_by_unit(is_informative.astype(float)) == 0
    return block.select_labels(is_informative | block.repeat_per_label(is_empty))


def _transform_levels(block: Block, scaler: RobustScaler) -> Block:
    levels = scaler.compute_levels(block)
    np.arcsinh(levels.value, out=levels.value)
    return levels


def _sum_moments(block: Block, rater_weight: Floats) -> Floats:
    """Return (6, raters) weighted sums of 1, x, y, xx, yy and xy, where y is the others' mean."""
    weight, own = rater_weight[block.rater], block.value
    total = block.repeat_per_label(block.sum_by_unit(weight)) - weight
    other = (block.repeat_per_label(block.sum_by_unit(weight * own)) - weight * own) / np.maximum(
        total, 1e-9
    )
    weight = np.minimum(total, 1)
    terms = 1, own, other, own * own, other * other, own * other
    return np.array([block.sum_by_rater(weight * term) for term in terms])


def _compute_log_density(distance: Floats, variance: Floats) -> Floats:
    return np.asarray(-(distance**2 / variance + np.log(variance)) / 2)
