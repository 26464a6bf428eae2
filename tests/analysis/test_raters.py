import io
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from benchmarks.auto_gold import load_large_sets
from benchmarks.raters import (
    CROWDS,
    measure_detection,
    measure_gold_intervals,
    simulate_faulty_raters,
)
from consensio.tables.confusion import build_confusion_table
from tests.factories import simulate_continuous_crowd, simulate_discrete_crowd

BASELINES = {"nominal": "majority", "ordinal": "majority", "continuous": "mean"}
parametrize_kinds = pytest.mark.parametrize("kind", BASELINES)


def simulate_crowd(kind, **settings):
    return consensio.simulate(kind, **{"items": 400, "raters": 12, "per_item": 5} | settings)


def get_rater_row(result, rater):
    return result.raters.row(by_predicate=pl.col("rater") == rater, named=True)


@pytest.mark.parametrize("is_baseline", [False, True])
@pytest.mark.parametrize("name", CROWDS)
def test_flags_detect_bad_raters_with_few_false_positives(name, is_baseline):
    rates = measure_detection(
        CROWDS[name], range(3), BASELINES[CROWDS[name].kind] if is_baseline else "auto"
    )
    assert rates["bad found"] >= 90
    assert rates["good flagged"] <= 2
    assert rates["rightly named"] >= 70
    assert 85 <= rates["interval covers"] <= 97


@parametrize_kinds
def test_rater_with_three_labels_ranks_neither_first_nor_last(kind):
    labels, truth, _ = simulate_crowd(kind, **({} if kind == "continuous" else {"spammers": 0}))
    correct = truth.head(3).select("item", rater=pl.lit(98, pl.Int64), label="label")
    shifted = pl.col("label") + 9 if kind == "continuous" else (pl.col("label") + 1) % 3
    incorrect = correct.with_columns(pl.col("rater") + 1, shifted)
    raters = consensio.aggregate(pl.concat([labels, correct, incorrect]), kind).raters.sort(
        "quality"
    )
    assert not {raters["rater"][0], raters["rater"][-1]} & {98, 99}
    assert raters.filter(n_labels=3)["flags"].to_list() == ["", ""]
    assert raters.select(pl.col("quality").is_between("lower", "upper").all()).item()


@parametrize_kinds
def test_unchecked_labels_do_not_raise_quality(kind):
    labels = simulate_crowd(kind).labels
    unshared = labels.head(200).with_columns(
        item=pl.int_range(1000, 1200), rater=pl.lit(99, pl.Int64)
    )
    result = consensio.aggregate(pl.concat([labels, unshared]), kind, BASELINES[kind])
    row = get_rater_row(result, 99)
    assert row["quality"] < result.raters["quality"].max()
    assert row["upper"] - row["lower"] > 0.4
    assert row["flags"] == ""


@pytest.mark.parametrize("method", ["auto", "majority", "dawid-skene"])
def test_near_copies_are_flagged_and_do_not_inflate_quality(method):
    labels, truth, roles = simulate_crowd(
        "nominal", items=1000, per_item=10, families=1, spammers=0
    )
    raters = consensio.aggregate(labels, method=method).raters.join(roles, on="rater")
    assert raters["flags"].to_list() == ["near-copy" * (role == "copy") for role in raters["role"]]
    copied = labels.join(raters.filter(role="copy"), on="rater").join(truth, on="item")
    accuracy = (copied["label"] == copied["label_right"]).mean()
    assert copied["quality"].mean() == pytest.approx(accuracy, abs=0.05)


def test_continuous_near_copies_are_flagged_under_mean():
    labels = simulate_crowd("continuous", alpha=1, per_item=12).labels
    noisiest = consensio.aggregate(labels).raters.sort("quality")["rater"][0]
    copy = labels.filter(rater=noisiest).with_columns(rater=pl.lit(99, pl.Int64))
    raters = consensio.aggregate(pl.concat([labels, copy]), method="mean").raters
    assert raters.filter(flags="near-copy")["rater"].to_list() == [noisiest, 99]


@parametrize_kinds
def test_gold_scores_match_naive_computation(kind):
    labels, truth, _ = simulate_crowd(kind)
    gold = truth.head(3)
    raters = consensio.aggregate(labels, kind, BASELINES[kind], gold).raters
    difference = pl.col("label") - pl.col("label_right")
    score = (difference**2).mean().sqrt() if kind == "continuous" else (difference == 0).mean()
    name = "gold_rmse" if kind == "continuous" else "gold_accuracy"
    expected = (
        labels.join(gold, on="item").group_by("rater").agg(score.alias(name), n_gold=pl.len())
    )
    scored = raters.filter(pl.col("n_gold") > 0).select(expected.columns)
    assert_frame_equal(scored, expected.sort("rater"), check_dtypes=False)
    assert raters[name].null_count() == len(raters) - len(expected) > 0


@pytest.mark.parametrize("name", ["3 classes", "40 classes", "5 grades", "numbers"])
def test_table_is_invariant_to_row_order_and_threads(name, small_blocks):
    labels, kind = simulate_faulty_raters(CROWDS[name], 0)[0], CROWDS[name].kind
    first = consensio.aggregate(labels, kind, BASELINES[kind], threads=1)
    second = consensio.aggregate(labels.reverse(), kind, BASELINES[kind], threads=3)
    assert_frame_equal(first.raters, second.raters, check_exact=True)


@pytest.mark.parametrize("n_classes", [2, 300])
def test_confusion_counts_match_naive_computation(n_classes, small_blocks):
    labels = simulate_crowd("nominal", classes=n_classes, per_item=4).labels
    labels = pl.concat(
        labels.with_columns(target=pl.lit(target), label=pl.format(target + "{}", "label"))
        for target in "ab"
    )
    result = consensio.aggregate(labels, method="majority")
    consensus = result.items.select("item", "target", truth="label")
    cell = ["rater", "target", "truth", "label"]
    expected = labels.join(consensus, on=["item", "target"]).group_by(cell).len("count")
    table = result.details["confusion_counts"]
    assert sorted(table.drop("share").rows()) == sorted(expected.rows())
    np.testing.assert_allclose(table.group_by(cell[:3]).agg(pl.sum("share"))["share"], 1)
    assert result.details["confusion"].columns == [*cell, "value"]
    selected = build_confusion_table(result.fitted, np.array([3], np.uint32))
    assert_frame_equal(selected, table.filter(rater=3))
    assert build_confusion_table(result.fitted, np.array([], np.uint32)).is_empty()


def test_rater_who_merges_classes_is_not_flagged_random():
    frame, truth = simulate_discrete_crowd(n_items=300, n_raters=12, per_item=6, n_classes=4)
    merged = np.where(np.arange(300) % 3 > 0, np.array([1, 1, 2, 2])[truth], truth // 2 * 3 ^ 3)
    guessed = np.random.default_rng(0).choice([1, 2], 300)
    extra = [
        pl.DataFrame({"item": range(300), "rater": [rater] * 300, "label": label})
        for rater, label in [(20, merged), (21, guessed)]
    ]
    result = consensio.aggregate(pl.concat([frame, *extra]), method="majority")
    assert "random" not in get_rater_row(result, 20)["flags"]
    assert get_rater_row(result, 21)["flags"] == "random"


def test_rater_with_compressed_scale_is_not_flagged():
    frame, _ = simulate_continuous_crowd()
    label = pl.col("label")
    compressed = pl.when(pl.col("rater") == 11).then(10 + (label - 10) / 10).otherwise(label)
    result = consensio.aggregate(frame.with_columns(label=compressed), method="mean")
    assert get_rater_row(result, 11)["flags"] == ""


def test_anonymous_raters_are_not_listed():
    labels = simulate_crowd("nominal").labels.with_columns(pl.col("rater").replace([0, 1], None))
    result = consensio.aggregate(labels)
    assert result.raters["rater"].to_list() == list(range(2, 12))
    assert set(result.details["confusion_counts"]["rater"]) == set(range(2, 12))


@parametrize_kinds
@pytest.mark.parametrize(("items", "raters"), [(1, 1), (1, 3), (40, 1), (40, 3)])
def test_constant_input_flags_no_rater(kind, items, raters):
    rows = [(item, rater, 7) for item in range(items) for rater in range(raters)]
    labels = pl.DataFrame(rows, ["item", "rater", "label"], orient="row")
    table = consensio.aggregate(labels, kind).raters
    assert table["flags"].to_list() == [""] * raters
    assert np.isfinite(table.select("quality", "lower", "upper").to_numpy()).all()


@pytest.fixture
def labels_file(write):
    return write(simulate_faulty_raters(CROWDS["5 grades"], 0)[0].write_csv())


def test_command_writes_table_and_confusions(cli, labels_file, tmp_path):
    run = cli("raters", labels_file, "--kind", "ordinal", "--confusion", tmp_path / "c.csv")
    table = pl.read_csv(io.StringIO(run.out))
    assert table.columns[:5] == ["rater", "n_labels", "quality", "lower", "upper"]
    assert "of 240 raters: " in run.err
    assert pl.read_csv(tmp_path / "c.csv")["count"].sum() == table["n_labels"].sum()


def test_terminal_output_is_sorted_by_ascending_quality(cli, labels_file, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = cli("raters", labels_file, "--kind", "ordinal").out
    assert out.index("weakest first") < out.index("harsh") < out.index("Other flagged")


def test_command_rejects_invalid_confusion_output(cli, labels_file, tmp_path):
    path = tmp_path / "out.csv"
    run = cli("raters", labels_file, "--kind", "continuous", "--confusion", path)
    assert run.status == 2
    assert "no confusion matrices" in run.err
    assert cli("raters", labels_file, "--confusion", path, "-o", path).status == 2
    assert cli("raters", labels_file, "--confusion", labels_file).status == 2
    assert not path.exists()


def test_intervals_with_gold_cover_real_accuracies(datasets):
    sets = load_large_sets(datasets, continuous=False)
    rows = pl.DataFrame([measure_gold_intervals(each, draw_count=3) for each in sets])
    assert rows["coverage"].mean() >= 0.85
    assert rows["width"].mean() < 0.2
