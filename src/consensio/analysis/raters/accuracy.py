"""Each rater's accuracy, estimated from the other raters' labels and from the gold.

The agreement-based estimate misses errors that raters share. On gold, its error is observed. That
error is modelled as a part common to all raters, a part that grows with the estimate, and a part
for each rater, whose variance is learned. So a rater with little gold borrows from the others.
"""

from typing import NamedTuple

import numpy as np

from consensio.analysis.raters.assessment import PRIOR_COUNT, divide_or_zero
from consensio.analysis.raters.evidence import SUPPORT_GRID, Evidence
from consensio.core.arrays import Floats

# Prior standard deviations of the common error, of its slope, and of a rater's own error.
_COMMON_DEVIATION, _SLOPE_DEVIATION, _RATER_DEVIATION = 0.15, 0.3, 0.05
_RATER_DEVIATIONS = _RATER_DEVIATION * 2 ** np.linspace(-2, 3, 21)  # The prior is log-normal.
_LOG_DEVIATION_SCALE = 0.6
_OUTLIER_DEVIATION, _OUTLIER_ODDS = 0.2, 0.04
_ERROR_VARIANCE, _ERROR_PRIOR_COUNT = 0.15, 5  # of one label's error; in labels


class Accuracy(NamedTuple):
    """Each array has shape (raters,)."""

    estimate: Floats
    effective_count: Floats  # the number of gold labels that would give the same precision
    constant: Floats  # the accuracy of always giving the most common class, on the same units


def estimate_accuracy(evidence: Evidence, gold_unit_count: int) -> Accuracy:
    count, correct, constant = evidence.agreement
    gold_count, gold_correct, compared_count, errors, squares, constant_errors = evidence.gold
    average = (correct.sum() + 1) / (count.sum() + 2)
    # A label that only the gold checks is counted directly.
    total, total_correct = count + gold_count * (count == 0), correct + gold_correct * (count == 0)
    estimate = (total_correct + PRIOR_COUNT * average) / (total + PRIOR_COUNT)
    # Where the other raters are undecided, a label says little about its rater.
    slopes = (SUPPORT_GRID[:, None] - 1) / (1 + np.outer(SUPPORT_GRID - 1, estimate))
    information = np.einsum("sr,sr,sr->r", evidence.support_counts, slopes, slopes)
    binomial = estimate * (1 - estimate)
    checked_count = evidence.support_counts.sum(axis=0)
    effective_count = np.minimum(information * binomial, checked_count) + PRIOR_COUNT
    constant = divide_or_zero(constant, count)
    if not compared_count.any():
        return Accuracy(estimate, effective_count, constant)
    noise = (squares + _ERROR_PRIOR_COUNT * _ERROR_VARIANCE) / (compared_count + _ERROR_PRIOR_COUNT)
    feature = estimate - np.average(estimate, weights=count)
    observed = divide_or_zero(errors, compared_count)
    error, variance = _estimate_errors(observed, compared_count / noise, feature)
    # Raters err together on the same gold units, so they cannot borrow more than those units show.
    variance = np.maximum(variance, noise / gold_unit_count) + binomial / effective_count
    limit = 1 / (total + PRIOR_COUNT)
    estimate = np.clip(estimate + error, limit / 2, 1 - limit / 2)
    constant = constant + constant_errors.sum() / (compared_count.sum() + 10 * PRIOR_COUNT)
    return Accuracy(estimate, estimate * (1 - estimate) / variance, constant.clip(0, 1))


def _estimate_errors(observed: Floats, precision: Floats, feature: Floats) -> tuple[Floats, Floats]:
    """Return the posterior mean and variance of each rater's error, averaged over the prior."""
    design = np.column_stack([np.ones(len(feature)), feature])
    prior = np.diag([_COMMON_DEVIATION**-2, _SLOPE_DEVIATION**-2])
    log_weights, means, variances = [], [], []
    for deviation in _RATER_DEVIATIONS:
        shrinkage = 1 / (1 + precision * deviation**2)  # the weight of the common part
        weighted = design * (precision * shrinkage)[:, None]
        covariance = np.linalg.inv(np.einsum("ra,rb->ab", weighted, design) + prior)
        moments = np.einsum("ra,r->a", weighted, observed)
        coefficients = covariance @ moments
        misfit = np.sum(precision * shrinkage * observed**2) - moments @ coefficients
        log_prior = -((np.log(deviation / _RATER_DEVIATION) / _LOG_DEVIATION_SCALE) ** 2)
        log_determinant = np.log(shrinkage).sum() + np.linalg.slogdet(covariance)[1]
        log_weights.append((log_prior + log_determinant - misfit) / 2)
        means.append(observed + shrinkage * (np.einsum("ra,a->r", design, coefficients) - observed))
        common = np.einsum("ra,ab,rb->r", design, covariance, design)
        variances.append(shrinkage * deviation**2 + shrinkage**2 * common)
    weights = np.exp(np.array(log_weights) - max(log_weights))
    mean = np.average(means, axis=0, weights=weights)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=weights)
    # A few raters are unlike the rest, such as a fair one in a lenient crowd. `mean` already
    # includes a rater's own gold, so the comparison starts from the posterior without it.
    prior_variance = variance / np.maximum(1 - precision * variance, 0.05)
    residual = (observed - mean) * prior_variance / variance
    outlier_variance = prior_variance + _OUTLIER_DEVIATION**2
    shrinkage = 1 / (1 + precision * prior_variance)
    outlier_shrinkage = 1 / (1 + precision * outlier_variance)
    difference = shrinkage - outlier_shrinkage
    log_factor = np.log(outlier_shrinkage / shrinkage) + precision * residual**2 * difference
    outlier_probability = 1 / (1 + np.exp(-log_factor / 2) / _OUTLIER_ODDS)
    shift = difference * residual
    extra = outlier_shrinkage * outlier_variance - shrinkage * prior_variance
    added_variance = (1 - outlier_probability) * shift**2 + extra * (precision > 0)
    return mean + outlier_probability * shift, variance + outlier_probability * added_variance
