import itertools

import numpy as np
import polars as pl
import pytest
from scipy.special import gammaln
from scipy.stats import dirichlet

import consensio
from consensio.methods import SeparatingWidth
from consensio.methods.discrete.common.boundaries import Boundaries, Margins, compute_signs
from consensio.methods.discrete.common.sampling import Sweep, compute_prior_gradient
from consensio.methods.discrete.separating_width import SeparatingWidthModel
from tests.factories import (
    build_table,
    encode_labels,
    get_probability_matrix,
    simulate_discrete_crowd,
)


@pytest.fixture
def problem(monkeypatch):
    """An update function, and the dense system for the first boundary's weights."""
    monkeypatch.setattr("consensio.methods.discrete.common.boundaries._SOLVER_TOLERANCE", 1e-9)
    frame, truth = simulate_discrete_crowd(n_items=30, n_raters=4, per_item=3)
    labels = encode_labels(frame, "ordinal")
    w = np.random.default_rng(0).gamma(2, size=(2, 30))
    margins = Margins(w, (1 + w) * compute_signs(3).take(truth, axis=1))
    votes = np.zeros((30, 4, 3))
    votes[tuple(frame.to_numpy().T)] = 1
    start = Boundaries.from_labels(labels)
    p = votes @ start.values[0]
    precision = 2 * 0.7 * 3 * np.eye(4) + p.T @ (w[0, :, None] * p)

    def sample_boundaries(rng):
        return start.sample_posterior(labels, labels.map_blocks(lambda _: margins), 0.7, rng)

    return sample_boundaries, votes, margins, precision, p.T @ margins.linear[0]


def test_boundary_means_match_the_dense_equations(problem):
    sample_boundaries, votes, margins, precision, linear = problem
    boundaries = sample_boundaries(None)
    a = np.linalg.solve(precision, linear)
    np.testing.assert_allclose(boundaries.weights[0], a, atol=1e-7)
    r = np.einsum("ijk,j->ik", votes, a)
    q = 2 * 0.7 * (a @ a) * np.eye(3) + r.T @ (margins.precision[0, :, None] * r)
    b = np.linalg.solve(q, r.T @ margins.linear[0])
    np.testing.assert_allclose(boundaries.values[0], b, atol=1e-6)


def test_weight_draws_match_conditional_mean_and_covariance(problem):
    sample_boundaries, _, _, precision, linear = problem
    rng = np.random.default_rng(1)
    draws = np.array([sample_boundaries(rng).weights[0] for _ in range(1500)])
    whitened = (draws - np.linalg.solve(precision, linear)) @ np.linalg.cholesky(precision)
    tolerance = 4 / np.sqrt(len(draws))
    np.testing.assert_allclose(whitened.mean(0), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(4), atol=tolerance * np.sqrt(2))


def test_prior_gradient_matches_finite_differences():
    rows = np.random.default_rng(0).dirichlet(np.ones(3), size=3)

    def compute_log_density(alpha):
        return sum(dirichlet.logpdf(row, np.full(3, alpha)) for row in rows)

    gradient = (compute_log_density(0.8 + 1e-6) - compute_log_density(0.8 - 1e-6)) / 2e-6
    assert compute_prior_gradient(np.array(0.8), np.log(rows).sum(), (3, 3)) == pytest.approx(
        gradient
    )


def test_paper_settings_run_80_sweeps_and_recover_truth():
    labels, truth = simulate_discrete_crowd()
    result = consensio.aggregate(labels, method=SeparatingWidth.paper())
    assert result.iterations == 80
    assert (result.items["label"] == truth).mean() > 0.85


def test_seed_changes_draws():
    labels, _ = simulate_discrete_crowd()
    method = SeparatingWidth(max_iter=5, warm_up=0)
    first, second = (consensio.aggregate(labels, method=method, seed=seed) for seed in (1, 2))
    assert not first.items.equals(second.items)


def test_forty_thousand_raters_need_no_dense_system():
    labels, truth = simulate_discrete_crowd(n_items=40_000, n_classes=2)
    labels = labels.with_columns(labels["rater"] + 12 * (labels["item"] // 12))
    result = consensio.aggregate(labels, method=SeparatingWidth(max_iter=8, warm_up=0))
    assert (result.items["label"] == truth).mean() > 0.8


@pytest.mark.parametrize("omega", ["integrated", "drawn"])
def test_without_boundaries_the_sampler_matches_enumeration(omega):
    rows = [(0, 0, 0), (0, 1, 0), (1, 0, 1), (1, 1, 1), (2, 0, 0), (2, 1, 1), (3, 0, 1), (4, 1, 0)]
    exact = np.zeros((5, 2))
    for free_classes in itertools.product(range(2), repeat=3):
        classes, counts = (0, 1, *free_classes), np.ones((2, 2, 2))
        for item, rater, label in rows:
            counts[rater, classes[item], label] += 1
        exact[range(5), classes] += np.exp(gammaln(counts).sum() - gammaln(counts.sum(2)).sum())
    method = SeparatingWidth(lambda2=0, eta=0, warm_up=0, omega=omega, max_iter=8000, burn_in=0.01)
    gold = pl.DataFrame({"item": [0, 1], "label": [0, 1]})
    result = consensio.aggregate(build_table(*rows), method=method, gold=gold)
    np.testing.assert_allclose(get_probability_matrix(result), exact / exact[0].sum(), atol=0.025)


def test_with_fixed_boundaries_the_sampler_matches_the_hinge_loss_posterior():
    """The prior on the boundaries is improper, so only the rest can be enumerated."""
    n_copies = 20_000  # of one item, each an independent chain
    labels = build_table(
        *((item, rater, 2 * rater) for item in range(n_copies) for rater in range(2))
    )
    labels = encode_labels(labels.vstack(build_table((n_copies, 0, 1))), "ordinal")
    rng = np.random.default_rng(0)
    confusion = rng.dirichlet(np.full(3, 5), (2, 3)).transpose(0, 2, 1).copy()
    boundaries = Boundaries(np.array([[0.3, 0.6], [0.7, 0.2]]), compute_signs(3))
    margins = np.array([-0.3 + 0.6, -0.7 + 0.2])
    hinge = np.maximum(1 - compute_signs(3) * margins[:, None], 0).sum(axis=0)
    exact = confusion[0, 0] * confusion[1, 2] * np.exp(-2 * 0.8 * hinge)
    method, (block,) = SeparatingWidth(lambda2=0.8, eta=0), labels.blocks.parts
    state = method._initialize_block(block, np.zeros(block.n_units, int))
    for seed in range(40):
        sweep = Sweep(1, None, seed, np.log(confusion))
        state, _ = method._sample_block(block, state, boundaries, sweep)
    shares = np.bincount(state.classes[:n_copies]) / n_copies
    np.testing.assert_allclose(shares, exact / exact.sum(), atol=4 * 0.5 / np.sqrt(n_copies))
    model = SeparatingWidthModel(confusion, np.ones(2), boundaries, 0.8)
    np.testing.assert_allclose(model.predict(block).to_table()[0], exact / exact.sum())


def test_result_exposes_learned_parameters():
    labels, truth = simulate_discrete_crowd(n_items=600)
    result = consensio.aggregate(labels, method=SeparatingWidth(max_iter=60))
    boundaries = result.details["boundaries"]
    assert ((boundaries["value"] > 0) == (boundaries["label"] > boundaries["above"])).all()
    assert result.details["weights"].columns == ["rater", "above", "value"]
    assert np.corrcoef(result.raters["weight"], range(12))[0, 1] > 0.7
    diagonal = result.details["confusion"].filter(pl.col("truth") == pl.col("label"), rater=11)
    assert (diagonal["value"] > 0.85).all()
    difficulty, is_wrong = (
        result.details["difficulty"]["difficulty"],
        result.items["label"] != truth,
    )
    assert difficulty.filter(is_wrong).mean() > 2 * difficulty.filter(~is_wrong).mean()


def test_prior_learning_gives_spammers_flatter_priors_than_experts():
    method = SeparatingWidth(lambda2=0, eta=0.005, max_iter=100)
    alpha = consensio.aggregate(simulate_discrete_crowd(n_items=600)[0], method=method).raters[
        "alpha"
    ]
    assert alpha[0] > 1 > alpha[11]
