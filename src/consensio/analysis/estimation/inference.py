"""The regression estimator of a mean in each cell, and its score intervals.

A cell is one target in one group. Units with gold count as known, and only the mean of the others
is estimated, which is the finite-population correction.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from consensio.core.arrays import Floats, Integers, Mask

MIN_SAMPLE_SIZE = 2
_SLOPE_PRIOR_COUNT, _MAX_SLOPE = 5, 1.5  # The prior slope is 1.


@dataclass(frozen=True, eq=False)
class Sample:
    """The cell of each unit, and its role in the gold. The fields have shape (units,)."""

    cell: Integers
    cell_count: int
    is_gold: Mask
    weight: Floats  # proportional to the units without gold that it represents; 0 if not sampled

    def sum_cells(self, values: Floats | Mask | None = None) -> Floats:
        """Return the (cells, 1) sums of `values`, or the unit counts."""
        return np.bincount(self.cell, values, self.cell_count).astype(float)[:, None]

    @cached_property
    def unit_count(self) -> Floats:
        return self.sum_cells()

    @cached_property
    def unknown_count(self) -> Floats:
        return self.sum_cells(~self.is_gold)

    @cached_property
    def size(self) -> Floats:
        return self.sum_cells(self.weight > 0)

    @cached_property
    def share(self) -> Floats:
        """The (units,) weights, normalized in each cell. They are 0 if it has too few."""
        total = self.sum_cells(self.weight) * (self.size >= MIN_SAMPLE_SIZE)
        return divide_or_zero(self.weight, total[self.cell, 0])


class Outcome(NamedTuple):
    """Sparse (units, columns) values, as (entries,) arrays. An omitted entry is 0."""

    unit: Integers
    column: Integers
    prediction: Floats  # made without the unit's gold
    truth: Floats  # read only on gold units
    column_count: int = 1  # Several columns sum to 1 on each unit.
    bounds: tuple[float, float] = (0.0, 1.0)  # infinite for numbers
    known_value: float | None = None  # what a gold unit adds to the mean, if not its `truth`


class Means(NamedTuple):
    """Each array broadcasts to (cells, columns). Margins are (2, cells, columns): below, above."""

    estimate: Floats
    margins: Floats  # for the mean of the cell's own units; 0 without a sample
    item_margins: Floats  # for the sampling of those units from a larger population
    has_gold_basis: Mask
    effective_size: Floats
    slope: Floats
    intercept: Floats


def divide_or_zero(numerator: Floats | float, denominator: Floats) -> Floats:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))


def compute_quantile(level: float, degrees_of_freedom: Floats) -> Floats:
    return np.asarray(scipy.special.stdtrit(np.maximum(degrees_of_freedom, 1), (1 + level) / 2))


def estimate_means(sample: Sample, outcome: Outcome, level: float) -> Means:
    """Estimate the mean of each column of `outcome` in each cell of `sample`."""
    shape = sample.cell_count, outcome.column_count
    index = sample.cell[outcome.unit] * shape[1] + outcome.column
    is_gold = sample.is_gold[outcome.unit]

    def sum_entries(indices: Integers, values: Floats) -> Floats:
        return np.bincount(indices, values, shape[0] * shape[1]).astype(float).reshape(shape)

    def sum_gold(values: Floats) -> Floats:
        return sum_entries(gold_index, values)

    # Numbers are centered, so that sums of squares keep their precision.
    is_bounded = bool(np.isfinite(outcome.bounds[0]))
    count, unknown_count, origin = sample.unit_count, sample.unknown_count, np.zeros(shape)
    if not is_bounded:
        origin = divide_or_zero(sum_entries(index, outcome.prediction), count)
    centered = outcome.prediction if is_bounded else outcome.prediction - origin.ravel()[index]
    gold_index, gold_unit = index[is_gold], outcome.unit[is_gold]
    prediction, truth = centered[is_gold], outcome.truth[is_gold] - origin.ravel()[gold_index]
    unknown = centered * ~is_gold
    unknown_mean = divide_or_zero(sum_entries(index, unknown), unknown_count)
    unknown_square = divide_or_zero(sum_entries(index, unknown**2), unknown_count)
    spread = np.maximum(unknown_square - unknown_mean**2, 0)

    # A residual's weight in the variance has a term for the sample and one for the unknown units.
    inverse_unknown_count = divide_or_zero(1, unknown_count)
    unit_factor = sample.share * (sample.share + inverse_unknown_count[sample.cell, 0])
    share, factor = sample.share[gold_unit], unit_factor[gold_unit]
    total_factor = sample.sum_cells(unit_factor)

    def sum_products(left: Floats, right: Floats, weight: Floats, total: Floats | Mask) -> Floats:
        """Return the `weight`ed sums of products about the sample means. Weights sum to `total`."""
        left_mean, right_mean = sum_gold(share * left), sum_gold(share * right)
        cross = left_mean * sum_gold(weight * right) + right_mean * sum_gold(weight * left)
        return sum_gold(weight * left * right) - cross + total * left_mean * right_mean

    has_sample = total_factor > 0
    prior = _SLOPE_PRIOR_COUNT * divide_or_zero(total_factor, sample.size) * spread + 1e-30
    squares = np.maximum(sum_products(prediction, prediction, factor, total_factor), 0)
    products = sum_products(prediction, truth, factor, total_factor)
    slope = np.clip((products + prior) / (squares + prior), 0, _MAX_SLOPE)
    residual = truth - slope.ravel()[gold_index] * prediction
    intercept = sum_gold(share * residual)
    mean = np.clip(intercept + slope * unknown_mean, *outcome.bounds)
    if shape[1] > 1:
        mean = divide_or_zero(mean, mean.sum(axis=1, keepdims=True))

    lost_count = 1 + squares / (squares + prior)
    inflation = sample.size / np.maximum(sample.size - lost_count, 0.5)
    residual_squares = np.maximum(sum_products(residual, residual, factor, total_factor), 0)
    noise = inflation * divide_or_zero(residual_squares, total_factor)
    explained = slope**2 * spread
    if is_bounded:
        growth = _compute_growth(mean, explained - noise, outcome.bounds)
    else:
        deviation = residual - intercept.ravel()[gold_index]
        skew = divide_or_zero(sum_gold(factor * deviation**3), residual_squares)
        growth = np.maximum(np.stack([-skew, skew]), 0) * 2
    quantile = compute_quantile(level, sample.size - lost_count)
    unknown_share = divide_or_zero(unknown_count, count)
    margins = unknown_share * _solve_margins(noise, growth, quantile**2 * total_factor, is_bounded)

    known = truth if outcome.known_value is None else np.full(len(truth), outcome.known_value)
    estimate = divide_or_zero(sum_gold(known) + unknown_count * mean, count)
    square_sum = sum_gold(known**2) + unknown_count * (mean**2 + explained + noise)
    variance = np.maximum(divide_or_zero(square_sum, count) - estimate**2, 0)
    growth = _compute_growth(estimate, -variance, outcome.bounds) if is_bounded else 0 * growth
    item_factor = divide_or_zero(compute_quantile(level, count - 1) ** 2, np.maximum(count - 1, 1))

    # One pseudo-observation in which the predictions do not help keeps the gain finite.
    alone = np.maximum(inflation * sum_products(truth, truth, share, has_sample), 0)
    ratio = np.where(alone > 1e-12 * spread, divide_or_zero(noise, alone), 1)
    ratio = (sample.size * np.where(alone > 0, ratio, 1) + 1) / (sample.size + 1)
    effective_size = divide_or_zero(count, 1 + count * unknown_share**2 * total_factor * ratio)
    has_gold_basis = has_sample | (unknown_count == 0)
    return Means(
        estimate + origin,
        margins,
        _solve_margins(variance, growth, item_factor, is_bounded),
        has_gold_basis,
        np.where(has_gold_basis, effective_size, np.nan),
        slope,
        intercept + (1 - slope) * origin,
    )


def _compute_growth(mean: Floats, excess: Floats, bounds: tuple[float, float]) -> Floats:
    """Return the residual variance added per unit of shift, if units move to either bound.

    `excess` is the explained minus the residual variance. These units are the pseudo-observations
    of the score interval, which is Wilson's if the predictions explain nothing.
    """
    distance = np.maximum(np.stack([mean - bounds[0], bounds[1] - mean]), 0)
    growth = distance + divide_or_zero(excess, distance)
    return np.clip(growth, bounds[0] - bounds[1], bounds[1] - bounds[0])


def _solve_margins(variance: Floats, growth: Floats, factor: Floats, is_bounded: bool) -> Floats:
    """Solve margin² = factor * (variance + growth * margin - is_bounded * margin²)."""
    leading, half = 1 + factor * is_bounded, factor * growth / 2
    return np.asarray((half + np.sqrt(half**2 + leading * factor * variance)) / leading)
