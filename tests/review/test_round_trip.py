"""The review queue, its files, and their use as gold."""

import numpy as np
import openpyxl
import polars as pl
import pytest

import consensio
from consensio import InputError
from tests.factories import simulate_continuous_crowd, simulate_discrete_crowd

CLASSES = ["007", "=a, b", "Very Good"]


def build_labels():
    labels = simulate_discrete_crowd(60)[0]
    return labels.with_columns(
        label=pl.Series(CLASSES).gather(labels["label"]), text=pl.format("=text {}", "item")
    )


def build_mixed_labels():
    classes = build_labels().drop("text")
    flags = classes.with_columns(label=pl.Series(["yes", "no", "no"] * 100))
    numbers = simulate_continuous_crowd(60)[0].cast({"label": pl.String})
    parts = {"class": classes, "flag": flags, "size": numbers}
    return pl.concat(part.with_columns(target=pl.lit(name)) for name, part in parts.items())


def aggregate(labels, **options):
    return consensio.aggregate(labels, method="majority", **options)


def fill_decisions(queue, *decisions):
    return queue.with_columns(decision=pl.Series(decisions + (None,) * len(queue))[: len(queue)])


def get_gold(result):
    return result.table("items").filter(source="gold")


def test_queue_has_columns_votes_and_probabilities():
    labels = build_labels().with_columns(decision=pl.lit("x"))
    result = aggregate(labels, keep=["text", "decision"])
    queue = result.review(20)
    assert queue.columns == [
        *("item", "text", "decision_kept", "votes", "label", "confidence"),
        *("sample_probability", "decision"),
    ]
    assert queue.equals(result.review(20))
    assert not queue.equals(result.review(20, seed=1))
    scores = (pl.col("confidence") * (1 - pl.col("confidence"))).sqrt()
    items = result.items.select("item", expected=20 * (0.7 * scores / scores.sum() + 0.3 / 60))
    rows = queue.join(items, "item")
    assert rows["sample_probability"].to_numpy() == pytest.approx(rows["expected"].to_numpy())
    for item, votes in queue.select("item", "votes").rows():
        counts = labels.filter(item=item)["label"].value_counts()
        counts = counts.sort("count", "label", descending=[True, False])
        assert votes == ", ".join(f"{label} ({count})" for label, count in counts.rows())


def test_worst_selects_least_confident_items_without_probabilities():
    result = aggregate(build_labels())
    queue = result.review(10, "worst")
    assert sorted(queue["confidence"]) == sorted(result.items["confidence"])[:10]
    sample = aggregate(build_labels(), gold=fill_decisions(queue, "007")).fitted.dataset.metadata
    assert sample.gold_sample.rows() == [(queue["item"][0], 0, 0, None)]


def test_gold_items_are_not_selected():
    gold = pl.DataFrame({"item": range(60), "label": "007"})
    result = aggregate(build_labels(), gold=gold[:55])
    assert sorted(result.review(100)["item"]) == [55, 56, 57, 58, 59]
    assert result.fitted.dataset.metadata.gold_sample is None
    with pytest.raises(InputError, match="nothing to review"):
        aggregate(build_labels(), gold=gold).review()


@pytest.mark.parametrize("options", [{"budget": 0}, {"strategy": "best"}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError, match=next(iter(options))):
        aggregate(build_labels()).review(**options)


def test_csv_round_trip_counts_only_filled_rows(cli, tmp_path):
    labels, first, second = (tmp_path / name for name in ("labels.csv", "a.csv", "b.csv"))
    build_labels().write_csv(labels)
    arguments = labels, "--method", "majority"
    assert cli("review", *arguments, "--budget", 9, "--keep", "text", "-o", first).status == 0
    assert "a.csv has no decisions" in cli("aggregate", *arguments, "--gold", first).err
    queue = pl.read_csv(first, infer_schema=False)
    fill_decisions(queue, " very  GOOD ", " ", "007").write_csv(first)
    fill_decisions(queue[3:], "'=a, b").write_csv(second)
    result = aggregate(labels, gold=[first, second], case="keep")
    rows = queue[[0, 2, 3]].cast({"item": int, "sample_probability": float})
    assert dict(get_gold(result).select("item", "label").rows()) == dict(
        zip(rows["item"], ["Very Good", "007", "=a, b"], strict=True)
    )
    expected = zip(rows["item"], [0] * 3, [0, 0, 1], rows["sample_probability"], strict=True)
    assert result.fitted.dataset.metadata.gold_sample.rows() == sorted(expected)
    for command in ("raters", "review"):
        assert cli(command, *arguments, "--gold", first).status == 0
    fill_decisions(queue, "007", "very god").write_csv(first)
    for command, flag in (("aggregate", "--gold"), ("evaluate", "--truth")):
        error = cli(command, *arguments, flag, first).err
        assert "'very god'" in error
        assert "a.csv, row 3" in error


def test_workbook_validates_each_question_and_reads_back(tmp_path):
    path, labels = tmp_path / "review.xlsx", build_mixed_labels()
    queue = consensio.aggregate(labels).review(4, output=path)
    assert queue["target"].to_list() == ["class", "flag", "size"] * 4
    assert queue["item"].rle_id().max() == 3
    book = openpyxl.load_workbook(path)
    sheet, rules = book.active, book.active.data_validations.dataValidation
    for row, expected in enumerate([CLASSES, ["no", "yes"], None] * 4, 2):
        (rule,) = (rule for rule in rules if f"H{row}" in rule.sqref)
        if expected is None:
            assert rule.type == "decimal"
        else:
            cells = book["classes"][rule.formula1.split("!")[1]]
            assert [cell.value for (cell,) in cells] == expected
    assert sheet["H2"].number_format == "@"
    sheet["H2"], sheet["H3"], sheet["H4"] = "007", "YES ", 2.5
    book.save(path)
    result = consensio.aggregate(labels, gold=path)
    assert get_gold(result)["label"].to_list() == ["007", "yes", "2.5"]
    assert result.fitted.dataset.metadata.gold_sample["target"].to_list() == [0, 1, 2]
    assert get_gold(aggregate(labels, gold=path, question="flag"))["label"].to_list() == ["yes"]
    with pytest.raises(InputError, match=r"row 0.*classes are 'no'"):
        consensio.aggregate(labels, gold=fill_decisions(queue[1:], "007"))


def test_workbook_lists_many_classes(tmp_path):
    labels = simulate_discrete_crowd(300, n_classes=300)[0]
    labels = labels.with_columns(label=pl.format("class, {}", "label"))
    aggregate(labels).review(3, output=tmp_path / "review.xlsx")
    book = openpyxl.load_workbook(tmp_path / "review.xlsx")
    assert {cell.value for cell in book["classes"]["A"]} == {*labels["label"]}


def test_tags_and_composite_keys_round_trip(tmp_path):
    labels = build_labels().select(
        "rater",
        document=pl.col("item") // 2,
        part=pl.col("item") % 2,
        label=pl.Series(np.random.default_rng(0).choice(["a;b", "a", "c"], 300)),
    )
    options, path = {"item": "document,part", "tags": ";"}, tmp_path / "review.csv"
    queue = aggregate(labels, **options).review(2)
    fill_decisions(queue, "No", None, "yes").write_csv(path)
    gold = get_gold(aggregate(labels, gold=path, **options))
    item = queue["item"][0]
    assert gold.select("item", "target", "label").rows() == [(item, "a", "no"), (item, "c", "yes")]


def test_model_and_pandas_round_trip():
    labels = build_labels().to_pandas()
    model = aggregate(labels).model
    queue = model.predict(labels).review(5)
    queue.loc[0, "decision"] = "very good"
    assert get_gold(model.predict(labels, gold=queue))["label"].to_list() == ["Very Good"]


def test_decision_column_overrides_label_of_any_gold_file():
    gold = pl.DataFrame({"item": [0, 1], "label": "007", "decision": [None, "new"]})
    with pytest.raises(InputError, match="second gold file"):
        aggregate(build_labels(), gold=gold)
    other = pl.DataFrame({"item": [2], "label": "new"})
    result = aggregate(build_labels(), gold=[gold, other])
    assert get_gold(result).select("item", "label").rows() == [(1, "new"), (2, "new")]
    with pytest.raises(InputError, match="'gold' or 'decision'"):
        aggregate(build_labels(), gold=gold.select("item", "label", fix=pl.Series([None, "007"])))


def test_invalid_probability_is_rejected():
    queue = fill_decisions(aggregate(build_labels()).review(2), "007")
    with pytest.raises(InputError, match="sample_probability must be above 0"):
        aggregate(build_labels(), gold=queue.with_columns(sample_probability=0))


def test_outputs_in_input_directory_are_skipped(tmp_path):
    labels = build_mixed_labels().filter(pl.col("target") != "size")
    labels.with_columns(text=pl.lit("x")).write_csv(tmp_path / "labels.csv")
    result = aggregate(tmp_path, keep="text")
    result.review(5, output=tmp_path / "queue.xlsx")
    result.write("wide", tmp_path / "delivery.csv")
    result.write("probabilities", tmp_path / "scores.csv")
    repeated = aggregate(tmp_path, keep="text")
    assert repeated.items.equals(result.items)
    assert "files-skipped" in [diagnostic.code for diagnostic in repeated.diagnostics]


def test_image_option_keeps_its_column(cli, tmp_path):
    labels, page = tmp_path / "labels.csv", tmp_path / "review.html"
    build_labels().with_columns(url=pl.format("photo-{}.png", "item")).write_csv(labels)
    assert cli("review", labels, "--method", "majority", "--image", "url", "-o", page).status == 0
    assert "photo-7.png" in page.read_text()
    assert "also an input" in cli("review", labels, "-o", labels).err
