"""The fit recovers known parameters, and converges on degenerate input."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax

import consensio
from consensio.methods.pairwise import comparisons, fit
from consensio.methods.pairwise.prediction import predict_outcomes
from tests.methods.pairwise.factories import build_comparisons, fit_data, simulate_data

DATA, SCORES = simulate_data(tie_weight=0)
LEFT, RIGHT = DATA.left.astype(int), DATA.right.astype(int)
ROWS = np.arange(len(LEFT))


def replace_outcomes(outcome):
    return replace(DATA, outcome=outcome.astype(np.int8))


@pytest.fixture(params=["dense", "sparse"])
def solver(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(fit, "MAX_DENSE_SIZE", 0)


def test_plain_model_matches_direct_optimization(solver):
    data, _ = simulate_data(candidate_count=6, row_count=5000)
    model = fit_data(data, rater_effects=False).model

    def compute_loss(parameters):
        half = (parameters[data.left] - parameters[data.right]) / 2
        log_probabilities = log_softmax([-half, np.full(5000, parameters[-1]), half], axis=0)
        penalty = np.sum(parameters[:-1] ** 2) / (2 * model.score_variance)
        return penalty - log_probabilities[data.outcome + 1, np.arange(5000)].sum()

    expected = minimize(compute_loss, np.zeros(7)).x
    assert_allclose(model.scores, expected[:-1], atol=0.01)
    assert_allclose(np.log(model.raters.effects.tie_weight), expected[-1], atol=0.01)


def test_parameters_are_recovered(solver):
    data, scores = simulate_data(row_count=40_000, rater_count=20)
    generator = np.random.default_rng(1)
    controls, bias = generator.normal(size=(40_000, 2)), generator.normal(0.3, 0.5, 20)
    discrimination = np.linspace(0.7, 1.3, 20)
    difference = scores[data.left] - scores[data.right] + controls @ [0.5, -0.2]
    half = (discrimination[data.rater] * difference + bias[data.rater]) / 2
    log_weights = np.array([-half, np.full(40_000, np.log(0.4)), half])
    outcome = np.argmax(log_weights + generator.gumbel(size=log_weights.shape), axis=0) - 1
    model = fit_data(replace(data, controls=controls, outcome=outcome.astype(np.int8))).model
    effects = model.raters.effects
    assert_allclose(model.scores, scores, atol=0.15)
    assert_allclose(model.slopes, [0.5, -0.2], atol=0.04)
    assert_allclose(effects.discrimination, discrimination, atol=0.15)
    assert_allclose(effects.bias + model.coefficients[-1], bias, atol=0.17)
    assert_allclose(effects.tie_weight, 0.4, atol=0.06)


def test_spammers_are_classified():
    data, _ = simulate_data(spammer_share=0.3, row_count=10_000)
    attention = fit_data(data).model.raters.effects.attention
    assert attention[:12].mean() < 0.1
    assert attention[12:].mean() > 0.9


def test_sparse_solver_matches_dense_solver(monkeypatch):
    data = replace(DATA, controls=np.random.default_rng(1).normal(size=(len(ROWS), 2)))
    dense = fit_data(data)
    monkeypatch.setattr(fit, "MAX_DENSE_SIZE", 0)
    sparse = fit_data(data)
    assert sparse.model.covariance.size == 0
    assert_allclose(sparse.estimate, dense.estimate, atol=0.01)
    assert_allclose(sparse.half_width, dense.half_width, rtol=0.2)


def test_thread_count_does_not_change_results(solver, monkeypatch):
    expected = fit_data(DATA)
    monkeypatch.setattr(comparisons, "_MIN_BLOCK_SIZE", 500)
    serial, parallel = fit_data(DATA), fit_data(DATA, thread_count=3)
    assert_array_equal(serial[1:], parallel[1:])
    assert_allclose(serial[1:], expected[1:], atol=1e-8)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"candidate_count": 200, "row_count": 1500},
        {"spammer_share": 0.3},
        {"spammer_share": 0.3, "rater_count": 400},
        {"prompt_std": 0.5},
        {"prompt_std": 0.5, "has_baseline": True},
        {"tie_weight": 100},
    ],
    ids=str,
)
def test_intervals_have_nominal_coverage(settings):
    is_covered = []
    for seed in range(50):
        data, scores = simulate_data(seed, **settings)
        _, estimate, half_width = fit_data(data)
        is_covered.append(np.abs(estimate - scores) <= half_width)
    assert 0.85 < np.mean(is_covered) < 0.95


def test_side_confounded_with_candidate_has_narrow_intervals():
    data, _ = simulate_data(candidate_count=6, has_baseline=True)
    assert fit_data(data).half_width.max() < 0.8


DEGENERATE_DATA = {
    "one comparison": build_comparisons([0], [1], [1]),
    "one tie": build_comparisons([0], [1], [0]),
    "all ties": replace_outcomes(0 * ROWS),
    "three non-ties": replace_outcomes(DATA.outcome * (ROWS < 3)),
    "deterministic": replace_outcomes(np.sign(LEFT - RIGHT)),
    "one-sided raters": replace_outcomes(np.where(DATA.rater % 2, 1, -1)),
    "one row per rater": build_comparisons(LEFT, RIGHT, DATA.outcome, ROWS),
    "chain": build_comparisons(range(99), range(1, 100), [1] * 99),
    "collinear covariates": replace(DATA, controls=np.column_stack([np.cos(ROWS)] * 2)),
    "separating covariate": replace(DATA, controls=DATA.outcome[:, None] * 1.0),
}


@pytest.mark.parametrize("name", DEGENERATE_DATA)
def test_degenerate_input_has_bounded_estimates(name, solver):
    data = DEGENERATE_DATA[name]
    model, estimate, half_width = fit_data(data)
    assert np.abs(estimate).max() < 30
    assert ((half_width > 0) & (half_width < 10)).all()
    for rater in data.rater.astype(np.int64), np.full(len(data.left), -1):
        assert_allclose(predict_outcomes(model, data.left, data.right, rater).sum(axis=0), 1)


def test_unbeaten_candidate_is_first_with_finite_score(solver):
    outcome = np.select([LEFT == 0, RIGHT == 0], [1, -1], DATA.outcome)
    scores = fit_data(replace_outcomes(outcome)).estimate
    assert scores[1:].max() < scores[0] < 10
    assert np.corrcoef(scores[1:], SCORES[1:])[0, 1] > 0.95


@pytest.mark.parametrize("outcome", [1, -1])
def test_constant_winning_side_does_not_shrink_scores(outcome):
    left, right = np.where(DATA.outcome == outcome, [LEFT, RIGHT], [RIGHT, LEFT])
    data = build_comparisons(left, right, np.full(len(ROWS), outcome), DATA.rater)
    assert_allclose(fit_data(data).estimate, fit_data(DATA).estimate, atol=0.1)


def test_components_are_centered_separately():
    left, right = np.append(LEFT, LEFT + 30), np.append(RIGHT, RIGHT + 30)
    data = build_comparisons(left, right, np.tile(DATA.outcome, 2))
    _, estimate, half_width = fit_data(data, component=np.arange(60) // 30)
    expected = fit_data(build_comparisons(LEFT, RIGHT, DATA.outcome))
    assert_allclose(estimate, np.tile(expected.estimate, 2), atol=0.01)
    assert_allclose(half_width, np.tile(expected.half_width, 2), rtol=0.02)


def test_predictions_match_outcome_frequencies():
    data, _ = simulate_data(row_count=20_000, spammer_share=0.3)
    model = fit_data(data).model
    left_win, _, tie = predict_outcomes(model, data.left, data.right, data.rater.astype(np.int64))
    for rows in np.array_split(np.argsort(left_win), 5):
        assert_allclose(left_win[rows].mean(), np.mean(data.outcome[rows] == 1), atol=0.025)
        assert_allclose(tie[rows].mean(), np.mean(data.outcome[rows] == 0), atol=0.025)


def test_real_sets_converge(datasets):
    paths = sorted((datasets.parent / "pairwise").glob("*/comparisons.csv"))
    if not paths:
        pytest.skip("There is no directory named pairwise beside CONSENSIO_DATASETS")
    assert not [path for path in paths if not consensio.rank(path).fitted.converged]
