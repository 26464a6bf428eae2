"""The kernels agree with finite differences and with dense matrix algebra."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from consensio.methods.pairwise.statistics import (
    RaterSums,
    compute_statistics,
    multiply_information,
    sum_cluster_products,
)
from tests.methods.pairwise.factories import simulate_data

ROW_COUNT, CANDIDATE_COUNT, RATER_COUNT, SIZE = 200, 5, 3, 8
DISCRIMINATION, BIAS, TIE_WEIGHT, ATTENTION = 0, 2, 4, 5
GENERATOR = np.random.default_rng(0)
DATA = replace(
    simulate_data(candidate_count=CANDIDATE_COUNT, rater_count=RATER_COUNT, row_count=ROW_COUNT)[0],
    controls=GENERATOR.normal(size=(ROW_COUNT, 2)),
    weight=GENERATOR.uniform(0.3, 1, ROW_COUNT),
)
COEFFICIENTS = GENERATOR.normal(size=SIZE)
EFFECTS = np.array([[1.3, 0, 0.2, 0, 0.3, 1], [0.6, 0, -0.5, 0, 2, 0.7], [1, 0, 0.1, 0, 0.8, 0.2]])


def build_design(effects=EFFECTS):
    identity = np.eye(CANDIDATE_COUNT)
    design = np.column_stack([identity[DATA.left] - identity[DATA.right], DATA.controls])
    return np.column_stack([design * effects[DATA.rater, DISCRIMINATION, None], np.ones(ROW_COUNT)])


def compute_log_likelihood(coefficients=COEFFICIENTS, effects=EFFECTS):
    """Return each comparison's weighted log likelihood."""
    logit = build_design(effects) @ coefficients + effects[DATA.rater, BIAS]
    log_weights = [-logit / 2, np.log(effects[DATA.rater, TIE_WEIGHT]), logit / 2]
    return DATA.weight * log_softmax(log_weights, axis=0)[DATA.outcome + 1, np.arange(ROW_COUNT)]


def run_kernels(coefficients=COEFFICIENTS, effects=EFFECTS, covariance_size=SIZE):
    covariance = np.zeros((covariance_size, covariance_size))
    terms, sums = compute_statistics(DATA, coefficients, np.zeros(SIZE), covariance, effects)
    return terms, sums[0], sums[1], RaterSums(*sums[2].T)


def differentiate(function):
    return (function(1e-5) - function(-1e-5)) / 2e-5


def shift_effects(column, step):
    """The tie weight is shifted on the log scale."""
    effects = EFFECTS.copy()
    effects[:, column] += np.expm1(step) * effects[:, column] if column == TIE_WEIGHT else step
    return effects


@pytest.mark.parametrize("index", range(SIZE))
def test_coefficient_derivatives_match_finite_differences(index):
    _, gradient, information, _ = run_kernels()
    unit = np.eye(SIZE)[index]
    rows = differentiate(lambda step: compute_log_likelihood(COEFFICIENTS + step * unit))
    assert_allclose(gradient[index], rows @ EFFECTS[DATA.rater, ATTENTION], atol=1e-6)
    hessian = differentiate(lambda step: run_kernels(COEFFICIENTS + step * unit)[1])
    assert_allclose((information + information.T)[index], -hessian, atol=1e-6)


@pytest.mark.parametrize(
    ("column", "gradient"),
    [
        (DISCRIMINATION, "discrimination_gradient"),
        (BIAS, "bias_gradient"),
        (TIE_WEIGHT, "tie_gradient"),
    ],
)
def test_rater_gradients_match_finite_differences(column, gradient):
    rows = differentiate(lambda step: compute_log_likelihood(effects=shift_effects(column, step)))
    assert_allclose(getattr(run_kernels()[3], gradient), np.bincount(DATA.rater, rows), atol=1e-6)


@pytest.mark.parametrize(
    ("column", "gradient", "information"),
    [
        (DISCRIMINATION, "discrimination_gradient", "discrimination_information"),
        (DISCRIMINATION, "bias_gradient", "cross_information"),
        (BIAS, "bias_gradient", "bias_information"),
        (TIE_WEIGHT, "tie_gradient", "tie_information"),
    ],
)
def test_rater_information_matches_finite_differences(column, gradient, information):
    hessian = differentiate(
        lambda step: getattr(run_kernels(effects=shift_effects(column, step))[3], gradient)
    )
    assert_allclose(getattr(run_kernels()[3], information), -hessian, atol=1e-6)


def test_rater_log_likelihood_is_conditional_on_no_tie():
    logit = build_design() @ COEFFICIENTS + EFFECTS[DATA.rater, BIAS]
    rows = -DATA.weight * np.logaddexp(0, -DATA.outcome * logit) * (DATA.outcome != 0)
    assert_allclose(run_kernels()[3].log_likelihood, np.bincount(DATA.rater, rows))


def test_sparse_information_matches_dense_matrix():
    terms, _, half, _ = run_kernels()
    assert_allclose(run_kernels(covariance_size=0)[2][0], half.diagonal())
    product = multiply_information(DATA, terms, EFFECTS, COEFFICIENTS)
    assert_allclose(product, (half + half.T) @ COEFFICIENTS)


@pytest.mark.parametrize("cluster_count", [1, 7, 500])
def test_cluster_products_match_dense_reference(cluster_count):
    cluster = np.random.default_rng(1).integers(cluster_count, size=ROW_COUNT).astype(np.uint32)
    residual = run_kernels()[0].residual
    sums = np.eye(cluster_count)[cluster].T @ (build_design() * residual[:, None])
    arguments = DATA, residual, EFFECTS[:, DISCRIMINATION].copy(), cluster
    assert_allclose(sum_cluster_products(*arguments, True), sums.T @ sums, atol=1e-10)
    assert_allclose(sum_cluster_products(*arguments, False)[0], np.sum(sums**2, axis=0))
