"""The passes over the comparisons: gradients, Fisher information and clustered sums.

The *coefficients* are the candidates' scores, then the covariates' slopes, then the mean position
bias. A comparison's design row has +a at its left candidate, -a at its right one, a times its
covariates, and 1 for the position bias, where a is its rater's discrimination.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats, Integers
from consensio.methods.pairwise.comparisons import Comparisons
from consensio.numerics.jit import kernel
from consensio.numerics.segments import gather_values, sum_groups

_MAX_LOGIT = 30.0


class RaterEffects(NamedTuple):
    """(raters,) posterior means and variances, given that the rater is attentive."""

    discrimination: Floats
    discrimination_variance: Floats
    bias: Floats  # added to the mean position bias
    bias_variance: Floats
    tie_weight: Floats  # 0 if there are no ties
    attention: Floats  # the probability that the rater is attentive


class RaterSums(NamedTuple):
    """(raters,) gradients and information, and the held-out log likelihood of the winners."""

    bias_gradient: Floats
    bias_information: Floats
    discrimination_gradient: Floats
    discrimination_information: Floats
    cross_information: Floats
    tie_gradient: Floats
    tie_information: Floats
    log_likelihood: Floats


class RowTerms(NamedTuple):
    """(comparisons,) derivatives by eta, weighted by attention."""

    residual: Floats
    information: Floats


def compute_statistics(
    block: Comparisons, coefficients: Floats, variance: Floats, covariance: Floats, effects: Floats
) -> tuple[RowTerms, tuple[Floats, Floats, Floats]]:
    """Return the row terms, with the coefficients' gradient and information and the rater sums.

    `effects` is (raters, 6), in the order of `RaterEffects`. If `covariance` is empty, the
    information is only the diagonal, as one row.
    """
    size, row_count = len(coefficients), len(block.left)
    terms = RowTerms(np.empty(row_count), np.empty(row_count))
    rater_sums = np.zeros((block.n_raters, len(RaterSums._fields)))
    design = block.left, block.right, block.rater, block.controls
    # Short loops that are free of calls to exp and log are faster than one fused loop.
    predictors = np.empty((4, row_count))
    _compute_predictors(*design, coefficients, variance, covariance, effects, predictors)
    np.exp(predictors[3], out=predictors[3])
    winner_probability = np.empty(row_count)
    observations = block.rater, block.outcome, block.weight
    _compute_row_terms(*observations, effects, predictors, *terms, winner_probability, rater_sums)
    log_likelihood = block.weight * np.log(winner_probability)
    rater_sums[:, -1] += sum_groups(block.rater, log_likelihood, block.n_raters)
    gradient, information = np.zeros(size), np.zeros((len(covariance) or 1, size))
    _sum_design_rows(*design, effects, *terms, gradient, information)
    return terms, (gradient, information, rater_sums)


def multiply_information(
    block: Comparisons, terms: RowTerms, effects: Floats, vector: Floats
) -> Floats:
    """Return the product of the information matrix and the (coefficients,) `vector`."""
    product = np.zeros(len(vector))
    design = block.left, block.right, block.rater, block.controls
    _multiply_rows(*design, effects, terms.information, vector, product)
    return product


def sum_cluster_products(
    data: Comparisons, residual: Floats, discrimination: Floats, cluster: Codes, is_dense: bool
) -> Floats:
    """Return the sum over clusters of the outer product of the coefficients' gradient.

    Unless `is_dense`, only the diagonal is returned, as a row.
    """
    size = data.n_candidates + data.controls.shape[1] + 1
    products = np.zeros((size if is_dense else 1, size))
    order, counts = np.empty(len(cluster), np.uint32), np.bincount(cluster)
    _sort_rows(cluster, offsets := np.cumsum(counts) - counts, order)
    # Gathering one column at a time has fewer cache stalls than indexing in the kernel.
    columns = data.left, data.right, data.rater, residual
    left, right, rater, residual = (gather_values(column, order) for column in columns)
    controls = data.controls.take(order, axis=0)
    buffers = np.zeros(size), np.empty(size, np.uint32), np.zeros(size, np.bool_)
    _sum_outer_products(
        left, right, rater, controls, discrimination, residual, offsets, *buffers, products
    )
    return products


@kernel
def _compute_predictors(
    left: Codes,
    right: Codes,
    rater: Codes,
    controls: Floats,
    coefficients: Floats,
    variance: Floats,
    covariance: Floats,
    effects: Floats,
    predictors: Floats,
) -> None:
    """Fill `predictors` with the score difference, its variance, the damping and half the logit.

    The damping averages over the posterior by the probit approximation. The logit's variance is
    scaled by the expected outcome's third derivative over its first at eta = 0, relative to the
    logistic function's. That factor is 1 without ties, and 0 from a tie weight of 4.
    """
    control_start = len(coefficients) - 1 - controls.shape[1]
    for row in range(len(left)):
        i, j, r = left[row], right[row], rater[row]
        discrimination, discrimination_variance = effects[r, 0], effects[r, 1]
        bias, bias_variance, tie_weight = effects[r, 2], effects[r, 3], effects[r, 4]
        difference = coefficients[i] - coefficients[j]
        for k in range(controls.shape[1]):
            difference += coefficients[control_start + k] * controls[row, k]
        difference_variance = variance[i] + variance[j]
        if len(covariance):
            difference_variance -= 2 * covariance[i, j]
        logit_variance = (discrimination**2 + discrimination_variance) * difference_variance
        logit_variance += discrimination_variance * difference**2 + bias_variance
        logit_variance *= max(3 / (2 + tie_weight) - 0.5, 0.0)
        damping = 1 / np.sqrt(1 + np.pi / 8 * logit_variance)
        logit = damping * (discrimination * difference + coefficients[-1] + bias)
        predictors[0, row], predictors[1, row] = difference, difference_variance
        predictors[2, row] = damping
        predictors[3, row] = min(max(logit, -_MAX_LOGIT), _MAX_LOGIT) / 2


@kernel
def _compute_row_terms(
    rater: Codes,
    outcome: NDArray[np.int8],
    weight: Floats,
    effects: Floats,
    predictors: Floats,
    residual: Floats,
    information: Floats,
    winner_probability: Floats,
    rater_sums: Floats,
) -> None:
    """Fill the last four arrays. The last row of `predictors` is exp(logit / 2).

    `winner_probability` is conditional on the absence of a tie, and is 1 for a tie. The columns of
    `rater_sums` are those of `RaterSums`; the last receives only the leave-one-out correction.
    """
    for row in range(len(rater)):
        r, sign = rater[row], float(outcome[row])
        discrimination, discrimination_variance = effects[r, 0], effects[r, 1]
        tie_weight, attention = effects[r, 4], effects[r, 5]
        difference, difference_variance = predictors[0, row], predictors[1, row]
        damping, root_odds = predictors[2, row], predictors[3, row]
        odds = root_odds * root_odds
        loss = 1 / (odds + root_odds * tie_weight + 1)
        win, tie = odds * loss, root_odds * tie_weight * loss
        error = weight[row] * (sign - win + loss) / 2
        curvature = weight[row] * damping * (win + loss - (win - loss) ** 2) / 4
        residual[row], information[row] = attention * error, attention * curvature
        # Arithmetic on `sign` avoids a branch that cannot be predicted.
        winner_probability[row] = 1 - sign * ((sign + 1) + (sign - 1) * odds) / (2 * odds + 2)
        rater_sums[r, 0] += error
        rater_sums[r, 1] += curvature
        # The terms in `difference_variance` remove the gain from fitting noise in the scores.
        rater_sums[r, 2] += error * difference - discrimination * curvature * difference_variance
        rater_sums[r, 3] += curvature * (difference**2 + difference_variance)
        rater_sums[r, 4] += curvature * difference
        rater_sums[r, 5] += weight[row] * (1 - sign * sign - tie)
        rater_sums[r, 6] += weight[row] * tie * (1 - tie)
        logit_variance = (discrimination**2 + discrimination_variance) * difference_variance
        logit_shift = damping * logit_variance * attention * error
        rater_sums[r, 7] -= logit_shift * sign * (1 - winner_probability[row])


@kernel
def _sum_design_rows(
    left: Codes,
    right: Codes,
    rater: Codes,
    controls: Floats,
    effects: Floats,
    residual: Floats,
    curvature: Floats,
    gradient: Floats,
    information: Floats,
) -> None:
    """A dense `information` receives half of the matrix: add its transpose to complete it."""
    control_count = controls.shape[1]
    start, is_dense = len(gradient) - 1 - control_count, len(information) > 1
    for row in range(len(left)):
        i, j, discrimination = left[row], right[row], effects[rater[row], 0]
        gradient[i] += discrimination * residual[row]
        gradient[j] -= discrimination * residual[row]
        term = discrimination * discrimination * curvature[row]
        information[i if is_dense else 0, i] += term / 2
        information[j if is_dense else 0, j] += term / 2
        if is_dense:
            information[i, j] -= term
        for k in range(control_count + 1):
            value = discrimination * controls[row, k] if k < control_count else 1.0
            gradient[start + k] += value * residual[row]
            term = value * curvature[row]
            information[start + k if is_dense else 0, start + k] += term * value / 2
            if is_dense:
                information[start + k, i] += term * discrimination
                information[start + k, j] -= term * discrimination
                for other in range(k):
                    information[start + k, start + other] += (
                        term * discrimination * controls[row, other]
                    )


@kernel
def _multiply_rows(
    left: Codes,
    right: Codes,
    rater: Codes,
    controls: Floats,
    effects: Floats,
    curvature: Floats,
    vector: Floats,
    product: Floats,
) -> None:
    start, total = len(vector) - 1 - controls.shape[1], 0.0
    for row in range(len(left)):
        discrimination, difference = effects[rater[row], 0], vector[left[row]] - vector[right[row]]
        for k in range(controls.shape[1]):
            difference += controls[row, k] * vector[start + k]
        term = curvature[row] * (discrimination * difference + vector[-1])
        total += term
        product[left[row]] += discrimination * term
        product[right[row]] -= discrimination * term
        for k in range(controls.shape[1]):
            product[start + k] += discrimination * term * controls[row, k]
    product[-1] += total


@kernel
def _sort_rows(cluster: Codes, offsets: Integers, order: Codes) -> None:
    """Fill `order` by a stable counting sort, advancing `offsets` from cluster starts to ends."""
    for row in range(len(cluster)):
        order[offsets[cluster[row]]] = row
        offsets[cluster[row]] += 1


@kernel
def _sum_outer_products(
    left: Codes,
    right: Codes,
    rater: Codes,
    controls: Floats,
    discrimination: Floats,
    residual: Floats,
    cluster_ends: Integers,
    gradient: Floats,
    support: Codes,
    is_listed: NDArray[np.bool_],
    products: Floats,
) -> None:
    """Add to `products` from rows that are sorted by cluster.

    `gradient`, its nonzero indices `support` and `is_listed` are (coefficients,) buffers.
    """
    start = len(gradient) - 1 - controls.shape[1]
    count = shared_count = controls.shape[1] + 1  # The slopes and the bias are in every cluster.
    for k in range(shared_count):
        support[k] = start + k
    first_row = 0
    for end in cluster_ends:
        for row in range(first_row, end):
            term = discrimination[rater[row]] * residual[row]
            gradient[left[row]] += term
            gradient[right[row]] -= term
            for k in range(controls.shape[1]):
                gradient[start + k] += term * controls[row, k]
            gradient[-1] += residual[row]
            for index in (left[row], right[row]):
                if not is_listed[index]:
                    is_listed[index], support[count], count = True, index, count + 1
        for i in support[:count]:
            if len(products) == 1:
                products[0, i] += gradient[i] ** 2
            else:
                for j in support[:count]:
                    products[i, j] += gradient[i] * gradient[j]
        for i in support[:count]:
            gradient[i], is_listed[i] = 0.0, False
        count, first_row = shared_count, end
