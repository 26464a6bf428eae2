"""The six intraclass correlations of Shrout and Fleiss, with their intervals from F ratios."""

from collections.abc import Iterator

import numpy as np
from scipy.special import fdtri

from consensio.analysis.agreement.crossed import CrossedRatings
from consensio.analysis.agreement.estimates import (
    TAIL_MASS,
    Estimates,
    append_overall,
    compute_pooling_weights,
)
from consensio.analysis.agreement.ratings import Ratings
from consensio.core.arrays import Floats, Mask

# For scores in [0, 1], a mean square below this is treated as 0.
_ROUNDING_ERROR = 1e-24


def compute_one_way_iccs(paired: Ratings, scores: Floats) -> Iterator[tuple[str, Estimates]]:
    """Yield ICC(1,1) and ICC(1,k). Items may have different raters and label counts."""
    n_items, n_labels = paired.n_paired, paired.n_paired_labels
    mean, squares = paired.compute_moments(paired.rescale_scores(scores))
    within = paired.sum_by_target(squares) / (n_labels - n_items)
    size = (n_labels - paired.sum_by_target(paired.size**2) / n_labels) / (n_items - 1)
    items, is_applicable = _compute_item_mean_square(paired, mean), np.ones(len(size), bool)
    between = _stack_bounds(items, n_items - 1, n_labels - n_items)
    yield from _compute_icc_pair("icc", paired, between, within, within, size, is_applicable)


def compute_two_way_iccs(
    crossed: CrossedRatings, scores: Floats
) -> Iterator[tuple[str, Estimates]]:
    """Yield ICC(2,1), ICC(2,k), ICC(3,1) and ICC(3,k) of the (labels,) `scores`."""
    ratings = crossed.ratings
    n, scores = ratings.n_paired, ratings.rescale_scores(scores)
    k, rater_mean = ratings.n_paired_labels / n, crossed.compute_rater_means(scores)
    degrees = (n - 1) * (k - 1)
    items = _compute_item_mean_square(ratings, ratings.compute_moments(scores).mean)
    raters = ratings.sum_by_target(ratings.compute_moments(rater_mean).squares) / (k - 1)
    error = ratings.sum_by_target(ratings.compute_moments(scores - rater_mean).squares) / degrees
    noise = error + (raters - error) / n
    # Satterthwaite's degrees of freedom, for the mix of two mean squares.
    icc = (items - error) / (items - error + k * noise)
    rater_term, error_term = k * icc * raters, (n * (1 - icc) + k * icc * (n - 1)) * error
    denominator = rater_term**2 / (k - 1) + error_term**2 / degrees
    mixed_degrees = (rater_term + error_term) ** 2 / denominator
    for name, noise_square, noise_degrees in (
        ("agreement", noise, mixed_degrees),
        ("consistency", error, degrees),
    ):
        between = _stack_bounds(items, n - 1, noise_degrees)
        yield from _compute_icc_pair(f"icc_{name}", ratings, between, error, noise_square, k, n > 0)


def _compute_item_mean_square(ratings: Ratings, mean: Floats) -> Floats:
    centre = ratings.sum_by_target(ratings.size * mean) / ratings.n_paired_labels
    squares = ratings.sum_by_target(ratings.size * (mean - centre[ratings.target]) ** 2)
    squares[squares < ratings.n_paired_labels * _ROUNDING_ERROR] = 0
    return squares / (ratings.n_paired - 1)


def _stack_bounds(between: Floats, degrees: Floats, error_degrees: Floats) -> Floats:
    low, high = (
        between / fdtri(degrees, error_degrees, tail) for tail in (1 - TAIL_MASS, TAIL_MASS)
    )
    return np.stack([between, low, high])


def _compute_icc_pair(
    name: str,
    ratings: Ratings,
    between: Floats,
    error: Floats,
    noise: Floats,
    size: Floats,
    is_applicable: Mask,
) -> Iterator[tuple[str, Estimates]]:
    """Yield the ICC of one rater and of the mean. `between` is (3, targets), with its bounds."""
    signal = (between - np.where(error < _ROUNDING_ERROR, 0, error)) / size
    for suffix, total in ("", signal + noise), ("_mean", signal + noise / size):
        rows = np.where(total > _ROUNDING_ERROR, signal / total, np.nan)
        # No interval, where it would have no width or Satterthwaite's approximation breaks down.
        is_ordered = (rows[1] <= rows[0]) & (rows[0] <= rows[2])
        rows[1:, (noise < _ROUNDING_ERROR) | ~is_ordered] = np.nan
        weight = compute_pooling_weights(
            ratings.n_paired_labels, ratings.n_paired, np.isfinite(rows[0])
        )
        # The mean of the bounds holds however the targets depend on each other.
        overall = np.where(weight > 0, rows * weight, 0).sum(axis=1) / weight.sum()
        value, lower, upper = np.column_stack([rows, overall])
        yield name + suffix, Estimates(value, lower, upper, append_overall(is_applicable))
