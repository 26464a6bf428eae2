"""Cohen's kappa, for targets with two raters: chance uses each rater's own marginals."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from consensio.analysis.agreement.estimates import Estimates, append_overall
from consensio.analysis.agreement.linearization import (
    LinearizedStatistic,
    estimate_coefficient,
    estimate_typical_distance,
    linearize_mean,
)
from consensio.analysis.agreement.marginals import Marginals
from consensio.analysis.agreement.ratings import Ratings
from consensio.core.arrays import Floats
from consensio.numerics.segments import sum_groups


class RaterShares(NamedTuple):
    """The (cells,) class shares of the first and of the second rater."""

    marginals: Marginals
    first: Floats
    second: Floats

    @classmethod
    def from_ratings(cls, pairs: Ratings) -> Self:
        """Every unit of `pairs` must have two labels, by the same two raters within a target."""
        marginals, is_first = Marginals.from_ratings(pairs), np.tile([True, False], len(pairs.size))
        return cls(marginals, *map(marginals.compute_shares, (is_first, ~is_first)))


def compute_cohen_kappa(pairs: Ratings, shares: RaterShares) -> Estimates:
    by_first, by_second = map(shares.marginals.gather_cells, (shares.first, shares.second))
    mismatch = 1 - (by_second[::2] + by_first[1::2]) / 2
    value, influence = linearize_mean(pairs, mismatch, pairs.is_paired)
    return _compute_kappa(pairs, pairs.mismatch, LinearizedStatistic(value, 2 * influence))


def compute_linear_kappa(pairs: Ratings, scores: Floats, shares: RaterShares) -> Estimates:
    """The (labels,) `scores` must lie in [0, 1], and be monotonic in a target's class codes."""
    if len(pairs.splits.label_index):  # The mean score of a split vote becomes a class of its own.
        codes = np.unique(scores, return_inverse=True)[1]
        no_splits = pairs.splits.slice_labels(slice(0, 0))
        shares = RaterShares.from_ratings(replace(pairs, value=codes, splits=no_splits))
    marginals = shares.marginals
    cell_score = np.zeros(len(marginals.target))
    cell_score[marginals.cell] = scores

    def compute_mean_distances(share: Floats) -> Floats:
        """Return each cell's mean absolute distance to a rater's scores, from cumulative sums."""
        mean = sum_groups(marginals.target, share * cell_score, pairs.n_targets)[marginals.target]
        signed_sum = 2 * marginals.compute_midranks(share * cell_score) - mean
        return np.abs(cell_score * (2 * marginals.compute_midranks(share) - 1) - signed_sum)

    cross_distance = compute_mean_distances(shares.second)[marginals.cell[::2]]
    cross_distance += compute_mean_distances(shares.first)[marginals.cell[1::2]]
    value, influence = linearize_mean(pairs, cross_distance, pairs.is_paired)
    distance = np.abs(scores[::2] - scores[1::2])
    return _compute_kappa(pairs, distance, LinearizedStatistic(value / 2, influence))


def compute_quadratic_kappa(pairs: Ratings, scores: Floats) -> Estimates:
    """The (labels,) `scores` must lie in [0, 1]."""
    first, second = scores[::2], scores[1::2]
    first_mean = linearize_mean(pairs, first, pairs.is_paired).value[pairs.target]
    second_mean = linearize_mean(pairs, second, pairs.is_paired).value[pairs.target]
    cross_distance = (first - second_mean) ** 2 + (second - first_mean) ** 2
    cross_distance -= (first_mean - second_mean) ** 2
    expected = linearize_mean(pairs, cross_distance, pairs.is_paired)
    return _compute_kappa(pairs, (first - second) ** 2, expected)


def _compute_kappa(pairs: Ratings, distance: Floats, expected: LinearizedStatistic) -> Estimates:
    observed = linearize_mean(pairs, distance, pairs.is_paired)
    max_ratio, typical = np.full(pairs.n_targets, 2.0), estimate_typical_distance(pairs, distance)
    kappa = estimate_coefficient(pairs, observed, expected, pairs.n_paired, max_ratio, typical)
    return kappa._replace(is_applicable=append_overall(pairs.n_paired > 0))
