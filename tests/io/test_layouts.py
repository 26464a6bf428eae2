"""Layout inference either succeeds or raises an error that names the resolving option."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import consensio
from consensio import InputError
from tests.io.diagnostics import assert_input_error, get_diagnostic_text
from tests.io.workbooks import LABELS, NOTES, build_workbook

ANN, BOB, CYD = [*"121332132213"], [*"121232132113"], [*"221332133213"]
RATERS = {"ann": ANN, "bob": BOB, "cyd": CYD}
PETS = {
    name: [("cat", "dog", "emu")[int(n) - 1] for n in column] for name, column in RATERS.items()
}
IDS = [f"q{n}" for n in range(12)]
TEXTS = [f"a rather long line about pet {n}" for n in range(12)]


def format_csv(*parts):
    columns = {name: [*map(str, cells)] for part in parts for name, cells in part.items()}
    return pl.DataFrame(columns).write_csv(quote_style="never")


def aggregate_majority(path, **options):
    return consensio.aggregate(path, method="majority", **options)


def get_item_ids(result):
    return sorted(map(str, result.items["item"]))


def get_rater_ids(result):
    return list(result.raters["rater"])


@pytest.mark.parametrize("n_items", [3, 12, 300])
@pytest.mark.parametrize(
    "header",
    [
        "image,user,stars",
        "id,image_id,user_id,stars",
        "id,image,user,stars",
        "text,coder,code",
        "text,student,code",
        "sentence_id,coder_id,code",
        "essay_id,teacher_id,style,sense",
        "id,image_id,user_id,style,sense",
    ],
)
def test_long_table_with_unknown_names_raises(header, n_items, write):
    random, lines = np.random.default_rng(0), [header]
    for row in range(3 * n_items):
        item = f"a line of text on thing {row // 3}" if "text" in header else row // 3 + 1
        cells = [row] * header.startswith("id,") + [item, row % 3 + 1, *random.integers(1, 6, 2)]
        lines.append(",".join(map(str, cells[: header.count(",") + 1])))
    with assert_input_error(item=None):
        aggregate_majority(write("\n".join(lines)))


def test_long_table_is_detected_by_unique_pairs(write):
    pairs = {"id": range(36), "x": np.repeat(range(12), 3), "y": [1, 2, 3] * 12}
    with assert_input_error(item=None):
        aggregate_majority(write(format_csv(pairs, {"z": ANN + BOB + CYD})))


@pytest.mark.parametrize("options", [{}, {"columns": "ann,bob,cyd"}, {"format": "wide"}])
@pytest.mark.parametrize("labels", [RATERS, PETS], ids=["numbers", "words"])
@pytest.mark.parametrize(
    "ids",
    [
        [1, 2, 4, 5, 6, 7, 9, 10, 11, 12, 15, 16],
        [7, 3, 11, 1, 9, 12, 2, 5, 10, 4, 8, 6],
        [1, 2, "2b", *range(3, 12)],
        IDS,
        TEXTS,
    ],
    ids=["gaps", "shuffled", "mixed", "codes", "texts"],
)
def test_item_column_is_inferred_from_values(ids, labels, options, write):
    result = aggregate_majority(write(format_csv({"thing": ids}, labels)), **options)
    assert (get_item_ids(result), get_rater_ids(result)) == (sorted(map(str, ids)), [*RATERS])
    assert "'thing'" in get_diagnostic_text(result, "item-column-inferred")


@pytest.mark.parametrize(
    ("leading_columns", "options", "expected"),
    [
        ({"batch": [1, 2] * 6, "id": IDS}, {"columns": "ann,bob"}, IDS),
        ({"batch": [1, 2] * 6, "thing": IDS}, {"columns": "ann,bob"}, IDS),
        ({"dee": ANN}, {"columns": "ann,bob"}, range(1, 13)),
        ({"id": IDS}, {"keep": "id"}, IDS),
        ({"": range(12), "id": IDS}, {}, IDS),
        ({"doc_id": [1, 2] * 6, "text": TEXTS}, {}, TEXTS),
        ({"text": [*TEXTS[:11], TEXTS[0]]}, {}, range(1, 13)),
        ({"id": IDS, "user": ["@x", "@y", "@z"] * 4}, {}, IDS),
    ],
)
def test_unique_column_is_selected_as_item(leading_columns, options, expected, write):
    assert get_item_ids(
        aggregate_majority(write(format_csv(leading_columns, RATERS)), **options)
    ) == sorted(map(str, expected))


def test_composite_id_requires_wide_format(write):
    ids = {"doc_id": [1] * 6 + [2] * 6, "sent_id": [*range(1, 7)] * 2}
    path = write(format_csv(ids, RATERS, {"gold": [4] * 12}))
    with assert_input_error("together", format="wide"):
        aggregate_majority(path)
    for data in path, pd.read_csv(path):
        result = aggregate_majority(data, format="wide", gold=data)
        assert (get_item_ids(result)[:2], get_rater_ids(result)) == (["1/1", "1/2"], [*RATERS])
        assert [*map(str, result.items["label"])] == ["4"] * 12


@pytest.mark.parametrize("name", ["id", "tweet_id", "thing"])
def test_duplicate_item_id_raises(name, write):
    path = write(format_csv({name: [*range(1, 12), 7]}, RATERS))
    with assert_input_error("'7' more than once", item=name):
        aggregate_majority(path)
    assert len(aggregate_majority(path, item=name).items) == 11


@pytest.mark.parametrize("first_column", [[1, 2, 3], [1, 2, 4, 5], [3, 1, 2], [1, 2, "2b"]])
def test_ambiguous_numeric_column_raises(first_column, write):
    size = len(first_column)
    path = write(
        format_csv({"x": first_column, "bob": [1, 5, 3, 3][:size], "cyd": [1, 2, 2, 5][:size]})
    )
    with assert_input_error(item="x", columns=None):
        aggregate_majority(path)
    assert get_rater_ids(aggregate_majority(path, item="x")) == ["bob", "cyd"]


@pytest.mark.parametrize("name", ["n_raters", "agree?", "reviewed", "ann_confidence", "is_hard"])
def test_derived_columns_are_not_raters(name, write):
    assert get_rater_ids(
        aggregate_majority(write(format_csv({"id": IDS}, RATERS, {name: ANN})))
    ) == [*RATERS]


@pytest.mark.parametrize("name", ["GT", "gt_label", "hard?"])
def test_ambiguous_column_name_raises(name, write):
    with assert_input_error(columns=None):
        aggregate_majority(write(format_csv({"id": IDS}, RATERS, {name: ANN})))


def test_rater_question_columns_raise(write):
    grid = {
        f"{rater}_{question}": RATERS[rater]
        for rater in RATERS
        for question in ("fluency", "word_order")
    }
    path = write(format_csv({"id": IDS}, grid))
    with pytest.raises(InputError) as raised:
        aggregate_majority(path)
    assert "columns" in raised.value.options
    assert len(aggregate_majority(path, columns="ann_fluency,bob_fluency").raters) == 2


@pytest.mark.parametrize("labels", [RATERS, PETS], ids=["numbers", "words"])
@pytest.mark.parametrize("n_failed", [1, 6, 9])
@pytest.mark.parametrize("response", ["Error", "I cannot help with request number {} today"])
def test_failed_responses_require_missing_option(response, n_failed, labels, write):
    failures = [response.format(n) for n in range(n_failed)]
    path = write(format_csv({"id": IDS}, labels, {"llm": failures + labels["ann"][n_failed:]}))
    with pytest.raises(InputError) as raised:
        aggregate_majority(path)
    assert "'llm'" in str(raised.value)
    assert "missing" in str(raised.value)
    result = aggregate_majority(path, missing=failures)
    assert result.raters["n_labels"].to_list() == [12, 12, 12, 12 - n_failed]


def test_rare_class_and_class_named_error_are_accepted(write):
    rare = PETS | {"cyd": ["yak", *PETS["cyd"][1:]]}
    assert len(aggregate_majority(write(format_csv({"id": IDS}, rare))).items) == 12
    assert (
        len(aggregate_majority(write(format_csv({"id": IDS}, PETS).replace("emu", "error"))).items)
        == 12
    )


@pytest.mark.parametrize("name", ["item", "id", "thing"])
@pytest.mark.parametrize("ids", [range(1, 13), [*"abcdefghijkl"]], ids=["numbers", "words"])
@pytest.mark.parametrize(
    "footer",
    [
        "Mean,2,1.83,2.17\nSD,0.85,0.83,0.83\n",
        "\nTotal,24,22,26\n",
        "Exported from the survey tool\n",
        "Source: the lab, 2024\n",
        "Average,2.0,1.8,2.2\n\nAll rights reserved,,,\n",
    ],
)
def test_footer_rows_are_dropped(footer, ids, name, write):
    clean = format_csv({name: ids}, RATERS)
    assert aggregate_majority(write(clean + footer)).items.equals(
        aggregate_majority(write(clean)).items
    )


@pytest.mark.parametrize("labels", [RATERS, PETS], ids=["numbers", "words"])
def test_item_named_mean_is_retained(labels, write):
    assert "mean" in get_item_ids(
        aggregate_majority(write(format_csv({"item": [*"abcdefghijk", "mean"]}, labels)))
    )


def test_multiword_last_item_is_retained(write):
    text = "item,a,b,c\ntea,1.5,2.5,2.1\nrice,3.5,3.1,3.2\nice cream,4,,\n"
    assert "ice cream" in get_item_ids(consensio.aggregate(write(text), method="mean"))
    assert (
        len(
            aggregate_majority(write(format_csv(PETS) + "not at all sure,not at all sure,\n")).items
        )
        == 13
    )


def test_long_table_footer_rows_are_dropped(write):
    text = "item,rater,label\n1,a,1\n1,b,2\nMean,,1.5\nSD,,0.5\nExported today\n"
    assert get_item_ids(aggregate_majority(write(text))) == ["1"]


def test_footer_without_id_column_is_dropped(write):
    assert (
        len(aggregate_majority(write(format_csv(PETS) + "Exported from the survey tool\n")).items)
        == 12
    )


@pytest.fixture
def rater_directory(write):
    for name, labels in PETS.items():
        path = write(format_csv({"item": IDS, "label": labels}), f"{name}.csv")
    return path.parent


def test_gold_file_in_directory_is_not_a_rater(rater_directory, write):
    gold_csv = format_csv({"item": IDS, "label": PETS["ann"]})
    write(gold_csv, "gold_labels.csv")
    assert get_rater_ids(aggregate_majority(rater_directory)) == [*RATERS]
    ambiguous_path = write(gold_csv, "pets_gold.csv")
    with assert_input_error("pets_gold", gold=None):
        aggregate_majority(rater_directory)
    assert get_rater_ids(
        aggregate_majority(sorted(rater_directory.iterdir()), gold=ambiguous_path)
    ) == [*RATERS]
    assert consensio.evaluate(rater_directory, ambiguous_path, "majority")["n_scored"][0] == 12


def test_unconverted_xls_in_directory_raises(rater_directory, write):
    write(b"\xd0\xcf\x11\xe0", "ann.xls")
    assert get_rater_ids(aggregate_majority(rater_directory)) == [*RATERS]
    write(b"\xd0\xcf\x11\xe0", "dee.xls")
    with pytest.raises(InputError, match=r"dee\.xls.*Save it as"):
        aggregate_majority(rater_directory)


def build_rows(*parts):
    return [line.split(",") for line in format_csv(*parts).splitlines()]


def test_standard_names_alone_do_not_select_sheet(write):
    sheet, codebook = build_rows({"id": IDS}, PETS), [["label", "meaning"], ["cat", "purrs"]]
    with assert_input_error(sheet=None):
        aggregate_majority(write(build_workbook(Pilot=LABELS, Main=sheet), "a.xlsx"))
    result = aggregate_majority(
        write(build_workbook(Codes=codebook, Notes=NOTES, Main=sheet), "a.xlsx")
    )
    assert get_rater_ids(result) == [*RATERS]
    assert "'Codes', 'Notes'" in get_diagnostic_text(result, "sheets-skipped")


@pytest.mark.parametrize("ids", [{"id": IDS}, {"thing": IDS}, {}])
@pytest.mark.parametrize("name", ["gold", "expected", "Correct answer"])
def test_gold_column_is_read_from_wide_input(ids, name, write):
    parts = ids, PETS, {name: ["yak"] * 12}
    book = write(
        build_workbook(Old=build_rows(ids, PETS, {name: PETS["ann"]}), New=build_rows(*parts)),
        "a.xlsx",
    )
    for path, options in (write(format_csv(*parts)), {}), (book, {"sheet": "New"}):
        assert (
            aggregate_majority(path, gold=path, **options).items["label"].to_list() == ["yak"] * 12
        )


@pytest.mark.parametrize("header", ["id,label", "image,expected", "id,species"])
def test_two_column_gold_file_is_read(header, write):
    gold = write(f"{header}\nq0,yak\n", "known.csv")
    assert (
        aggregate_majority(write(format_csv({"id": IDS}, PETS)), gold=gold).items["label"][0]
        == "yak"
    )


@pytest.mark.parametrize(
    "gold_csv", ["item,label\n1,Dog|emu\n", "item,target,label\n1,cat,no\n1,dog,yes\n1,emu,yes\n"]
)
def test_gold_accepts_multilabel_values(gold_csv, write):
    path = write("item,rater,label\n1,a,cat|dog\n1,b,cat\n2,a,emu\n2,b,emu\n")
    gold = write(gold_csv, "known.csv")
    items = aggregate_majority(path, tags="|", gold=gold).items.filter(item=1)
    assert dict(items["target", "label"].rows()) == {"cat": "no", "dog": "yes", "emu": "yes"}
    assert consensio.evaluate(path, gold, "majority", tags="|")["n_scored"][0] == 3


@pytest.mark.parametrize(
    ("header", "is_suggested"),
    [("a,b,c", True), ("item,a,b", True), ("item,who,label", False), ("doc,rater,label", False)],
)
def test_wide_format_is_suggested_only_if_plausible(header, is_suggested, write):
    with pytest.raises(InputError) as raised:
        aggregate_majority(write(f"{header}\n1,x,5\n1,y,6\n"))
    assert (raised.value.options.get("format") == "wide") == is_suggested


def test_standard_input_given_twice_raises(cli):
    for command in ("aggregate", "-", "--gold", "-"), ("evaluate", "-", "--truth", "-"):
        assert "only once" in cli(*command).err
