import numpy as np
import polars as pl
import pytest

import consensio
from tests.factories import build_table, simulate_discrete_crowd


def test_predict_uses_fitted_rater_parameters():
    labels, _ = simulate_discrete_crowd(n_items=2000)
    model = consensio.aggregate(labels, method="dawid-skene").model
    result = model.predict(build_table(("new", 0, 1), ("new", 1, 1), ("new", 11, 2)).to_pandas())
    assert result.items["label"].tolist() == [2]
    assert result.probabilities["label"].tolist() == [0, 1, 2]
    assert (result.iterations, result.model) == (0, model)


def test_unseen_rater_ranks_between_worst_and_best_rater():
    model = consensio.aggregate(
        simulate_discrete_crowd(n_items=2000)[0], method="dawid-skene"
    ).model
    result = model.predict(build_table((1, "0", 1), (2, "unseen", 1), (3, "11", 1)))
    worst, unseen, best = result.items["confidence"]
    assert worst + 0.05 < unseen < best - 0.05
    assert (result.diagnostics[-1].code, result.diagnostics[-1].count) == ("model-reused", 1)


@pytest.fixture(scope="module")
def two_group_result():
    colours = [(item, rater, "rgb"[item % 3], "colour") for item in range(9) for rater in "ab"]
    sizes = [(item, rater, "SL"[item % 2], "size") for item in range(9) for rater in "bc"]
    return consensio.aggregate(build_table(*colours, *sizes), method="dawid-skene")


def test_predict_accepts_subset_of_targets(two_group_result):
    result = two_group_result.model.predict(
        build_table((1, "a", "L", "size"), (1, "c", "L", "size"))
    )
    assert result.probabilities["label"].to_list() == ["L", "S"]
    assert result.items.row(0)[:3] == (1, "size", "L")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([(1, "a", "r", "size")], {}, r"'r' \(the data, row 0\), outside the model's classes 'L'"),
        ([(1, "a", "r", "shape")], {}, "'shape'.* not one of the model's"),
        ([(1, "a", "r")], {}, "`target`"),
        ([(1, "a", "r", "colour")], {"kind": "continuous"}, "for nominal labels"),
        ([(1, "a", "r", "colour")], {"route": "iterative"}, "no route"),
    ],
)
def test_labels_incompatible_with_model_raise(two_group_result, rows, options, message):
    with pytest.raises(consensio.InputError, match=message):
        two_group_result.model.predict(build_table(*rows), **options)


def test_prediction_routes_agree():
    labels, truth, _ = consensio.simulate("continuous", items=1500, raters=100, alpha=0.2)
    old, new = labels.filter(pl.col("item") < 1000), labels.filter(pl.col("item") >= 1000)
    model = consensio.aggregate(old, method="latent-vb").model
    closed, iterative, inverse = (
        model.predict(new, route=route).items["label"].to_numpy()
        for route in ("closed-form", "iterative", "inverse-covariance")
    )
    np.testing.assert_allclose(iterative, closed, atol=1e-3)
    for estimates in closed, inverse:
        squared_error = np.mean((estimates - truth["label"].to_numpy()[1000:]) ** 2)
        assert squared_error < 0.04  # The mean of the labels has 0.1.
