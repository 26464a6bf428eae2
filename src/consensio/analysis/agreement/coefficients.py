"""Raw agreement, and the coefficients of Krippendorff, Fleiss and Gwet, which ignore rater ids."""

import numpy as np

from consensio.analysis.agreement.estimates import Estimates, append_overall
from consensio.analysis.agreement.linearization import (
    LinearizedStatistic,
    estimate_coefficient,
    estimate_typical_distance,
    linearize_mean,
)
from consensio.analysis.agreement.marginals import ClassRanges, Marginals
from consensio.analysis.agreement.ratings import Ratings
from consensio.analysis.agreement.ratio_distance import sum_ratio_distances
from consensio.core.arrays import Floats, Integers


def compute_raw_agreement(ratings: Ratings, observed: LinearizedStatistic) -> Estimates:
    return estimate_coefficient(
        ratings, observed, None, ratings.n_paired, np.ones(ratings.n_targets)
    )


def compute_fleiss_kappa(
    ratings: Ratings, observed: LinearizedStatistic, chance: LinearizedStatistic
) -> Estimates:
    return estimate_coefficient(
        ratings, observed, chance, ratings.n_paired, _compute_max_ratio(ratings)
    )


def compute_gwet_ac1(
    ratings: Ratings,
    observed: LinearizedStatistic,
    chance: LinearizedStatistic,
    ranges: ClassRanges,
) -> Estimates:
    chance_agreement = chance.multiply_by(ratings, 1 / (ranges.n_classes - 1))
    return _compute_gwet(ratings, observed, chance_agreement, 1.0)


def compute_gwet_ac2(
    ratings: Ratings, scores: Floats, chance: LinearizedStatistic, ranges: ClassRanges
) -> Estimates:
    """Return AC2 with quadratic weights on the (labels,) `scores`."""
    squares = ratings.compute_moments(scores).squares / ranges.span[ratings.target] ** 2
    distance = _compute_pair_distance(ratings, squares)
    mean_weight = 1 - 2 * ranges.variance / ranges.span**2
    factor = mean_weight * ranges.n_classes / (ranges.n_classes - 1)
    observed = linearize_mean(ratings, distance, ratings.is_paired)
    typical_distance = estimate_typical_distance(ratings, distance)
    return _compute_gwet(ratings, observed, chance.multiply_by(ratings, factor), typical_distance)


def compute_nominal_alpha(ratings: Ratings, marginals: Marginals) -> Estimates:
    chance = compute_chance_mismatch(ratings, marginals, ratings.size * ratings.is_paired)
    return _compute_alpha(ratings, ratings.mismatch, chance, 1.0)


def compute_ordinal_alpha(ratings: Ratings, marginals: Marginals) -> Estimates:
    """Krippendorff's ordinal distance is the squared difference of midranks."""
    paired = ratings.select_units(ratings.is_paired)
    is_paired = ratings.repeat_per_label(ratings.is_paired)
    midranks = marginals.compute_midranks(marginals.compute_shares(is_paired))
    ranks = marginals.gather_cells(midranks)[is_paired]
    distance, chance = _compute_squared_differences(paired, ranks)
    return _compute_alpha(paired, distance, chance, estimate_typical_distance(paired, distance))


def compute_interval_alpha(paired: Ratings) -> Estimates:
    distance, chance = _compute_squared_differences(paired, paired.value)
    return _compute_alpha(paired, distance, chance, typical_distance=None)


def compute_ratio_alpha(paired: Ratings) -> Estimates:
    """Return alpha with the ratio distance, for the targets that have no negative label."""
    if (is_negative := paired.value < 0).any():
        has_negative = np.zeros(paired.n_targets, bool)
        has_negative[paired.repeat_per_label(paired.target)[is_negative]] = True
        paired = paired.select_units(~has_negative[paired.target])
    values, size = np.ascontiguousarray(paired.value, np.float64), paired.size
    distance = paired.sum_by_unit(sum_ratio_distances(paired.starts, values)) / (size * (size - 1))
    target_starts = np.append(0, np.cumsum(paired.n_paired_labels)).astype(np.uint32)
    if (paired.target[1:] >= paired.target[:-1]).all():
        sums = sum_ratio_distances(target_starts, values)
    else:  # A narrow dtype selects NumPy's radix sort.
        target = paired.target.astype(np.min_scalar_type(paired.n_targets))
        order = np.argsort(paired.repeat_per_label(target), kind="stable")
        sums = np.empty(len(values))
        sums[order] = sum_ratio_distances(target_starts, values[order])
    mean_distance = paired.sum_by_unit(sums) / (size * paired.n_paired_labels[paired.target])
    value, influence = linearize_mean(paired, mean_distance, size)
    alpha = _compute_alpha(paired, distance, LinearizedStatistic(value, 2 * influence), None)
    return alpha._replace(is_applicable=append_overall(paired.n_paired > 0))


def compute_chance_mismatch(
    ratings: Ratings, marginals: Marginals, weight: Floats | Integers
) -> LinearizedStatistic:
    """Return the probability that two labels differ, drawing a target's units by `weight`."""
    shares = marginals.compute_shares(ratings.repeat_per_label(weight / ratings.size))
    mismatch = ratings.sum_by_unit(marginals.gather_cells(1 - shares)) / ratings.size
    value, influence = linearize_mean(ratings, mismatch, weight)
    return LinearizedStatistic(value, 2 * influence)  # A unit may supply either label of the pair.


def _compute_squared_differences(
    paired: Ratings, scores: Floats
) -> tuple[Floats, LinearizedStatistic]:
    """Return the mean within each unit, and the mean between any two labels of a target."""
    mean, squares = paired.compute_moments(paired.rescale_scores(scores))
    centre = linearize_mean(paired, mean, paired.size).value[paired.target]
    spread = (mean - centre) ** 2 + squares / paired.size
    return _compute_pair_distance(paired, squares), linearize_mean(paired, 2 * spread, paired.size)


def _compute_alpha(
    ratings: Ratings,
    distance: Floats,
    chance: LinearizedStatistic,
    typical_distance: Floats | float | None,
) -> Estimates:
    n_labels = ratings.n_paired_labels
    observed = linearize_mean(ratings, distance, ratings.size * ratings.is_paired)
    expected = chance.multiply_by(ratings, n_labels / (n_labels - 1))
    return estimate_coefficient(
        ratings, observed, expected, n_labels, _compute_max_ratio(ratings), typical_distance
    )


def _compute_gwet(
    ratings: Ratings,
    observed: LinearizedStatistic,
    chance_agreement: LinearizedStatistic,
    typical_distance: Floats | float,
) -> Estimates:
    expected = LinearizedStatistic(1 - chance_agreement.value, -chance_agreement.influence)
    return estimate_coefficient(
        ratings, observed, expected, ratings.n_paired, 1 / expected.value, typical_distance
    )


def _compute_pair_distance(ratings: Ratings, squares: Floats) -> Floats:
    """Return the mean squared difference over each unit's pairs."""
    return 2 * squares / np.maximum(ratings.size - 1, 1)


def _compute_max_ratio(ratings: Ratings) -> Floats:
    """With m labels per item, a coefficient cannot fall much below -1 / (m - 1)."""
    size = ratings.size
    return linearize_mean(ratings, size / np.maximum(size - 1, 1), ratings.is_paired).value
