import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

import consensio
from benchmarks.accuracy import score_method
from consensio.engine.loop import Loop
from consensio.methods.discrete.common.score_tables import TableForm
from consensio.methods.discrete.minimax_entropy import BlockState, MinimaxEntropy, _count_cells
from consensio.numerics.simd import allocate_padded
from tests.factories import (
    build_table,
    encode_labels,
    get_objectives,
    get_probability_matrix,
    simulate_discrete_crowd,
)

KINDS = pytest.mark.parametrize("kind", ["nominal", "ordinal"])


def test_ordinal_scores_sum_one_parameter_for_each_threshold():
    parameters = np.random.default_rng(0).normal(size=(3, 2, 2))
    scores = TableForm.from_classes(4, True).compute_scores(parameters.reshape(1, -1)).reshape(4, 4)
    for c, k in itertools.product(range(4), repeat=2):
        expected = sum(parameters[s, int(c > s), int(k > s)] for s in range(3))
        assert scores[c, k] == pytest.approx(expected)


@KINDS
def test_reaches_the_optimum_of_a_dense_reference(kind):
    frame, _ = simulate_discrete_crowd(n_items=8, n_raters=4, per_item=3)
    item, rater, label = frame.to_numpy().T
    form = TableForm.from_classes(3, kind == "ordinal")
    penalty = 0.25 * 9 * np.repeat([1, 8 / 4], [4, 8])

    def compute_log_joint(point):
        tables = form.compute_scores(point.reshape(12, -1)).reshape(12, 3, 3)
        log_likelihoods = log_softmax(tables[rater] + tables[4 + item], axis=2)[range(24), :, label]
        return log_likelihoods.reshape(8, 3, 3).sum(axis=1)

    def compute_loss(point):
        squares = (point.reshape(12, -1) ** 2).sum(axis=1)
        return penalty @ squares / 2 - logsumexp(compute_log_joint(point), axis=1).sum()

    optimum = minimize(
        compute_loss, form.create_parameters(12).ravel(), method="L-BFGS-B", tol=1e-12
    )
    method = MinimaxEntropy(tol=1e-13, penalty=0.25 if kind == "ordinal" else 0.25 * 9 / 4)
    result = consensio.aggregate(frame, kind, method)
    assert get_objectives(result)[-1] == pytest.approx(-optimum.fun / 24)
    expected = np.exp(log_softmax(compute_log_joint(optimum.x), axis=1))
    np.testing.assert_allclose(get_probability_matrix(result), expected, atol=1e-3)


@KINDS
@pytest.mark.parametrize("penalty", [0.01, 0.25])
def test_objective_never_decreases(kind, penalty, small_blocks):
    method = MinimaxEntropy(max_iter=30, tol=0, penalty=penalty)
    result = consensio.aggregate(simulate_discrete_crowd(n_classes=4)[0], kind, method)
    assert (np.diff(get_objectives(result)[-30:]) > -1e-12).all()


@pytest.mark.parametrize("size", [2, 8, 9, 17])
def test_unit_counts_match_naive_counts_at_any_simd_width(size):
    (block,) = encode_labels(simulate_discrete_crowd(n_classes=size)[0], "nominal").blocks.parts
    rng = np.random.default_rng(0)
    probability = rng.dirichlet(np.ones(size), block.n_units)
    state = BlockState(None, np.ones((block.n_units * size, size)), probability)
    odds = allocate_padded(block.n_raters * size, size) + 1
    counts = _count_cells(block, block.starts, state, odds, by_rater=False)
    votes = np.zeros((block.n_units, size))
    np.add.at(votes, (block.repeat_per_label(np.arange(block.n_units)), block.value), 1)
    observed = votes[:, :, None] * probability[:, None, :]
    np.testing.assert_allclose(counts.observed.reshape(observed.shape), observed)
    uniform = np.broadcast_to(observed.mean(axis=1, keepdims=True), observed.shape)
    np.testing.assert_allclose(counts.expected.reshape(observed.shape), uniform)


@KINDS
def test_prediction_refits_the_items(kind):
    labels = encode_labels(simulate_discrete_crowd()[0], kind)
    fit = MinimaxEntropy(tol=1e-10).fit(labels, Loop())
    predicted = fit.model.predict(labels.blocks.parts[0])
    np.testing.assert_allclose(predicted.mass, fit.posteriors.parts[0].mass, atol=1e-3)


def test_oversized_tables_raise():
    labels = build_table(*((item, item % 3, f"class {item % 200}") for item in range(2000)))
    with pytest.raises(consensio.InputError, match=r"200 classes.*dawid-skene") as error:
        consensio.aggregate(labels, method=MinimaxEntropy())
    assert "method" in error.value.options


@pytest.mark.parametrize(("name", "max_error"), [("web", 10.9), ("age", 37.9)])
def test_error_matches_published_results(load_real_dataset, name, max_error):
    assert score_method(load_real_dataset(name), MinimaxEntropy()) <= max_error
