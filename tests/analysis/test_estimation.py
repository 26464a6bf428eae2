"""The estimator against closed forms and simulations, and `compute_estimates` on fitted data."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

import consensio
from consensio.analysis.estimation import compute_estimates
from consensio.analysis.estimation.differences import compute_differences
from consensio.analysis.estimation.inference import Outcome, Sample, estimate_means
from consensio.analysis.estimation.predictions import Units
from consensio.analysis.estimation.sampling import compute_weights
from consensio.analysis.wilson import compute_wilson_interval

ITEM_COUNT = 600
SYSTEMS = pl.DataFrame({"system": ["old", "new"] * (ITEM_COUNT // 2)})


def build_outcome(prediction, truth, bounds=(0, 1)):
    unit = np.arange(len(truth))
    return Outcome(unit, 0 * unit, prediction * 1.0, truth * 1.0, 1, bounds)


def simulate_draws(prediction, truth, inclusion, draw_count=600):
    """Return the errors and the coverage over Poisson samples, with one cell for each draw."""
    cell = np.repeat(np.arange(draw_count), len(truth))
    inclusion = np.tile(np.broadcast_to(inclusion, len(truth)), draw_count)
    is_gold, weight = np.random.default_rng(1).random(len(cell)) < inclusion, np.zeros(len(cell))
    population = np.full(draw_count, len(truth))
    weight[is_gold] = compute_weights(inclusion[is_gold], cell[is_gold], population)
    outcome = build_outcome(np.tile(prediction, draw_count), np.tile(truth, draw_count))
    means = estimate_means(Sample(cell, draw_count, is_gold, weight), outcome, 0.9)
    errors = means.estimate - truth.mean()
    return errors, np.mean((errors <= means.margins[0]) & (-errors <= means.margins[1]))


def simulate_labels(seed=0):
    """Return the labels of three raters, who overrate the system "new", and the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(1, 4, ITEM_COUNT)
    is_overrated = (np.arange(ITEM_COUNT) % 2 == 1) & (rng.random(ITEM_COUNT) < 0.3)
    item = np.repeat(np.arange(ITEM_COUNT), 3)
    seen = np.where(is_overrated, 3, truth)[item]
    label = np.where(rng.random(len(item)) < 0.75, seen, rng.integers(1, 4, len(item)))
    labels = pl.DataFrame({"item": item, "rater": np.arange(len(item)) % 3, "label": label})
    return labels, pl.DataFrame({"item": np.arange(ITEM_COUNT), "label": truth})


LABELS, TRUTH = simulate_labels()


def run_estimates(gold, kind="ordinal", method="auto", labels=LABELS, **options):
    result = consensio.aggregate(labels, kind, method, gold)
    table, diagnostics = compute_estimates(result.fitted, result.method, 0, **options)
    return table, [diagnostic.code for diagnostic in diagnostics]


def test_constant_predictions_give_wilson_interval():
    count, size = 200_000, 400
    is_gold, truth = np.arange(count) < size, np.arange(count) % 10 == 0
    sample = Sample(np.zeros(count, int), 1, is_gold, is_gold * 1.0)
    means = estimate_means(sample, build_outcome(np.full(count, 0.5), truth), 0.9)
    bounds = means.estimate.item() + means.margins.ravel() * [-1, 1]
    expected = compute_wilson_interval(0.1, stats.norm.ppf(0.95) ** 2 / size)
    assert bounds == pytest.approx(expected, abs=2e-4)
    assert means.effective_size.item() == pytest.approx(size)


@pytest.mark.parametrize(("share", "size"), [(0.4, 100), (0.4, 30), (0.02, 100)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_intervals_cover_with_biased_predictions(share, size, is_weighted):
    rng = np.random.default_rng(0)
    truth = np.arange(1000) < 1000 * share
    prediction = stats.norm.cdf(2.5 * truth - 1 + rng.normal(size=1000))
    score = 0.1 + is_weighted * np.sqrt(prediction * (1 - prediction))
    errors, coverage = simulate_draws(prediction, truth, size * score / score.sum())
    assert coverage > 0.88
    assert abs(errors.mean()) < 0.01


def test_useless_predictions_match_gold_alone():
    prediction, truth = np.random.default_rng(0).random((2, 1000)) < 0.4
    useless, alone = (simulate_draws(values, truth, 0.1)[0] for values in (prediction, 0 * truth))
    assert np.mean(useless**2) < 1.03 * np.mean(alone**2)


def test_full_gold_gives_paired_t_interval():
    rng = np.random.default_rng(0)
    values = 1e9 + rng.normal(size=(200, 1)) * 5 + rng.normal(size=(200, 2))
    unit = np.arange(400)
    sample = Sample(unit % 2, 2, unit >= 0, np.ones(400))
    outcome = build_outcome(values.ravel().round(), values.ravel(), (-np.inf, np.inf))
    means = estimate_means(sample, outcome, 0.9)
    _, lower, upper = compute_differences(sample, outcome, means, np.zeros(2, int), unit // 2, 0.9)
    expected = stats.ttest_rel(values[:, 1], values[:, 0]).confidence_interval(0.9)
    assert not means.margins.any()
    assert (lower[1, 0], upper[1, 0]) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("method", ["auto", "dawid_skene"])
def test_each_group_is_corrected_on_its_own_gold(method):
    options = {"groups": SYSTEMS, "baseline": "old", "passing": [3], "level": 0.99}
    expected = (TRUTH["label"].to_numpy()[1::2] == 3).mean()
    for gold, basis, verdict in (None, "raters", "higher"), (TRUTH[:200], "gold", "unclear"):
        table, codes = run_estimates(gold, method=method, **options)
        row = table.filter(system="new", statistic="pass_rate").row(0, named=True)
        assert (row["basis"], row["verdict"]) == (basis, verdict)
        assert (row["lower"] < expected < row["upper"]) == (basis == "gold")
        assert table.filter(statistic="share")["estimate"].sum() == pytest.approx(2)
        assert ("accuracy" in table["statistic"]) == (basis == "gold")
    assert codes == ["gold-assumed-random", "effective-gold"]


@pytest.mark.parametrize(
    ("kind", "method"), [("ordinal", "auto"), ("continuous", "auto"), ("nominal", "dawid_skene")]
)
def test_predictions_do_not_depend_on_gold(kind, method):
    results = (consensio.aggregate(LABELS, kind, method, gold) for gold in (None, TRUTH[:100]))
    expected, actual = (
        Units(r.fitted.dataset.groups[0], r.fitted.fits[0], r.method, 0).columns for r in results
    )
    for name, column in expected.items():
        np.testing.assert_array_equal(actual[name], column)


@pytest.mark.parametrize("method", ["auto", "dawid_skene"])
def test_accuracy_uses_held_out_answers(method):
    noise = TRUTH.with_columns(pl.col("label").shuffle(0))
    result = consensio.aggregate(LABELS, "nominal", method, noise[:150])
    units = Units(result.fitted.dataset.groups[0], result.fitted.fits[0], result.method, 0)
    assert (units.compute_held_out_answers() == units.truth)[:150].mean() < 0.45


@pytest.mark.parametrize("method", ["auto", "majority"])
@pytest.mark.parametrize("selection", ["corrections", "uncertain"])
def test_selected_gold_yields_no_interval(method, selection):
    items = consensio.aggregate(LABELS, "ordinal", method).items
    gold = TRUTH.filter(TRUTH["label"] != items["label"])[:12]
    if selection == "uncertain":
        gold = TRUTH[items["confidence"].arg_sort()[:40]]
    table, codes = run_estimates(gold, method=method)
    assert codes == ["gold-not-sampled"]
    assert set(table.select("basis", "lower", "upper").rows()) == {("raters", None, None)}


def test_gold_without_probability_only_fixes_its_items():
    result = consensio.aggregate(LABELS, "ordinal", gold=TRUTH[:100])
    sample = pl.DataFrame({"item": range(100), "target": 0, "sample": [0] * 60 + [1] * 40})
    sample = sample.with_columns(probability=pl.when(pl.col("sample") == 0).then(0.1))
    dataset = result.fitted.dataset
    dataset = replace(dataset, metadata=replace(dataset.metadata, gold_sample=sample))
    table, notes = compute_estimates(result.fitted._replace(dataset=dataset), result.method, 0)
    assert [note.code for note in notes] == ["gold-not-sampled", "effective-gold"]
    assert (notes[0].count, table["n_gold"][0], table["basis"][0]) == (40, 100, "gold")


def test_group_without_gold_has_no_interval():
    table, codes = run_estimates(TRUTH[:200:2], groups=SYSTEMS, baseline="old")
    rows = table.filter(system="new").select("basis", "lower", "verdict").rows()
    assert set(rows) == {("raters", None, "unclear")}
    assert set(table.filter(system="old")["basis"]) == {"gold"}
    assert "groups-without-gold" in codes


def test_mixed_kinds_and_thresholds():
    labels, gold = (
        pl.concat(frame.with_columns(target=pl.lit(name)) for name in ("grade", "score"))
        for frame in (LABELS, TRUTH)
    )
    kinds = {"grade": "ordinal", "score": "continuous"}
    table, _ = run_estimates(gold, kinds, labels=labels, passing=">=2")
    for statistic, values in ("mean", TRUTH["label"]), ("pass_rate", TRUTH["label"] >= 2):
        rows = table.filter(statistic=statistic).select("estimate", "lower", "upper")
        np.testing.assert_allclose(rows, np.full((2, 3), values.mean()))


def test_sparse_classes_and_saved_model():
    labels, truth = (
        frame.with_columns(pl.col("label") + pl.col("item") % 10 * 3) for frame in (LABELS, TRUTH)
    )
    model = consensio.aggregate(labels, "nominal").model
    result = consensio.aggregate(labels, model=model, gold=truth[:200])
    table, notes = compute_estimates(result.fitted, result.method, 0)
    shares = table.filter(statistic="share")
    expected = truth["label"].value_counts().sort("label")["count"] / ITEM_COUNT
    assert shares["estimate"].sum() == pytest.approx(1)
    assert ((shares["lower"] <= expected) & (expected <= shares["upper"])).mean() > 0.8
    assert "gold-assumed-unseen" in [note.code for note in notes]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 90}, "between 0 and 1"),
        ({"passing": [7]}, "takes classes"),
        ({"baseline": "old"}, "names a group"),
        ({"groups": SYSTEMS, "baseline": "older"}, "not a group"),
        ({"groups": SYSTEMS, "pair": SYSTEMS["system"]}, "applies to differences"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(consensio.InputError, match=message):
        run_estimates(None, method="majority", **options)
