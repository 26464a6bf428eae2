"""Coefficients of the form 1 - observed / expected disagreement, and their linearised intervals."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, stdtrit

from consensio.analysis.agreement.estimates import (
    TAIL_MASS,
    Estimates,
    append_overall,
    compute_pooling_weights,
)
from consensio.analysis.agreement.ratings import Ratings
from consensio.analysis.wilson import compute_wilson_interval
from consensio.core.arrays import Codes, Floats
from consensio.numerics.jit import kernel


class LinearizedStatistic(NamedTuple):
    """A (targets,) value, and the (units,) influence of each unit on its target's value."""

    value: Floats
    influence: Floats

    def multiply_by(self, ratings: Ratings, factor: Floats) -> Self:
        return type(self)(self.value * factor, self.influence * factor[ratings.target])


def linearize_mean(ratings: Ratings, per_unit: Floats, weight: NDArray[Any]) -> LinearizedStatistic:
    """Return each target's mean of `per_unit`, weighted by the (units,) `weight`."""
    (value, total), influence = np.zeros((2, ratings.n_targets)), weight.astype(np.float64)
    _fill_linearized_mean(ratings.target, per_unit, total, value, influence)
    return LinearizedStatistic(value, influence)


@kernel
def _fill_linearized_mean(
    target: Codes, per_unit: Floats, total: Floats, value: Floats, weight: Floats
) -> None:
    """Fill the zeroed `total` and `value` (targets,), and replace `weight` by the influence."""
    for unit, index in enumerate(target):
        total[index] += weight[unit]
        value[index] += weight[unit] * per_unit[unit]
    for index in range(len(value)):
        value[index] /= total[index]
    for unit, index in enumerate(target):
        weight[unit] = weight[unit] * (per_unit[unit] - value[index]) / total[index]


def estimate_coefficient(
    ratings: Ratings,
    observed: LinearizedStatistic,
    expected: LinearizedStatistic | None,
    weight: Floats,
    max_ratio: Floats,
    typical_distance: Floats | float | None = 1.0,
) -> Estimates:
    """Return 1 - `observed` / `expected` for each target, and pooled by the (targets,) `weight`.

    Without `expected` there is no chance correction. `max_ratio` bounds each target's ratio.
    `typical_distance` is the disagreement on an item that has any. It is None for continuous
    labels, whose targets have no common unit, so the overall value is the targets' mean.
    """
    n_items, target, is_bounded = ratings.n_paired, ratings.target, typical_distance is not None
    if expected is None:
        expected = LinearizedStatistic(np.ones(ratings.n_targets), np.zeros(len(target)))
    else:
        weight = compute_pooling_weights(weight, n_items, (n_items > 0) & (expected.value > 0))
    ratio = np.where(expected.value > 0, observed.value / expected.value, np.nan)
    share = np.where(weight > 0, weight * (expected.value if is_bounded else 1), 0)
    share /= share.sum()

    def append_pooled(per_target: Floats) -> Floats:
        return np.append(per_target, np.sum(share * np.where(share > 0, per_target, 0)))

    def compute_influence(at_ratio: Floats | float) -> Floats:
        scale = np.sqrt(n_items / np.maximum(n_items - 1, 1)) / expected.value
        return (observed.influence - at_ratio * expected.influence) * scale[target]

    ratios, influence = append_pooled(ratio), compute_influence(ratio[target])
    is_counted = share[target] > 0
    overall_influence = (compute_influence(ratios[-1]) if is_bounded else influence) * share[target]
    # An item's targets may err together, so the item is the sampling unit.
    by_item = np.bincount(ratings.item[is_counted], overall_influence[is_counted])
    variance = np.append(ratings.sum_by_target(influence * influence), np.sum(by_item * by_item))
    n_overall = np.count_nonzero(np.bincount(ratings.item[is_counted & ratings.is_paired]))
    degrees: Floats = np.append(
        n_items - 1, min(float(n_overall - 1), np.sum(n_items[share > 0] - 1))
    )
    distinct_degrees, index = np.unique(degrees, return_inverse=True)  # `stdtrit` is slow.
    quantile = np.asarray(stdtrit(distinct_degrees, 1 - TAIL_MASS), np.float64)[index]  # NaN for 0
    limit = np.maximum(append_pooled(max_ratio), ratios)
    if typical_distance is not None:
        chance_count = n_items * expected.value / typical_distance
        trials = np.append(chance_count, chance_count[share > 0].sum()) * limit
        low, high = _compute_wilson_bounds(ratios / limit, variance / limit**2, trials, quantile)
    else:
        low, high = _compute_logit_bounds(ratios / limit, variance / limit**2, quantile)
    value = 1 - ratios
    lower, upper = np.minimum(1 - high * limit, value), np.maximum(1 - low * limit, value)
    return Estimates(value, lower, upper, append_overall(np.ones(ratings.n_targets, bool)))


def estimate_typical_distance(ratings: Ratings, distance: Floats) -> Floats:
    """Return each target's size-biased mean of `distance` in [0, 1], or 1 if all are 0."""
    total = ratings.sum_by_target(distance)
    return np.where(total > 0, ratings.sum_by_target(distance * distance) / total, 1)


def _compute_wilson_bounds(
    share: Floats, variance: Floats, trials: Floats, quantile: Floats
) -> tuple[Floats, Floats]:
    """One pseudo-trial keeps the width positive when the sample variance is 0."""
    shrinkage = quantile**2 * (variance + trials**-2.0) / (share * (1 - share) + 1 / trials)
    return compute_wilson_interval(share, shrinkage)


def _compute_logit_bounds(
    share: Floats, variance: Floats, quantile: Floats
) -> tuple[Floats, Floats]:
    """Use Fisher's transformation of an intraclass correlation."""
    margin = quantile * np.sqrt(variance) / (share * (1 - share))
    return expit(logit(share) - margin), expit(logit(share) + margin)
