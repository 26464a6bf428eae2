import numpy as np
import polars as pl
import pytest

import consensio
from benchmarks.accuracy import score_method
from consensio.methods.discrete.weighted_majority import WeightedMajority
from tests.factories import (
    build_table,
    get_objectives,
    get_probability_matrix,
    simulate_discrete_crowd,
)

VOTES = build_table((0, "ann", "x"), (0, "bob", "y"), (0, "cy", "y"), (1, "bob", "z"))


def compute_naive_weights(labels, gold, iterations):
    item, rater, label = labels.to_numpy().T
    n_classes = label.max() + 1
    votes = np.zeros((item.max() + 1, rater.max() + 1, n_classes))
    votes[item, rater, label] = 1
    weights = np.ones(votes.shape[1])
    for _ in range(iterations):
        scores = np.einsum("ijk,j->ik", votes, weights)
        is_best = np.isclose(scores, scores.max(1, keepdims=True))
        is_best[: len(gold)] = np.eye(n_classes)[gold]
        agreements = np.einsum("ijk,ik->j", votes, is_best / is_best.sum(1, keepdims=True))
        weights = n_classes * (agreements + 1) / (votes.sum((0, 2)) + 2) - 1
    return weights


@pytest.mark.parametrize("n_classes", [2, 5, 19])
def test_matches_a_naive_implementation(n_classes, small_blocks):
    labels, truth = simulate_discrete_crowd(n_classes=n_classes)
    gold_classes = (truth[:10] + 1) % n_classes
    gold = pl.DataFrame({"item": range(10), "label": gold_classes})
    result = consensio.aggregate(labels, method=WeightedMajority(max_iter=5, tol=0), gold=gold)
    np.testing.assert_allclose(
        result.raters["weight"], compute_naive_weights(labels, gold_classes, 5)
    )
    assert (np.diff(get_objectives(result)) > -1e-12).all()


@pytest.mark.parametrize("weights", [{"ann": 2, "bob": 0.5}, "bob:0.5, ann: 2"])
def test_given_weights_apply_and_default_to_one(weights):
    method = WeightedMajority(weights=weights)
    assert {method, method.replace_parameters({})} == {WeightedMajority(weights="ann:2,bob:.5")}
    result = consensio.aggregate(VOTES, method=method)
    assert result.raters["weight"].to_list() == [2, 0.5, 1]
    np.testing.assert_allclose(get_probability_matrix(result), [[4 / 7, 3 / 7, 0], [0, 0, 1]])


def test_rater_ids_may_be_numbers_or_contain_colons():
    for first, second, weights in (7, 8, {8: 3}), ("a:1", "a:2", "a:2:3"):
        labels = build_table((0, first, "x"), (0, second, "y"))
        result = consensio.aggregate(labels, method=WeightedMajority(weights=weights))
        assert result.raters["weight"].to_list() == [1, 3]


def test_negative_weight_supports_other_classes_and_zero_weight_ties():
    result = consensio.aggregate(VOTES, method=WeightedMajority(weights="ann:-1,bob:0"))
    np.testing.assert_allclose(get_probability_matrix(result), [[0, 2 / 3, 1 / 3], [1 / 3] * 3])


def test_unmatched_rater_name_emits_diagnostic():
    result = consensio.aggregate(VOTES, method=WeightedMajority(weights="anne:5"))
    (diagnostic,) = (d for d in result.diagnostics if d.code == "unmatched-rater-weights")
    assert "'anne'" in str(diagnostic)
    assert result.items["label"][0] == "y"


@pytest.mark.parametrize(
    "weights", ["", "ann", "ann:x", ":2", "a:1,a:2", "a:nan", {"a": np.inf}, {}, 3, ["a1"], None]
)
def test_invalid_weights_raise(weights):
    with pytest.raises(consensio.InputError, match=r"weights.*ann:2"):
        WeightedMajority(weights=weights)


def test_beats_majority_with_1500_classes():
    labels, truth = simulate_discrete_crowd(n_items=3000, n_classes=1500)
    result = consensio.aggregate(labels, "nominal", WeightedMajority())
    baseline = consensio.aggregate(labels, "nominal", "majority")
    assert (result.items["label"] == truth).mean() > (
        baseline.items["label"] == truth
    ).mean() + 0.02


@pytest.mark.parametrize("name", ["rte", "web"])
def test_beats_majority_on_real_sets(load_real_dataset, name):
    assert (
        score_method(load_real_dataset(name), WeightedMajority())
        < score_method(load_real_dataset(name), "majority") - 2
    )
