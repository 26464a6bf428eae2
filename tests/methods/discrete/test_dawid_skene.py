import itertools

import numpy as np
import polars as pl
import pytest

import consensio
from consensio.methods import DawidSkene
from tests.factories import (
    build_table,
    get_objectives,
    get_probability_matrix,
    simulate_discrete_crowd,
)


def run_naive_em(labels, iterations, smoothing):
    item, rater, label = labels.to_numpy().T
    votes = np.zeros((item.max() + 1, rater.max() + 1, label.max() + 1))
    votes[item, rater, label] = 1
    posterior = votes.sum(1) / votes.sum((1, 2))[:, None]
    for _ in range(iterations + 1):
        confusion = np.einsum("ik,ijl->jkl", posterior, votes) + smoothing
        confusion /= confusion.sum(2, keepdims=True)
        posterior = (posterior.sum(0) + smoothing) * np.exp(
            np.einsum("ijl,jkl->ik", votes, np.log(confusion))
        )
        posterior /= posterior.sum(1, keepdims=True)
    return posterior


@pytest.mark.parametrize("n_classes", [2, 5, 19])
def test_matches_a_naive_implementation(n_classes, small_blocks):
    labels, _ = simulate_discrete_crowd(n_classes=n_classes)
    result = consensio.aggregate(labels, method=DawidSkene(max_iter=6, tol=0, smoothing=0.3))
    assert result.iterations == 6
    np.testing.assert_allclose(
        get_probability_matrix(result), run_naive_em(labels, 6, 0.3), atol=1e-12
    )


def test_posterior_matches_enumeration_of_every_assignment():
    labels, _ = simulate_discrete_crowd(n_items=5, n_raters=3, per_item=2, seed=3)
    result = consensio.aggregate(labels, method=DawidSkene(prior="uniform", smoothing=1))
    confusion = result.details["confusion"]["value"].to_numpy().reshape(3, 3, 3)
    marginals = np.zeros((5, 3))
    for classes in itertools.product(range(3), repeat=5):
        weight = np.prod([confusion[j, classes[i], label] for i, j, label in labels.rows()])
        marginals[range(5), classes] += weight
    np.testing.assert_allclose(get_probability_matrix(result), marginals / marginals[0].sum())


@pytest.mark.parametrize("seed", range(4))
def test_objective_never_decreases(seed):
    labels, truth = simulate_discrete_crowd(per_item=3, n_classes=4, seed=seed)
    gold = pl.DataFrame({"item": range(10), "label": truth[:10]}) if seed % 2 else None
    result = consensio.aggregate(labels, method=DawidSkene(max_iter=40, tol=0), gold=gold)
    assert (np.diff(get_objectives(result)) > -1e-12).all()


def test_adversarial_rater_is_inverted():
    labels, truth = simulate_discrete_crowd(n_classes=2)
    adversary = pl.DataFrame({"item": range(len(truth)), "rater": 99, "label": 1 - truth})
    result = consensio.aggregate(
        pl.concat([labels, adversary], how="vertical_relaxed"), method="dawid-skene"
    )
    assert (result.items["label"] == truth).mean() > 0.99


def test_thousands_of_votes_per_item_do_not_underflow():
    votes = [(0, rater, int(rater >= 2000)) for rater in range(5000)]
    other_votes = [(item, rater, item % 2) for item in range(1, 5) for rater in range(5000)]
    assert (
        consensio.aggregate(build_table(*votes, *other_votes), method="dawid-skene").items["label"][
            0
        ]
        == 1
    )


@pytest.mark.parametrize("method", ["dawid-skene", "spectral-dawid-skene", "auto"])
def test_thousands_of_classes_need_no_dense_tables(method):
    labels = build_table(*((item, item % 100, f"class {item}") for item in range(1500)))
    result = consensio.aggregate(labels, "nominal", method)
    assert result.items["label"].to_list() == labels["label"].to_list()
