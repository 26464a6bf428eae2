"""Keys of several columns, ids from rows, files and sheets, and tables without raters or header."""

import io
import json
from datetime import date

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import consensio
from consensio import InputError
from consensio.core.options import Options
from consensio.io.inputs import read_labels
from tests.io.diagnostics import assert_input_error, get_diagnostic_text
from tests.io.workbooks import NOTES, build_workbook

SYSTEMS = pl.DataFrame(
    [
        (question, model, judge, score)
        for question in range(4)
        for model, score in (("a", 9), ("b", 2))
        for judge in "xy"
    ],
    ["question_id", "model", "judge", "score"],
    orient="row",
)


def aggregate_by_majority(data, **options):
    return consensio.aggregate(data, method="majority", **options)


def read_rows(data, **options):
    table = read_labels(data, Options(**options))
    roles = [role for role in ("item", "target", "rater", "label") if role in table.columns]
    return list(zip(*(table[role].to_series() for role in roles), strict=True))


def get_advice(data, **options):
    with pytest.raises(InputError) as raised:
        aggregate_by_majority(data, **options)
    return raised.value.options


def test_item_key_of_two_columns(write):
    files = [write(SYSTEMS[:8].write_csv(), "a.csv"), write(SYSTEMS[8:].write_csv(), "b.csv")]
    for data in SYSTEMS, SYSTEMS.to_pandas(), SYSTEMS.to_arrow(), files:
        items = pl.DataFrame(aggregate_by_majority(data, item="question_id,model").items)
        rows = items.select("item", "question_id", "model", "label").rows()
        assert len(rows) == 8
        assert rows[:2] == [("0/a", 0, "a", 9), ("0/b", 0, "b", 2)]


def test_key_columns_keep_their_dtype():
    frame = SYSTEMS.with_columns(pl.col("question_id").cast(pl.Int8), day=date(2024, 1, 2))
    items = aggregate_by_majority(frame, item=["question_id", "model", "day"]).items
    assert (items["question_id"].dtype, items["day"].dtype) == (pl.Int8, pl.Date)


def test_column_name_with_comma_is_one_key(write):
    assert read_rows(write('"a,b",rater,label\n1,r,x\n'), item="a,b") == [("1", "r", "x")]


def test_target_metadata_is_merged_across_files(write):
    frame = SYSTEMS.with_columns(item=1)
    files = [write(frame[:10].write_csv(), "a.csv"), write(frame[10:].write_csv(), "b.csv")]
    table = read_labels(files, Options(target="question_id,model"))
    assert table.key_names == {"target": ["question_id", "model"]}
    assert table.target_metadata.rows() == [(f"{q}/{m}", q, m) for q in range(4) for m in "ab"]
    assert not table.item_metadata


def test_advice_for_incomplete_key_gives_all_items():
    advice = get_advice(SYSTEMS, item="question_id")
    assert advice["item"] == "question_id,model"
    assert len(aggregate_by_majority(SYSTEMS, item=advice["item"]).items) == 8


def test_row_number_is_the_item_of_rater_files(write):
    files = [write("text,label\np,x\nq,\nr,y\n", "ann.csv"), write("label\nx\ny\ny\n", "bob.csv")]
    items = aggregate_by_majority(files, item="@row").items
    assert items.select("item", "label", "n_labels").rows() == [
        (1, "x", 2),
        (2, "y", 1),
        (3, "y", 2),
    ]


def test_file_name_overrides_rater_column(write):
    files = [write("item,rater,label\n1,me,x\n", f"{name}.csv") for name in ("ann", "bob")]
    assert read_rows(files, rater="@file") == [("1", "ann", "x"), ("1", "bob", "x")]
    assert read_rows(files[0], rater="@file") == [("1", "ann", "x")]
    with assert_input_error(rater="@file"):
        read_rows(SYSTEMS, item="model", rater="@file")


def test_file_name_overrides_rater_of_exports(write):
    export = "HITId,AssignmentId,WorkerId,AssignmentStatus,Answer.q\nh,1,w,Approved,x\n"
    files = [write(export, f"{name}.csv") for name in ("ann", "bob")]
    assert read_rows(files, rater="@file") == [("h", "ann", "x"), ("h", "bob", "x")]


def test_each_sheet_is_a_rater(write):
    rows = [["id", "label"], [1, "x"], [2, "y"]]
    path = write(build_workbook(notes=NOTES, ann=rows, bob=rows, gold=rows), "labels.xlsx")
    result = aggregate_by_majority(path, rater=get_advice(path)["rater"])
    assert result.raters["rater"].sort().to_list() == ["ann", "bob"]
    assert "'notes', 'gold'" in get_diagnostic_text(result, "sheets-skipped")


def test_sheet_with_misnamed_column_raises(write):
    content = build_workbook(ann=[["id", "label"], [1, "x"]], bob=[["id", "lable"], [1, "x"]])
    assert "label" in get_advice(write(content, "labels.xlsx"), rater="@sheet")
    with assert_input_error(rater="@sheet"):
        read_rows(write("item,label\n1,x\n"), rater="@sheet")


@pytest.mark.parametrize("column", [0, 2])
def test_merged_cell_applies_to_all_of_its_rows(write, column):
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.merge_range(1, column, 1, column + 2, "Title")
        sheet.write_row(2, column, ["item", "rater", "label"])
        sheet.merge_range(3, column, 4, column, "p")
        sheet.write(5, column, "q")
        sheet.write_column(3, column + 1, ["ann", "bob", "bob"])
        sheet.write(3, column + 2, "x")
        sheet.merge_range(4, column + 2, 5, column + 2, "y")
    expected = [("p", "ann", "x"), ("p", "bob", "y"), ("q", "bob", "y")]
    assert read_rows(write(stream.getvalue(), "labels.xlsx")) == expected


@pytest.mark.parametrize("options", [{}, {"format": "slots"}])
def test_table_without_raters(write, options):
    path = write("id,V,A\ns1,1,5\ns1,1,5\ns1,2,5\ns2,4,2\ns2,4,2\ns2,3,2\n")
    items = aggregate_by_majority(path, item="id", label="V", **options).items
    assert items.select("item", "label", "n_labels").rows() == [("s1", 1, 3), ("s2", 4, 3)]


def test_unrecognized_rater_column_is_not_ignored():
    frame = SYSTEMS.filter(model="a").rename({"judge": "Kodierer"})
    options = {"item": "question_id", "label": "score"}
    advice = get_advice(frame, **options)
    assert advice == {"rater": "Kodierer", "format": "slots", "label": "score"}
    assert len(aggregate_by_majority(frame, rater=advice["rater"], **options).raters) == 2
    assert len(aggregate_by_majority(frame, format="slots", **options).raters) == 0


def test_question_pattern(write):
    path = write("q_id,rater,q_a,q_b,note\n1,r,x,y,z\n")
    expected = [("1", "q_a", "r", "x"), ("1", "q_b", "r", "y")]
    assert read_rows(path, item="q_id", question="q_*") == expected
    path = write("item,target,rater,label\n1,q_a,r,x\n1,q_b,r,y\n1,note,r,z\n")
    assert read_rows(path, question="q_*") == expected


@pytest.mark.parametrize("name", ["id", "score", "answer", "item", "annotator"])
def test_crowd_kit_frame_with_extra_column(name):
    frame = pl.DataFrame({name: [7, 8], "task": "t", "worker": ["a", "b"], "label": "x"})
    assert read_rows(frame.to_pandas()) == [("t", "a", "x"), ("t", "b", "x")]


def write_rater_files(write, **labels):
    return [
        write(pl.DataFrame({"label": values}).with_row_index("item").write_csv(), f"{name}.csv")
        for name, values in labels.items()
    ]


@pytest.mark.parametrize("name", ["final_data", "Konsens"])
def test_adjudicated_file_raises(write, name):
    labels = {"annotator1": "11001100", "annotator2": "10101010", name: "11001010"}
    files = write_rater_files(write, **{key: list(text) for key, text in labels.items()})
    advice = get_advice(files)
    assert advice == {"exclude_rater": [name]}
    alpha = consensio.agreement(files, **advice).filter(statistic="krippendorff_alpha")
    assert alpha["value"].item() == pytest.approx(0.0625)
    result = aggregate_by_majority(files, exclude_rater="")
    assert len(result.raters) == 3
    assert "'annotator1'" in get_diagnostic_text(result, "rater-from-file-name")


def test_derived_file_is_found_by_values_alone(write):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=200)
    votes = np.where(rng.random((3, 200)) < 0.8, truth, 1 - truth)
    files = write_rater_files(write, ann=votes[0], bob=votes[1], eve=votes[2])
    assert len(aggregate_by_majority(files).raters) == 3
    for values in (votes.sum(axis=0) > 1).astype(int), votes.mean(axis=0).round(2):
        derived = write_rater_files(write, zed=values)
        assert get_advice(files + derived) == {"exclude_rater": ["zed"]}


@pytest.mark.parametrize(
    "rows",
    [
        "img1,cat,dog,dog img2,cat,cat,cat img3,dog,cat,cat img4,dog,dog,dog",
        "11,1,2,3 12,1,1,2 13,3,3,3 14,2,2,1",
        "apple,yes,no,no pear,yes,yes,no plum,no,no,no fig,yes,no,yes",
        "i1,w1,cat i1,w2,cat i2,w1,dog i2,w2,cat i3,w1,dog i3,w2,dog "
        "i4,w1,dog i4,w2,dog i1,w3,cat i2,w3,cat i3,w3,cat i4,w3,cat",
    ],
)
def test_file_without_header(write, rows):
    workbook = build_workbook(labels=[row.split(",") for row in rows.split()])
    for path in write("\ufeff" + "\n".join(rows.split())), write(workbook, "labels.xlsx"):
        items = aggregate_by_majority(path, **get_advice(path)).items
        assert items["n_labels"].to_list() == [3] * 4


def test_raters_named_like_classes_are_a_header(write):
    assert len(read_rows(write("id,1,2,3\na,1,2,3\nb,1,1,2\nc,3,3,3\nd,2,2,1\n"))) == 12


def test_doubled_carriage_returns(write):
    lines = ["item,ann,bob,note", '1,a,a,"one, two"', "2,b,b,", '3,a,b,"three, four"', ""]
    assert len(read_rows(write("\r\r\n".join(lines)))) == 6


def test_nested_labels_raise(write):
    document = {"name": "demo", "expert": True, "original": True, "rows": [{"scores": [1, 2]}]}
    records = [
        {"id": index, "a": True, "b": index > 1, "votes": [{"worker": "w", "label": 1}]}
        for index in range(4)
    ]
    for content in document, records:
        with assert_input_error("nested", columns=None):
            read_rows(write(json.dumps(content), "labels.json"))
