import numpy as np
import pytest

import consensio
from benchmarks.accuracy import score_method
from consensio.methods.discrete.crowd_svm import CrowdSVM, CrowdSVMModel, draw_weights
from tests.factories import build_table, encode_labels, simulate_discrete_crowd


def build_vote_tensor(frame):
    votes = np.zeros(frame.to_numpy().max(axis=0) + 1)
    votes[tuple(frame.to_numpy().T)] = 1
    return votes


@pytest.mark.parametrize("n_classes", [2, 4, 19])
def test_class_probabilities_match_a_naive_implementation(n_classes):
    frame, _ = simulate_discrete_crowd(n_classes=n_classes)
    votes, rng = build_vote_tensor(frame), np.random.default_rng(0)
    log_confusion, weights = -rng.random((12, n_classes, n_classes)), rng.normal(size=12)
    scores = np.einsum("ijk,j->ik", votes, weights)
    best_other = np.stack([np.delete(scores, k, axis=1).max(1) for k in range(n_classes)], axis=1)
    hinge = np.maximum(2 - scores + best_other, 0)
    expected = np.exp(np.einsum("ijl,jlk->ik", votes, log_confusion) - 2 * 0.3 * hinge)
    (block,) = encode_labels(frame, "nominal").blocks.parts
    actual = CrowdSVMModel(log_confusion, weights, cost=0.3, margin=2).predict(block).to_table()
    np.testing.assert_allclose(actual, expected / expected.sum(1, keepdims=True))


def test_weights_are_drawn_from_their_normal_conditional():
    frame, truth = simulate_discrete_crowd(n_items=30, n_raters=4, per_item=3)
    votes, labels = build_vote_tensor(frame), encode_labels(frame, "nominal")
    runner_up = np.where(np.eye(3)[truth], -1, votes.sum(1)).argmax(1)
    g = votes[range(30), :, truth] - votes[range(30), :, runner_up]
    covariance = np.linalg.inv(np.eye(4) + 0.5**2 * g.T @ g)
    mean = covariance @ g.sum(0) * (0.5 + 0.5**2 * 2)
    states = labels.map_blocks(CrowdSVM(cost=0.5, margin=2)._initialize_block, truth)
    rng = np.random.default_rng(0)
    draws = np.array([draw_weights(labels, states, np.ones(4), rng) for _ in range(2000)])
    whitened = (draws - mean) @ np.linalg.cholesky(np.linalg.inv(covariance))
    np.testing.assert_allclose(whitened.mean(0), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(4), atol=0.12)


def test_weights_correlate_with_rater_accuracy():
    result = consensio.aggregate(simulate_discrete_crowd(n_items=600)[0], method=CrowdSVM())
    assert np.corrcoef(result.raters["weight"], np.arange(12))[0, 1] > 0.8


def test_oversized_tables_raise():
    labels = build_table(*((item, item % 100, f"class {item}") for item in range(1500)))
    with pytest.raises(consensio.InputError, match=r"crowd-svm.*auto") as error:
        consensio.aggregate(labels, "nominal", CrowdSVM())
    assert "method" in error.value.options


@pytest.mark.parametrize(
    ("name", "max_error"), [("bird", 12.1), ("rte", 8.2), ("web", 9.5), ("age", 34.5)]
)
def test_error_on_real_sets(load_real_dataset, name, max_error):
    assert score_method(load_real_dataset(name), CrowdSVM()) <= max_error
