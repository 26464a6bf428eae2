"""The contract of every registered method, for each label kind that it supports."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio.core.kinds import Kind
from consensio.methods import REGISTRY
from tests.factories import (
    build_table,
    encode_labels,
    simulate_continuous_crowd,
    simulate_discrete_crowd,
)

CASES = [
    (name, str(kind))
    for name, method in REGISTRY.items()
    for kind in Kind
    if method.can_fit(kind, n_classes=3)
]
pytestmark = pytest.mark.parametrize(("method", "kind"), CASES)

DEGENERATE_INPUTS = {
    "one label": [(0, 0, 1)],
    "one item": [(0, rater, rater % 3) for rater in range(7)],
    "one rater": [(item, 0, item % 3) for item in range(7)],
    "one class": [(item, rater, 2) for item in range(4) for rater in range(3)],
    "one label each": [(item, item, item % 3) for item in range(7)],
    "full agreement": [(item, rater, item % 3) for item in range(6) for rater in range(3)],
    "no agreement": [(item, rater, (item + rater) % 3) for item in range(6) for rater in range(3)],
    "two components": [(i, i // 3 * 2 + j, (i + j * i) % 3) for i in range(6) for j in range(2)],
    "a crowded item": [(0, j, j % 7 // 3) for j in range(1500)] + [(1, 0, 1), (1, 1, 1)],
    "a target with one label": [(0, 0, 1, "a"), (0, 1, 2, "a"), (1, 0, 1, "a"), (0, 2, 7, "b")],
}


def simulate_crowd(kind, **options):
    return (simulate_continuous_crowd if kind == "continuous" else simulate_discrete_crowd)(
        **options
    )


def get_fast_settings(method):
    return {"max_iter": 8} if "max_iter" in REGISTRY[method].get_parameter_specs() else {}


def list_result_tables(result):
    frames = [result.items, result.raters, *result.details.values()]
    return frames if result.kind == "continuous" else [*frames, result.probabilities]


def assert_valid_result(result):
    for frame in list_result_tables(result):
        for column in frame.select(pl.selectors.float() - pl.selectors.starts_with("gold_")):
            assert column.is_finite().fill_null(False).all(), column.name
    items = result.items
    assert result.raters["quality"].is_between(0, 1).all()
    if result.kind == "continuous":
        assert ((items["lower"] <= items["label"]) & (items["label"] <= items["upper"])).all()
        return
    keys = [name for name in ("item", "target") if name in items.columns]
    probability = pl.col("probability")
    per_unit = result.probabilities.group_by(keys, maintain_order=True).agg(
        total=probability.sum(), maximum=probability.max(), minimum=probability.min()
    )
    np.testing.assert_allclose(per_unit["total"], 1)
    np.testing.assert_allclose(per_unit["maximum"], items["confidence"])
    assert (per_unit["minimum"] >= 0).all()


def compute_error_ratio(result, labels, truth):
    """Return the error relative to the mean, or to majority vote with ties broken by frequency."""
    estimates = result.items["label"].to_numpy()
    values = labels["label"].to_numpy().reshape(len(truth), -1)
    if result.kind == "continuous":
        return np.linalg.norm(estimates - truth) / np.linalg.norm(values.mean(axis=1) - truth)
    votes = np.eye(3)[values].sum(axis=1)
    majority = np.argmax(votes + votes.sum(axis=0) / (values.size + 1), axis=1)
    return np.mean(estimates != truth) / np.mean(majority != truth)


@pytest.mark.parametrize("case", DEGENERATE_INPUTS)
def test_result_is_valid_on_degenerate_input(method, kind, case):
    if (method, case) == ("inverse-covariance", "a crowded item"):  # Exceeds the source limit.
        with pytest.raises(consensio.InputError) as raised:
            consensio.aggregate(build_table(*DEGENERATE_INPUTS[case]), kind, method)
        assert raised.value.options == {"method": "latent-vb"}
        return
    result = consensio.aggregate(
        build_table(*DEGENERATE_INPUTS[case]), kind, method, set=get_fast_settings(method)
    )
    assert_valid_result(result)
    if case in ("one label", "one class"):
        np.testing.assert_allclose(result.items["label"], DEGENERATE_INPUTS[case][0][2], atol=1e-6)


def test_improves_on_baseline_and_ranks_raters(method, kind):
    labels, truth = simulate_crowd(kind)
    result = consensio.aggregate(labels, kind, method)
    assert_valid_result(result)
    ratio = compute_error_ratio(result, labels, truth)
    assert ratio == pytest.approx(1) if method in ("majority", "mean") else ratio < 0.9
    assert np.corrcoef(result.raters["quality"], np.arange(12))[0, 1] > 0.8


def test_result_is_bitwise_invariant_to_row_order_and_threads(method, kind, small_blocks):
    labels = pl.concat(
        simulate_crowd(kind, n_items=60, seed=seed)[0].with_columns(target=pl.lit(target))
        for seed, target in enumerate("aab")  # Target a has repeated labels.
    ).with_columns(pl.format("item {}", "item").alias("item"))
    assert len(encode_labels(labels, kind).blocks.parts) == 8
    first, second = (
        consensio.aggregate(rows, kind, method, threads=threads, set=get_fast_settings(method))
        for rows, threads in ((labels, 1), (labels.sample(fraction=1, shuffle=True, seed=1), 3))
    )
    for left, right in zip(list_result_tables(first), list_result_tables(second), strict=True):
        assert_frame_equal(left, right, check_exact=True)


def test_model_predicts_unseen_items_and_raters(method, kind):
    labels, truth = simulate_crowd(kind, n_items=500)
    train, test = labels.filter(pl.col("item") < 300), labels.filter(pl.col("item") >= 300)
    model = consensio.aggregate(train, kind, method).model
    test = test.with_columns(pl.col("rater").replace(5, 99))
    result = model.predict(test)
    assert_valid_result(result)
    # 200 items have about 15 baseline errors, so the margin is about one standard error.
    assert compute_error_ratio(result, test, truth[300:]) < 1.25
    for item in range(300, 306):  # A prediction must not depend on the other items in the batch.
        actual, expected = (
            model.predict(test.filter(item=item)).items,
            result.items.filter(item=item),
        )
        columns = ["label", "std" if kind == "continuous" else "confidence"]
        if kind != "continuous" and expected["tied"].item():
            columns.remove("label")  # Ties are broken by the class frequencies of the batch.
        assert_frame_equal(actual.select(columns), expected.select(columns), abs_tol=1e-6)


def test_converged_is_false_at_max_iter(method, kind):
    labels, _ = simulate_crowd(kind)
    rules = REGISTRY[method].get_parameter_specs()
    if "max_iter" not in rules:
        assert consensio.aggregate(labels, kind, method).converged
        return
    assert not consensio.aggregate(labels, kind, method, set={"max_iter": 1}).converged
    if "tol" in rules:
        result = consensio.aggregate(labels, kind, method, set={"max_iter": 7, "tol": 0})
        assert (result.history[-1].number, result.converged) == (7, False)
        assert consensio.aggregate(labels, kind, method, set={"tol": 0.01}).converged


def test_gold_overrides_labels(method, kind, small_blocks):
    labels, truth = simulate_crowd(kind)
    gold = pl.DataFrame({"item": [3, 77, 199], "label": (truth[[3, 77, 199]] + 1) % 3})
    result = consensio.aggregate(labels, kind, method, gold=gold, set=get_fast_settings(method))
    assert_valid_result(result)
    gold_items = result.items.filter(pl.col("item").is_in([3, 77, 199]))
    assert gold_items["label"].to_list() == gold["label"].to_list()
    assert (gold_items["std"] == 0 if kind == "continuous" else gold_items["confidence"] == 1).all()
