import itertools

import numpy as np
import polars as pl
import pytest

import consensio
from benchmarks.auto_classes import compute_metrics, load_discrete_sets
from consensio.methods import Mace, OneCoin
from consensio.methods.discrete.common.log_votes import compute_tempered_prior
from tests.factories import get_objectives, get_probability_matrix, simulate_discrete_crowd


def compute_initial_state(labels, n_classes):
    item, rater, label = labels.to_numpy().T
    shares = np.zeros((item.max() + 1, n_classes))
    np.add.at(shares, (item, label), 1 / np.bincount(item)[item])
    return item, rater, label, shares, np.exp(compute_tempered_prior(shares.sum(0)[None]))


@pytest.mark.parametrize("n_classes", [2, 4, 30])
def test_one_coin_matches_a_naive_implementation(n_classes, small_blocks):
    labels, _ = simulate_discrete_crowd(n_classes=n_classes)
    item, rater, label, posterior, prior = compute_initial_state(labels, n_classes)
    for _ in range(6):
        correct = posterior[item, label]
        average = (correct.sum() + 1) / (len(correct) + 2)
        posterior = np.tile(prior, (200, 1))
        for index in range(len(item)):
            others = (rater == rater[index]) & (np.arange(len(item)) != index)
            a = (correct[others].sum() + 2 * average) / (others.sum() + 2)
            posterior[item[index]] *= np.where(
                np.arange(n_classes) == label[index], a, (1 - a) / (n_classes - 1)
            )
        posterior /= posterior.sum(1, keepdims=True)
    result = consensio.aggregate(labels, "nominal", OneCoin(max_iter=5, tol=0))
    np.testing.assert_allclose(get_probability_matrix(result), posterior, atol=1e-10)


@pytest.mark.parametrize("n_classes", [2, 4, 90])
def test_mace_matches_enumeration_of_guess_indicators(n_classes, small_blocks):
    labels, _ = simulate_discrete_crowd(n_items=120, per_item=3, n_classes=n_classes)
    n_classes = labels["label"].n_unique()
    labels = labels.with_columns(pl.col("label").rank("dense").cast(pl.Int64) - 1)
    _, rater, label, _, prior = compute_initial_state(labels, n_classes)
    competence, guess_distribution = np.full(12, 0.6), np.full((12, n_classes), 1 / n_classes)
    for _ in range(4):
        posterior, known_probability = np.zeros((120, n_classes)), np.zeros((120, 3))
        for pattern in itertools.product([False, True], repeat=3):
            is_known = np.tile(pattern, 120)[:, None]
            c = competence[rater, None]
            likelihoods = np.where(
                is_known,
                c * np.eye(n_classes)[label],
                (1 - c) * guess_distribution[rater, label, None],
            )
            joint = prior * likelihoods.reshape(120, 3, -1).prod(axis=1)
            posterior += joint
            known_probability += np.outer(joint.sum(1), pattern)
        known_probability = (known_probability / posterior.sum(1, keepdims=True)).ravel()
        competence = (np.bincount(rater, known_probability) + 0.5) / (np.bincount(rater) + 1)
        guess_distribution = np.full((12, n_classes), 10.0)
        np.add.at(guess_distribution, (rater, label), 1 - known_probability)
        guess_distribution /= guess_distribution.sum(1, keepdims=True)
    result = consensio.aggregate(labels, "nominal", Mace(max_iter=3, tol=0))
    expected = posterior / posterior.sum(1, keepdims=True)
    np.testing.assert_allclose(get_probability_matrix(result), expected, atol=1e-10)
    np.testing.assert_allclose(
        get_probability_matrix(result.model.predict(labels)), expected, atol=1e-10
    )


@pytest.mark.parametrize("n_classes", [2, 40])
def test_mace_objective_never_decreases(n_classes):
    labels, truth = simulate_discrete_crowd(per_item=3, n_classes=n_classes)
    gold = pl.DataFrame({"item": range(10), "label": truth[:10]}) if n_classes == 2 else None
    result = consensio.aggregate(labels, "nominal", Mace(max_iter=40, tol=0), gold)
    assert (np.diff(get_objectives(result)) > -1e-12).all()


@pytest.mark.parametrize(("method", "peer"), [("one-coin", "OneCoinDawidSkene"), ("mace", "MACE")])
def test_mean_error_is_at_most_that_of_crowd_kit(datasets, method, peer):
    peer_error = (
        pl.read_csv(datasets / "peers.csv").filter(method=f"crowd-kit {peer}")["error"].mean()
    )
    assert (
        np.mean([compute_metrics(data, method)[0] for data in load_discrete_sets(datasets)])
        <= peer_error
    )
