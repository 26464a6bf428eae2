"""The cost-error frontier of panels."""

import io
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import consensio
from consensio.analysis import panels
from consensio.api.panels import find_panels
from consensio.core.errors import InputError

ACCURACIES = [0.6, 0.75, 0.75, 0.75, 0.95]
COSTS = {"r0": 0.1, "r1": 1, "r2": 1, "r3": 1, "r4": 10}


def simulate_labels(accuracies, item_count=400, seed=0, kind="nominal"):
    """Return labels and gold. For numbers, the noise has the std 1 - accuracy."""
    rng = np.random.default_rng(seed)
    accuracy, shape = np.array(accuracies)[:, None], (len(accuracies), item_count)
    if kind == "continuous":
        truth = rng.normal(size=item_count)
        values = truth + 3 + rng.normal(size=shape) * (1 - accuracy)
    else:
        truth = rng.integers(3, size=item_count)
        values = (truth + (rng.random(shape) > accuracy) * rng.integers(1, 3, shape)) % 3
    rater, item = np.indices(shape).reshape(2, -1)
    labels = {"item": item, "rater": [f"r{index}" for index in rater], "label": values.ravel()}
    return pl.DataFrame(labels), pl.DataFrame({"item": np.arange(item_count), "label": truth})


def fit_labels(labels, gold, kind="nominal", **options):
    method = "mean" if kind == "continuous" else "majority"
    return consensio.aggregate(labels, kind, method, gold, **options).fitted


@pytest.fixture(scope="module")
def fitted():
    return fit_labels(*simulate_labels(ACCURACIES))


@pytest.mark.parametrize("kind", ["nominal", "ordinal", "continuous"])
def test_frontier_trades_cost_for_error(kind):
    table = find_panels(fit_labels(*simulate_labels(ACCURACIES, kind=kind), kind), COSTS)
    assert (table["cost"].diff() > 0).all()
    assert (table["error"].diff() < 0).all()
    errors = dict(table.select("raters", "error").rows())
    assert errors["r0"] == pytest.approx(0.4, abs=0.05)
    assert errors["r4"] == pytest.approx(0.05, abs=0.02)


def test_exhaustive_search_matches_a_naive_reference(fitted):
    gold, _ = panels._collect_gold_labels(fitted.dataset, np.ones(5, bool))
    votes = gold.value.reshape(5, -1)
    expected, costs = [], [*COSTS.values()]
    subsets = [subset for size in range(1, 6) for subset in combinations(range(5), size)]
    for subset in subsets:
        scores = np.zeros((400, 3))
        for fold in range(5):
            train, test = gold.fold != fold, np.flatnonzero(gold.fold == fold)
            scores[test] = np.log(np.bincount(gold.truth[train]) + 1)
            for rater in subset:
                accuracy = ((votes[rater] == gold.truth)[train].sum() + 2 / 3) / (train.sum() + 2)
                scores[test, votes[rater, test]] += np.log(2 * accuracy / (1 - accuracy))
        error = np.mean(scores.argmax(axis=1) != gold.truth)
        expected.append((round(sum(costs[rater] for rater in subset), 9), error))
    frontier = [a for a in expected if not any(b < a and b[1] <= a[1] for b in expected)]
    actual = find_panels(fitted, COSTS).select("cost", "error").to_numpy()
    np.testing.assert_allclose(actual, sorted({*frontier}), atol=0.003)


def test_nested_error_removes_the_selection_bias():
    """No panel of guessing raters has a true error below 2/3."""
    rows = [
        find_panels(
            fit_labels(*simulate_labels([1 / 3] * 7, 60, seed)), {f"r{i}": 1 for i in range(7)}
        ).row(-1, named=True)
        for seed in range(12)
    ]
    means = pl.DataFrame(rows).select("error", "nested_error").mean()
    assert means["error"].item() < 0.63
    assert means["nested_error"].item() == pytest.approx(2 / 3, abs=0.04)


def test_greedy_search_is_near_the_exhaustive_one(fitted, monkeypatch):
    expected = find_panels(fitted, COSTS)
    monkeypatch.setattr(panels, "MAX_EXHAUSTIVE_RATER_COUNT", 2)
    joined = expected.join_asof(find_panels(fitted, COSTS), on="cost")
    assert (joined["error_right"] - joined["error"]).max() < 0.01


def test_unlabelled_items_count_against_a_panel():
    labels, gold = simulate_labels([0.7, 1])
    labels = labels.filter((pl.col("rater") == "r0") | (pl.col("item") < 200))
    [row] = find_panels(fit_labels(labels, gold), {"r1": 1}).to_dicts()
    assert (row["coverage"], row["error"]) == pytest.approx((0.5, 1 / 3), abs=0.05)


def test_each_kind_has_a_frontier():
    kinds = {"a": "nominal", "b": "continuous", "c": "continuous"}
    parts = [
        [
            table.with_columns(pl.col("label").cast(pl.String), target=pl.lit(target))
            for table in simulate_labels(ACCURACIES, 100, kind=kind)
        ]
        for target, kind in kinds.items()
    ]
    labels, gold = map(pl.concat, zip(*parts, strict=True))
    table = find_panels(consensio.aggregate(labels, kinds, gold=gold).fitted, COSTS)
    assert set(table["kind"]) == {"nominal", "continuous"}
    assert set(table["n_gold"]) == {100}


def test_humans_are_the_reference():
    labels, _ = simulate_labels([0.6, 0.9, 0.95, 0.95, 0.95])
    table = find_panels(fit_labels(labels, None, humans=["r2", "r3", "r4"]), {"r0": 1, "r1": 2})
    assert table["error"][:2].to_list() == pytest.approx([0.4, 0.1], abs=0.05)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ({"r9": 1}, "lists 'r9'"),
        ({"r0": -1}, "non-negative"),
        ({"r0": float("nan")}, "non-negative"),
        ({"r0": "$2"}, "non-negative"),
        ({}, "at least 10 gold items|empty|no rows"),
        (pl.DataFrame({"rater": ["r0", "r0"], "cost": [1, 2]}), "unique"),
        (pl.DataFrame({"rater": ["r0"], "price": [1]}), "'rater' and 'cost'"),
    ],
)
def test_invalid_costs_are_rejected(fitted, cost, message):
    with pytest.raises(InputError, match=message):
        find_panels(fitted, cost)


def test_panels_need_gold():
    labels, gold = simulate_labels(ACCURACIES, 30)
    with pytest.raises(InputError, match=r"gold.*humans"):
        find_panels(fit_labels(labels, None), COSTS)
    with pytest.raises(InputError, match="got 9 items"):
        find_panels(fit_labels(labels, gold.head(9)), COSTS)


def test_command_lists_panels(cli, write):
    labels, gold = simulate_labels(ACCURACIES, 60)
    cost = write("rater,cost\nr0,0\nr4,2.5\n", "cost.csv")
    arguments = ["raters", write(labels.write_csv()), "--kind", "nominal", "--method", "majority"]
    arguments += ["--gold", write(gold.write_csv(), "gold.csv"), "--cost", cost]
    run = cli(*arguments)
    assert pl.read_csv(io.StringIO(run.out))["cost"].to_list() == [0, 2.5]
    assert "nested_error" in run.err
    assert cli(*arguments, "-o", cost).status == 2
    assert "raters --cost" in cli(*arguments, "--cluster", "local").err
