"""A kind and an order for each question."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio import InputError

KINDS = {"helpful": "ordinal", "recall": "continuous", "safe": "nominal"}
ITEM_COUNT, RATER_COUNT = 150, 4


def simulate_question(name, seed=0):
    """Return the labels, as text, and the truth of the question `name`."""
    random = np.random.default_rng([seed, *name.encode()])
    truth = random.random(ITEM_COUNT)
    noisy = (truth[:, None] + random.normal(0, 0.1, (ITEM_COUNT, RATER_COUNT))).clip(0, 0.999)
    if name == "topic":
        is_guess = random.random(noisy.shape) < 0.4
        noisy = np.where(is_guess, random.random(noisy.shape), truth[:, None])
    convert = {
        "safe": lambda x: np.where(x > 0.5, "pass", "fail"),
        "tone": lambda x: np.array(["bad", "fair", "good"])[(x * 3).astype(int)],
        "level": lambda x: np.array(["low", "fair", "high"])[(x * 3).astype(int)],
        "recall": lambda x: x.round(2),
        "halves": lambda x: (x * 8).round() / 2 + 1,
        "binary": lambda x: (x * 2).astype(int),
        "percent": lambda x: (x * 100).astype(int),
    }.get(name, lambda x: (x * 5).astype(int) + 1)
    item, rater = np.indices(noisy.shape).reshape(2, -1)
    labels = {"item": item, "rater": rater, "target": name, "label": convert(noisy).ravel()}
    answers = {"item": range(ITEM_COUNT), "target": name, "label": convert(truth)}
    return [pl.DataFrame(columns).cast({"label": pl.String}) for columns in (labels, answers)]


def simulate_rubric(*names):
    return map(pl.concat, zip(*map(simulate_question, names or KINDS), strict=True))


def get_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


def test_a_rubric_equals_separate_runs_with_gold_and_repeats():
    labels, truth = simulate_rubric()
    repeats = labels.filter(rater=1)[::7].with_columns(rater=pl.lit(0, pl.Int64))
    labels, gold = pl.concat([labels, repeats]), truth[::5]
    result = consensio.aggregate(labels, gold=gold)
    assert result.kind == KINDS
    assert "gold-ignored" not in get_codes(result)
    for name in KINDS:
        options = {"gold": gold.filter(target=name), "target": "target"}
        expected = consensio.aggregate(labels.filter(target=name), **options).items
        actual = result.items.filter(target=name).select(expected.columns).cast(expected.schema)
        assert_frame_equal(actual, expected)
    assert set(result.raters["kind"]) == set(KINDS.values())
    assert set(consensio.agreement(labels)["kind"]) == set(KINDS.values())
    assert len(result.next(10)) > 0


def test_a_rubric_in_columns(tmp_path):
    labels, truth = simulate_rubric()
    labels.pivot("target", values="label").write_csv(path := tmp_path / "rubric.csv")
    result = consensio.aggregate(path, question=[*KINDS], gold=truth[:3])
    assert result.kind == KINDS


def test_a_saved_model_predicts_every_kind(tmp_path):
    labels, truth = simulate_rubric(*KINDS, "tone")
    result = consensio.aggregate(labels, order={"tone": "bad,fair,good"}, save=tmp_path / "model")
    model = consensio.load(tmp_path / "model")
    assert_frame_equal(model.predict(labels).items, result.model.predict(labels).items)
    for name in KINDS:
        part, gold = labels.filter(target=name), truth.filter(target=name)[::9]
        expected = consensio.aggregate(part, target="target").model.predict(part, gold=gold).items
        for actual in (model.predict(rows, gold=gold).items for rows in (part, labels)):
            actual = actual.filter(target=name).select(expected.columns).cast(expected.schema)
            assert_frame_equal(actual, expected)
    assert model.predict(labels, kind=KINDS, order="tone=bad,fair,good").kind == result.kind
    for options in {"kind": {"safe": "ordinal"}}, {"order": {"tone": "good,fair,bad"}}:
        with pytest.raises(InputError):
            model.predict(labels, **options)
    with pytest.raises(InputError):
        model.predict(labels.with_columns(pl.col("label").replace("pass", "good")))


def test_evaluation_scores_each_kind():
    labels, truth = simulate_rubric(*KINDS, "tone", "level")
    order = {"tone": "bad,fair,good", "level": "low,fair,high"}
    table = consensio.evaluate(labels, truth, "auto", order=order)
    rows = table.rows_by_key("kind", named=True, unique=True)
    assert rows["ordinal"]["n_scored"] == 3 * ITEM_COUNT
    assert rows["ordinal"]["l1"] == pytest.approx(rows["ordinal"]["error"], abs=0.01)
    assert max(rows["ordinal"]["error"], rows["nominal"]["error"]) < 0.2
    assert rows["continuous"]["rmse"] < 0.1


@pytest.mark.parametrize(
    "expected",
    [
        {"helpful": "ordinal", "topic": "nominal"},
        {"binary": "nominal", "helpful": "ordinal", "recall": "continuous"},
        {"halves": "continuous", "helpful": "continuous"},
        {"percent": "continuous", "recall": "continuous"},
        {"clear": "ordinal", "helpful": "ordinal"},
    ],
)
def test_kinds_are_inferred_for_each_question(expected):
    labels, _ = simulate_rubric(*expected)
    kind = consensio.aggregate(labels.cast({"label": pl.Float64})).kind
    assert kind == (expected if len(set(expected.values())) > 1 else expected[min(expected)])


def test_integer_classes_do_not_become_floats():
    result = consensio.aggregate(next(simulate_rubric("helpful", "recall")))
    assert set(result.items.filter(target="helpful")["label"]) == set("12345")


@pytest.mark.parametrize(
    "options",
    [
        {"kind": {"helpful": "continuous"}, "order": {"tone": ["bad", "fair", "good"]}},
        {"kind": "helpful=continuous,safe=nominal", "order": "tone=bad,fair,good"},
        {"kind": ["continuous", "safe=nominal"], "order": "tone=bad,fair,good"},
        {"kind": "helpful=continuous,safe=nominal", "order": "bad,fair,good"},
    ],
)
def test_declared_kinds_and_orders(options):
    result = consensio.aggregate(next(simulate_rubric("helpful", "safe", "tone")), **options)
    assert result.kind == {"helpful": "continuous", "safe": "nominal", "tone": "ordinal"}


@pytest.mark.parametrize("order", ["<=5,>=6", "1=poor,2=fair"])
def test_classes_may_contain_equals_signs(order):
    labels, _ = simulate_question("safe")
    labels = labels.with_columns(pl.col("label").replace(["fail", "pass"], order.split(",")))
    labels = pl.concat(labels.with_columns(target=pl.lit(name)) for name in "12")
    assert consensio.aggregate(labels, order=order).kind == "ordinal"


@pytest.mark.parametrize(
    ("name", "value"),
    [("kind", "saef=nominal"), ("order", {"saef": "fail,pass"}), ("order", "saef=fail,pass")],
)
def test_unknown_questions_raise(name, value):
    with pytest.raises(InputError, match="saef") as caught:
        consensio.aggregate(next(simulate_rubric()), **{name: value})
    assert caught.value.options == {name: None}


def test_advice_applies_to_the_question():
    labels, _ = simulate_rubric("helpful", "recall")
    labels[0, "label"] = "other"
    with pytest.raises(InputError) as caught:
        consensio.aggregate(labels)
    result = consensio.aggregate(labels, kind=caught.value.options["kind"])
    assert result.kind == {"helpful": "nominal", "recall": "continuous"}


def test_missing_labels_are_counted_over_all_questions():
    labels, _ = simulate_rubric(*KINDS, "tone")
    item, target = pl.col("item"), pl.col("target")
    is_blank = (item == 0) | ((item == 1) & (target == "recall")) | (target == "tone")
    result = consensio.aggregate(labels.with_columns(pl.when(~is_blank).then("label")))
    counts = {diagnostic.code: diagnostic.count for diagnostic in result.diagnostics}
    assert counts["unlabeled-items"] == 1
    assert counts["missing-labels"] == RATER_COUNT * (ITEM_COUNT + 4)


def test_multiple_choice_beside_numbers():
    labels, truth = (
        frame.with_columns(pl.col("label").replace("pass", "a;b")) for frame in simulate_rubric()
    )
    result = consensio.aggregate(labels, tags=";", gold=truth[::9])
    assert [*result.kind] == ["helpful", "recall", "safe:a", "safe:b", "safe:fail"]
    assert result.model.predict(labels, tags=";").kind == result.kind


def test_a_rare_fraction_is_reported():
    labels, _ = simulate_question("helpful")
    labels[0, "label"] = "3.5"
    assert "inferred-continuous" in get_codes(consensio.aggregate(labels))
    assert "inferred-continuous" not in get_codes(consensio.aggregate(labels, "continuous"))
    assert "inferred-continuous" not in get_codes(
        consensio.aggregate(simulate_question("halves")[0])
    )


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_parquet_files_keep_the_class_order(tmp_path, library):
    order, path = ["low", "fair", "high"], tmp_path / "labels.parquet"
    labels = simulate_question("level")[0].drop("target").cast({"label": pl.Enum(order)})
    if library == "pandas":
        pytest.importorskip("pyarrow")
        frame = labels.to_pandas()
        frame.assign(label=frame["label"].cat.as_ordered()).to_parquet(path)
    else:
        labels.write_parquet(path)
    expected = consensio.agreement(labels.cast({"label": pl.String}), order=order)
    assert_frame_equal(consensio.agreement(path), expected)


def test_flags_name_questions(cli, tmp_path):
    next(simulate_rubric("helpful", "level", "tone")).write_csv(path := tmp_path / "labels.csv")
    orders = "--order", "level=low,fair,high", "--order", "tone=bad,fair,good"
    cli("aggregate", path, "--kind", "helpful=nominal", *orders, "--save", tmp_path / "model")
    kinds = consensio.load(tmp_path / "model").predict(path).kind
    assert kinds == {"helpful": "nominal", "level": "ordinal", "tone": "ordinal"}


def test_a_cluster_refuses_mixed_kinds(tmp_path):
    distributed = pytest.importorskip("distributed")
    next(simulate_rubric()).write_parquet(path := tmp_path / "labels.parquet")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        with pytest.raises(InputError) as caught:
            consensio.aggregate(path, cluster=client)
        question = caught.value.options["question"]
        assert consensio.aggregate(path, cluster=client, question=question).kind == "ordinal"


def test_nominal_codes_keep_trailing_zeros(tmp_path):
    labels = pl.DataFrame(
        {"item": [1, 1, 1, 2, 2, 2, 3], "rater": [*"abcabca"]}
        | {"label": ["2.1", "2.10", "2.10", "2.1", "2.1", "3.4", "3.4"]}
    )
    gold = pl.DataFrame({"item": [3], "label": ["2.10"]})
    result = consensio.aggregate(labels, "nominal", "majority", gold, save=tmp_path / "model")
    assert result.items["label"].to_list() == ["2.10", "2.1", "2.10"]
    predicted = consensio.load(tmp_path / "model").predict(labels[1:3])
    assert predicted.items["label"].to_list() == ["2.10"]
