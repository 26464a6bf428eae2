"""Intervals for the scores and slopes: Laplace, plus the excess of clustered sandwich estimates."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from consensio.core.arrays import Codes, Floats
from consensio.methods.pairwise.comparisons import Comparisons
from consensio.methods.pairwise.fit import PairwiseModel
from consensio.methods.pairwise.raters import RaterModel
from consensio.methods.pairwise.statistics import sum_cluster_products
from consensio.numerics.segments import sum_groups

MIN_CLUSTER_COUNT = 5
# The derivative of log(d) by the inattentive share is sinh(d) / d, at a score difference d of 1.6.
_SCALE_SENSITIVITY = 1.5


class Intervals(NamedTuple):
    """(candidates + covariates,) estimates. Scores average zero within each component."""

    estimate: Floats
    half_width: Floats


def compute_intervals(
    model: PairwiseModel, data: Comparisons, component: Codes, level: float
) -> Intervals:
    """`component` is each candidate's connected component."""
    n, is_dense, quantile = model.n_candidates, len(model.covariance) > 0, 0.5 + level / 2
    sizes = np.bincount(component)
    estimate, variance = model.coefficients.copy(), model.variance
    estimate[:n] -= (sum_groups(component, estimate[:n], len(sizes)) / sizes)[component]
    # `prior_term` is the variance that is due to the prior, which the clusters' gradients omit.
    prior_term = variance**2 * (precision := model.compute_prior_precision())
    if is_dense:
        centering = np.eye(len(estimate))
        centering[:n, :n] -= (component[:, None] == component) / sizes[component]
        bread = centering @ model.covariance
        variance = np.sum(bread * centering, axis=1)
        prior_term = np.sum(bread**2 * precision, axis=1)
    discrimination = model.raters.effects.discrimination
    squares = laplace = ndtri(quantile) ** 2 * variance
    for cluster in data.rater, data.item:
        if cluster is None or (count := np.count_nonzero(np.bincount(cluster))) < MIN_CLUSTER_COUNT:
            continue
        meat = sum_cluster_products(data, model.residual, discrimination, cluster, is_dense)
        sandwich = np.sum((bread @ meat) * bread, axis=1) if is_dense else meat[0] * variance**2
        robust = sandwich * count / (count - 1) + prior_term
        squares = squares + np.maximum(stdtrit(count - 1, quantile) ** 2 * robust - laplace, 0)
    squares = squares + (ndtri(quantile) * estimate) ** 2 * _estimate_scale_variance(model.raters)
    return Intervals(estimate[:-1], np.sqrt(squares[:-1]))


def _estimate_scale_variance(raters: RaterModel) -> float:
    """Return the relative variance of the scores' unit, the mean attentive rater's discrimination.

    The scores grow with the share of comparisons that is attributed to inattentive
    raters. The share that cannot be classified is used as its standard deviation.
    """
    attention, row_counts = raters.effects.attention, raters.counts.sum(axis=1)
    mean_variance = np.sum(attention * raters.effects.discrimination_variance)
    mean_variance /= max(attention.sum(), 1) ** 2
    ambiguous_share = np.average(attention * (1 - attention), weights=row_counts)
    return float(mean_variance + (_SCALE_SENSITIVITY * ambiguous_share) ** 2)
