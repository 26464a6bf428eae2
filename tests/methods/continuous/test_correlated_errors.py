"""The methods that model an error covariance: inverse-covariance, latent-ml and latent-vb."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import consensio
from benchmarks.papers import kernel
from consensio.engine.loop import Loop
from consensio.methods import InverseCovariance, LatentML, LatentVB
from consensio.methods.continuous.common import dense
from consensio.methods.continuous.common.spectral import compute_leading_eigenvectors
from consensio.methods.continuous.common.stacking import Stacking
from consensio.methods.continuous.latent_ml import LinearLikelihood, RadialLikelihood
from tests.factories import (
    build_table,
    draw_assignments,
    encode_labels,
    get_objectives,
    simulate_continuous_crowd,
)

LOW_RANK_METHODS = [LatentML(), LatentVB()]
DENSE_METHODS = [InverseCovariance(), LatentML(kernel="rbf", rank=2, max_iter=10)]


def simulate_cai_design(alpha, rank=2, seed=0):
    """Return the labels and the truth of the simulation in Cai et al."""
    crowd = consensio.simulate(
        "continuous", items=1000, raters=500, per_item=10, alpha=alpha, rank=rank, seed=seed
    )
    return crowd.labels, crowd.truth["label"].to_numpy()


def simulate_linked_targets(n_items=400, n_raters=20, n_targets=4, per_unit=3, loading_std=1.0):
    """Return labels whose errors share an item's factors across targets, and correlated truths."""
    rng = np.random.default_rng(0)
    unit, rater = draw_assignments(rng, n_items * n_targets, n_raters, per_unit)
    item, target = np.divmod(unit, n_targets)
    truth = (rng.normal(size=(n_items, n_targets)) + rng.normal(0, 2, (n_items, 1))).ravel()
    loadings = rng.normal(0, loading_std, (n_raters, 2))
    loadings -= loadings.mean(axis=0)
    shared_error = (rng.normal(size=(n_items, 2))[item] * loadings[rater]).sum(axis=1)
    label = truth[unit] + shared_error + rng.normal(0, 0.3, len(unit))
    return pl.DataFrame({"item": item, "rater": rater, "label": label, "target": target}), truth


def select_gold(truth, n_targets=4):
    """Return gold for every seventh unit, so that items have gold on only some targets."""
    item, target = np.divmod(np.arange(0, len(truth), 7), n_targets)
    return pl.DataFrame({"item": item, "target": target, "label": truth[::7]})


def compute_mse(labels, truth, method):
    estimates = consensio.aggregate(labels, "continuous", method).items["label"].to_numpy()
    return np.mean((estimates - truth) ** 2)


def fit_model(frame, method, gold=None):
    """Return the fitted model and the first training block."""
    labels = encode_labels(frame, "continuous", gold)
    return method.fit(labels, Loop()).model, labels.blocks.parts[0]


def test_mse_order_matches_paper_on_latent_noise():
    """Average over seeds, because the two latent methods can swap order on a single one."""
    crowds = [simulate_cai_design(alpha=0, seed=seed) for seed in range(5)]
    vb, ml, mean = (
        np.mean([compute_mse(*crowd, method) for crowd in crowds])
        for method in (LatentVB(), LatentML(), "mean")
    )
    assert vb < ml < mean
    assert vb <= 0.005


@pytest.mark.parametrize("method", [*LOW_RANK_METHODS, InverseCovariance()])
def test_linking_targets_reduces_mse(method):
    labels, truth = simulate_linked_targets(n_items=1000)
    unlinked = labels.select(pl.col("item") * 4 + pl.col("target"), "rater", "label")
    assert compute_mse(labels, truth, method) < 0.8 * compute_mse(unlinked, truth, method)


@pytest.mark.parametrize("method", [*LOW_RANK_METHODS, InverseCovariance()])
def test_interval_coverage_is_near_nominal(method):
    labels, truth = simulate_cai_design(alpha=0.5)
    items = consensio.aggregate(labels, method=method).items
    is_covered = (items["lower"].to_numpy() <= truth) & (truth <= items["upper"].to_numpy())
    assert 0.75 < is_covered.mean() < 0.97


@pytest.mark.parametrize("method", LOW_RANK_METHODS + DENSE_METHODS)
def test_gold_on_one_target_reduces_mse_on_others(method):
    labels, truth = simulate_linked_targets()
    model, block = fit_model(labels, method, select_gold(truth))
    _, block_without_gold = fit_model(labels, InverseCovariance(max_iter=1))
    with_gold, without_gold = (
        np.delete(model.predict(candidate).mean - truth, block.gold_units)
        for candidate in (block, block_without_gold)
    )
    assert np.mean(with_gold**2) < np.mean(without_gold**2)


@pytest.mark.parametrize("method", LOW_RANK_METHODS + DENSE_METHODS)
def test_select_raters_keeps_fitted_raters_and_weights_unseen_equally(method):
    labels, _ = simulate_linked_targets(n_items=100)
    model, block = fit_model(labels, method)
    reindexed = model.select_raters(np.arange(20)).predict(block)
    np.testing.assert_array_equal(reindexed.mean, model.predict(block).mean)
    unseen = model.select_raters(np.full(20, -1)).predict(block)
    averages = block.sum_by_unit(block.value) / block.sizes
    assert np.corrcoef(unseen.mean, averages)[0, 1] > 0.999
    assert unseen.std.mean() > 0.3


@pytest.mark.parametrize("method", LOW_RANK_METHODS)
def test_low_rank_methods_accept_large_items_and_many_targets(method):
    rng = np.random.default_rng(0)
    large_items = build_table(*[(n % 3, n // 3, rng.normal()) for n in range(30_000)])
    assert consensio.aggregate(large_items, method=method).items["std"].is_finite().all()
    many_targets = build_table(*[(n // 30, n % 2000, rng.normal(), n // 3) for n in range(6000)])
    result = consensio.aggregate(many_targets, method=method)
    assert result.items["std"].is_finite().all()
    assert len(result.details["loadings"]) <= 8 * 2000
    fit = method.fit(encode_labels(many_targets, "continuous"), Loop())
    assert "targets-unlinked" in [diagnostic.code for diagnostic in fit.diagnostics]


@pytest.mark.parametrize("method", DENSE_METHODS)
def test_dense_methods_raise_on_large_items(method):
    labels, _ = simulate_continuous_crowd(n_items=20, n_raters=500, per_item=500)
    with pytest.raises(consensio.InputError, match="labels per item") as raised:
        consensio.aggregate(labels, method=method)
    assert raised.value.options == {"method": "latent-vb"}


def test_inverse_covariance_raises_above_source_limit():
    labels, _ = simulate_linked_targets(n_raters=300)
    with pytest.raises(consensio.InputError, match="at most 1,000") as raised:
        consensio.aggregate(labels, method=InverseCovariance())
    assert raised.value.options == {"method": "latent-vb"}


def create_likelihood_and_point(likelihood_class):
    frame, truth = simulate_linked_targets(n_items=30, n_raters=5, n_targets=2)
    labels = encode_labels(frame.sample(fraction=0.8, seed=0), "continuous", select_gold(truth, 2))
    stacking = Stacking.fit(labels)
    point = np.random.default_rng(0).normal(size=20 + len(likelihood_class.initial_variances))
    return likelihood_class(stacking, stacking.stack_labels(labels), rank=2, floor=0.01), point


@pytest.mark.parametrize("likelihood_class", [LinearLikelihood, RadialLikelihood])
def test_ml_gradients_match_finite_differences(likelihood_class, small_blocks):
    likelihood, point = create_likelihood_and_point(likelihood_class)
    steps = 1e-5 * np.eye(len(point))
    numerical_gradient = [
        (likelihood(point + step)[0] - likelihood(point - step)[0]) / 2e-5 for step in steps
    ]
    np.testing.assert_allclose(likelihood(point)[1], numerical_gradient, atol=1e-7)


def test_low_rank_likelihood_matches_dense_likelihood():
    likelihood, point = create_likelihood_and_point(LinearLikelihood)
    sources = likelihood.build_model(point).sources

    def compute_covariances(source):
        loadings = sources.loadings[source]
        return loadings @ loadings.mT + sources.noise[0] * np.eye(source.shape[1])

    batches = dense.solve_batches(likelihood.stacked.blocks.parts[0], compute_covariances)
    expected = sum(batch.log_likelihood for batch in batches) / likelihood.stacked.n_labels
    assert likelihood(point)[0] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_ml_likelihood_is_nondecreasing(name):
    method = LatentML(rank=2, kernel=name, max_iter=30, tol=0)
    result = consensio.aggregate(simulate_linked_targets(n_items=50)[0], method=method)
    assert (np.diff(get_objectives(result)) >= 0).all()


def test_correctly_specified_kernel_has_lowest_mse():
    mean, linear, rbf = kernel.compute_squared_errors(
        *kernel.simulate_crowd(kernel.build_family_covariance, 500, seed=0)
    )
    assert rbf < 0.9 * min(mean, linear)
    mean, linear, rbf = kernel.compute_squared_errors(
        *kernel.simulate_crowd(kernel.draw_linear_covariance, 500, seed=0)
    )
    assert linear < min(mean, rbf)


@pytest.mark.parametrize("n_targets", [1, 4])
@pytest.mark.parametrize("has_gold", [False, True])
def test_vb_bound_is_nondecreasing(n_targets, has_gold, small_blocks):
    labels, truth = simulate_linked_targets(n_items=60, n_targets=n_targets)
    gold = select_gold(truth, n_targets) if has_gold else None
    result = consensio.aggregate(labels, method=LatentVB(rank=3, max_iter=60, tol=0), gold=gold)
    assert (np.diff(get_objectives(result)) > -1e-12).all()


def test_closed_form_prediction_is_fixed_point_of_paper_updates():
    labels, _ = simulate_linked_targets(n_targets=1, per_unit=6)
    model, block = fit_model(labels, LatentVB(rank=2))
    sources, scaling = model.sources, model.stacking.scaling
    rater, x = block.rater.reshape(-1, 6), scaling.standardize_block(block).value.reshape(-1, 6)
    v, noise = sources.loadings[rater], sources.noise[0]
    phi = np.linalg.inv(
        np.eye(2) + (sources.loading_covariance[rater].sum(axis=1) + v.mT @ v) / noise
    )
    u = np.zeros((len(x), 2, 1))
    for _ in range(1000):
        y = (x - (v @ u)[:, :, 0]).sum(axis=1) / noise / (1 / model.signal + 6 / noise)
        u = phi @ v.mT @ (x - y[:, None])[:, :, None] / noise
    expected = scaling.center + scaling.scale * y
    np.testing.assert_allclose(model.predict(block).mean, expected, atol=1e-8)


def test_prediction_routes_agree():
    labels, truth = simulate_linked_targets(per_unit=6)
    model, block = fit_model(labels, LatentVB(), select_gold(truth))
    closed, iterative, inverse = (replace(model, route=r).predict(block) for r in model.routes)
    np.testing.assert_allclose(iterative.mean, closed.mean, atol=1e-7)
    assert 0 < np.abs(inverse.mean - closed.mean).mean() < 0.05


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_rank_selection_recovers_true_rank(rank):
    labels = encode_labels(simulate_cai_design(alpha=0, rank=rank)[0], "continuous")
    fit = LatentVB().fit(labels, Loop())
    assert fit.model.sources.rank == rank
    assert [diagnostic.code for diagnostic in fit.diagnostics] == ["rank-selected"]


def test_subspace_iteration_matches_dense_eigenvectors(small_blocks):
    labels, _ = simulate_linked_targets(n_targets=1, per_unit=6)
    item, rater, x = (labels[name].to_numpy() for name in ("item", "rater", "label"))
    errors = np.zeros((400, 20))
    errors[item, rater] = x - np.bincount(item, x)[item] / 6
    errors /= np.linalg.norm(errors, axis=0)
    expected = np.linalg.eigh(errors.T @ errors - np.eye(20)).eigenvectors[:, :-3:-1]
    actual = compute_leading_eigenvectors(encode_labels(labels, "continuous"), 2, seed=0)
    np.testing.assert_allclose(np.abs(actual.T @ expected), np.eye(2), atol=1e-3)
