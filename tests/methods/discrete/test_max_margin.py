import numpy as np
import polars as pl
import pytest
from scipy.optimize import approx_fprime
from scipy.special import logsumexp

import consensio
from benchmarks.accuracy import score_method
from consensio.methods.discrete.common.weighted_votes import compute_assignments
from consensio.methods.discrete.max_margin import MaxMargin
from tests.factories import encode_labels, get_objectives, simulate_discrete_crowd


@pytest.mark.parametrize("n_classes", [2, 5, 19])
def test_loss_and_gradient_match_a_naive_implementation(n_classes, small_blocks):
    frame, truth = simulate_discrete_crowd(n_classes=n_classes)
    gold_classes = (truth[:10] + 1) % n_classes
    labels = encode_labels(
        frame, "nominal", pl.DataFrame({"item": range(10), "label": gold_classes})
    )
    votes = np.zeros((200, 12, n_classes))
    votes[tuple(frame.to_numpy().T)] = 1
    assignment_weights, weights = np.random.default_rng(0).uniform((0.1, -1), 1, (12, 2)).T
    assignments = np.einsum("ijk,j->ik", votes, assignment_weights).argmax(1)
    assignments[:10] = gold_classes

    def compute_naive_loss(weights):
        scores = np.einsum("ijk,j->ik", votes, weights)
        augmented = scores + 2 * (np.arange(n_classes) != assignments[:, None])
        hinge = 0.6 * logsumexp(augmented / 0.6, axis=1) - scores[range(200), assignments]
        return weights @ weights / 2 + 0.5 * hinge.sum()

    method = MaxMargin(cost=0.5, margin=2, softness=0.3)
    loss, gradient = method.compute_loss(
        labels, labels.map_blocks(compute_assignments, assignment_weights), weights
    )
    assert loss == pytest.approx(compute_naive_loss(weights))
    np.testing.assert_allclose(gradient, approx_fprime(weights, compute_naive_loss), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_objective_never_decreases(seed):
    labels, _ = simulate_discrete_crowd(per_item=3, n_classes=4, seed=seed)
    result = consensio.aggregate(labels, method=MaxMargin(max_iter=10, tol=0))
    assert (np.diff(get_objectives(result)) > -1e-12).all()


def test_beats_majority_with_1500_classes():
    labels, truth = simulate_discrete_crowd(n_items=3000, n_classes=1500)
    result = consensio.aggregate(labels, "nominal", MaxMargin())
    baseline = consensio.aggregate(labels, "nominal", "majority")
    assert (result.items["label"] == truth).mean() > (
        baseline.items["label"] == truth
    ).mean() + 0.02


@pytest.mark.parametrize(("name", "max_error"), [("rte", 9.3), ("web", 14.0)])
def test_error_on_real_sets(load_real_dataset, name, max_error):
    assert score_method(load_real_dataset(name), MaxMargin()) <= max_error
