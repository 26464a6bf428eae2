import polars as pl
import pytest

import consensio
from benchmarks.exports.tables import WRITERS
from consensio.core.messages import Option
from consensio.io.formats.dataframe import open_frame
from consensio.io.platforms import appen, mturk, toloka, zooniverse
from tests.io.platforms.builders import (
    aggregate_majority,
    build_csv,
    build_labels,
    get_diagnostics,
    read_rows,
)

LABELS = build_labels(["007", "7"], ["cat", "cat", "dog", "dog", "dog", "cat"])


def read_export(platform, text, columns="item target label", **options):
    separator = "\t" if platform is toloka else ","
    frame = pl.read_csv(text.encode(), infer_schema=False, separator=separator)
    return read_rows(
        platform.EXPORT.name, open_frame(frame, "the data"), columns.split(), **options
    )


@pytest.mark.parametrize("name", WRITERS)
def test_export_gives_the_same_consensus_in_every_container(name, tmp_path):
    path = WRITERS[name](LABELS, tmp_path)
    frame = pl.read_csv(path, infer_schema=False, separator="\t" if name == "toloka" else ",")
    frame.write_parquet(parquet := tmp_path / "export.parquet")
    for data in (path, parquet, frame, frame.rename(str.upper), [path, parquet]):
        assert aggregate_majority(data) == [("007", "cat"), ("7", "dog")]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("mturk", "HITId"),
        ("toloka", "OUTPUT:"),
        ("appen", "_unit_id"),
        ("zooniverse", "subject_ids"),
    ],
)
def test_explicit_format_reports_missing_columns(name, column):
    with pytest.raises(consensio.InputError, match=f"missing.*{column}"):
        aggregate_majority(LABELS, format=name)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("option", ["item", "rater", "label", "keep"])
def test_unknown_column_error_names_the_option(name, option, tmp_path):
    with pytest.raises(consensio.InputError, match="'nothing'") as error:
        aggregate_majority(WRITERS[name](LABELS, tmp_path), **{option: "nothing"})
    assert error.value.options == {option: None}


@pytest.mark.parametrize(
    ("name", "column"), [("appen", "_ip"), ("appen", "_CITY"), ("zooniverse", "user_ip")]
)
def test_personal_column_raises(name, column, tmp_path):
    with pytest.raises(consensio.InputError, match="personal") as error:
        aggregate_majority(WRITERS[name](LABELS, tmp_path), keep=column)
    assert error.value.options == {"keep": None}


def test_names_without_leading_underscore_do_not_match_appen():
    frame = LABELS.rename({"item": "unit_id", "rater": "worker_id"})
    assert not appen.EXPORT.is_match(open_frame(frame, "the data"))


def test_user_column_is_distinct_from_underscore_prefixed_personal_column(write):
    text = build_csv("_unit_id _worker_id _city city pet", (1, "ann", "Leeds", "Rome", "cat"))
    assert aggregate_majority(write(text), "city label", keep="city", label="pet") == [
        ("Rome", "cat")
    ]


def build_mturk_batch(header, *rows):
    rows = [(f"H{number}", "ann", *row) for number, row in enumerate(rows, 1)]
    return build_csv(f"HITId WorkerId {header}", *rows)


def test_mturk_excludes_rejected_assignments_and_accepts_short_rows(write):
    text = build_csv(
        "HITId AssignmentId WorkerId AssignmentStatus Input.url Answer.pet Approve Reject",
        ("H1", "A1", "ann", "Submitted", "a&#44;b", "cat"),
        ("H1", "A2", "bob", "Rejected", "a&#44;b", "dog"),
        ("H1", "A3", "cy", "Rejected", "a&#44;b", "dog", "", ""),
    )
    assert aggregate_majority(write(text), "item label url", keep="url") == [("H1", "cat", "a,b")]
    result = consensio.aggregate(write(text), method="majority")
    assert [excluded.count for excluded in get_diagnostics(result, "excluded-answers")] == [2]


@pytest.mark.parametrize("item", ["url", "Input.url", "input.URL"])
def test_mturk_item_option_selects_an_input(write, item):
    text = build_mturk_batch("Input.url Answer.pet", ("a.jpg", "cat"), ("a.jpg", "cat"))
    assert aggregate_majority(write(text), item=item) == [("a.jpg", "cat")]


@pytest.mark.parametrize(
    ("header", "rows", "labels"),
    [
        ("Answer.pet", [["cat"], ["{}"]], ["cat", None]),
        ("Answer.pet", [["cat|dog"], ["cat"]], [["cat", "dog"], "cat"]),
        ("Answer.pet.label", [["cat"], ["dog"]], ["cat", "dog"]),
        ("Answer.pet.labels", [["cat"], [["cat", "dog"]]], [["cat"], ["cat", "dog"]]),
        ("Answer.pet.a Answer.pet.0.5", [[False, True], [False, False]], ["0.5", None]),
        ("Answer.pet.a Answer.pet.b", [[True, True], [False, False]], [["a", "b"], []]),
        ("Answer.pet.on", [["true"], ["false"]], ["true", "false"]),
        ("Answer.taskAnswers", [[[{"pet": "cat"}]], [[{}]], [[{"pet": 2}]]], ["cat", None, "2"]),
        ("Answer.taskAnswers", [[[{"pet": {"label": "cat"}}]]], ["cat"]),
        ("Answer.taskAnswers", [[[{"pet": {"labels": ["a", "b"]}}]]], [["a", "b"]]),
        ("Answer.taskAnswers", [[[{"pet": {"cat": False, "dog": True}}]]], ["dog"]),
    ],
)
def test_mturk_parses_each_answer_format(header, rows, labels):
    actual = read_export(mturk, build_mturk_batch(header, *rows), "target label")
    assert actual == [("pet", label) for label in labels]


def test_mturk_merges_named_buttons_unless_two_are_selected():
    header, radio = "Answer.yes.on Answer.no.on", [("true", "false"), ("false", "true")]
    actual = read_export(mturk, build_mturk_batch(header, *radio), "target label")
    assert actual == [("choice", "yes"), ("choice", "no")]
    actual = read_export(mturk, build_mturk_batch(header, ("true", "true")), "target label")
    assert actual == [("yes", "true"), ("no", "true")]


MULTI_ITEM_BATCH = build_mturk_batch(
    "Input.url_1 Input.url_2 Input.url_10 Answer.Pet1 Answer.Pet10 Answer.Pet2",
    ("a", "b", "j", "ant", "jay", "bee"),
    ("k", "", "", "koi", "", ""),
)


def test_mturk_pairs_inputs_and_answers_by_number(write):
    path = write(MULTI_ITEM_BATCH)
    assert aggregate_majority(path, item="url") == [
        ("a", "ant"),
        ("b", "bee"),
        ("j", "jay"),
        ("k", "koi"),
    ]
    assert aggregate_majority(path, "item url label", keep="url")[:3] == [
        ("H1:1", "a", "ant"),
        ("H1:10", "j", "jay"),
        ("H1:2", "b", "bee"),
    ]
    assert aggregate_majority(path, item="Input.url", label="Answer.Pet2") == [("b", "bee")]


def test_mturk_numbered_questions_on_one_item_become_targets():
    text = build_mturk_batch("Input.a1 Input.a2 Answer.Q1 Answer.Q2 Answer.Q3", ("x", "y", 4, 5, 6))
    assert read_export(mturk, text) == [("H1", "Q1", "4"), ("H1", "Q2", "5"), ("H1", "Q3", "6")]
    assert read_export(mturk, text, label="q2") == [("H1", "Q2", "5")]
    with pytest.raises(consensio.InputError, match="not numbered"):
        read_export(mturk, text, item="a")


def test_mturk_ambiguous_numbered_inputs_raise(write):
    path = write(
        build_mturk_batch(
            "Input.sentence1 Input.sentence2 Answer.q1 Answer.q2", ("s", "t", "x", "y")
        )
    )
    with pytest.raises(consensio.InputError) as error:
        aggregate_majority(path)
    assert {Option("item", "sentence"), Option("item", "HITId")} <= set(error.value.parts)
    for options in {"item": "HITId"}, {"question": "q1,q2"}:
        actual = aggregate_majority(path, "item target label", **options)
        assert actual == [("H1", "q1", "x"), ("H1", "q2", "y")]
    assert aggregate_majority(path, item="sentence") == [("s", "x"), ("t", "y")]
    path = write(
        build_mturk_batch("Input.text1 Input.text2 Answer.mood1 Answer.mood2", ("s", "t", "x", "y"))
    )
    assert aggregate_majority(path) == [("H1:1", "x"), ("H1:2", "y")]
    path = write(
        build_mturk_batch(
            "Input.a1 Input.a2 Input.a3 Answer.rank1 Answer.rank2", (*"stu", "x", "y")
        )
    )
    with pytest.raises(consensio.InputError) as error:
        aggregate_majority(path)
    assert Option("item", "HITId") in error.value.parts


def test_appen_parses_two_digit_years(write):
    text = build_csv(
        "_unit_id _worker_id _created_at pet",
        (1, "ann", "1/2/25 9:05", "late"),
        (1, "ann", "12/31/2024 09:05:00", "early"),
    )
    assert aggregate_majority(write(text), repeats="last", label="pet") == [(1, "late")]


def test_mturk_orders_times_across_daylight_saving_change(write):
    text = build_csv(
        "HITId WorkerId SubmitTime Answer.pet",
        ("H1", "ann", "Sun Nov 04 01:10:00 PST 2018", "late"),
        ("H1", "ann", "Sun Nov 04 01:50:00 PDT 2018", "early"),
    )
    assert aggregate_majority(write(text), repeats="first") == [("H1", "early")]


@pytest.mark.parametrize("cell", ["[{", '{"a": 1}', "DEEP"])
@pytest.mark.parametrize(
    "header",
    ["HITId WorkerId x Answer.taskAnswers", "subject_ids user_name classification_id annotations"],
)
def test_invalid_json_cell_error_names_the_row(write, header, cell):
    cell = cell.replace("DEEP", '[{"task": "T0", "value": ' + "[" * 9000 + "]" * 9000 + "}]")
    text = build_csv(header, (1, "ann", 1, [{"task": "T0", "value": "cat"}]), (2, "ann", 2, cell))
    with pytest.raises(consensio.InputError, match="row 3: invalid JSON"):
        aggregate_majority(write(text))


def build_tsv(header, *rows):
    return build_csv(header, *rows, separator="\t")


def test_toloka_sets_exclusions_and_reads_control_and_training_gold(write):
    text = build_tsv(
        "INPUT:text OUTPUT:pet GOLDEN:pet HINT:text ASSIGNMENT:worker_id ASSIGNMENT:status",
        ("a\tb\nc", "cat", "", "", "ann", "APPROVED"),
        [""] * 6,
        ("control", "cat", "cat", "", "ann", "SUBMITTED"),
        ("training", "cat", "dog", "It barks.", "ann", "APPROVED"),
        ("a\tb\nc", "dog", "", "", "bob", "REJECTED"),
        ("a\tb\nc", "", "", "", "cy", "EXPIRED"),
    )
    assert read_export(toloka, text, "row gold exclusion") == [
        (0, None, None),
        (2, "cat", None),
        (3, "dog", None),
        (4, None, "rejected"),
        (5, None, "expired"),
    ]
    assert aggregate_majority(write(text, "pool.tsv"))[0] == ("a\tb\nc", "cat")


def test_toloka_item_id_joins_inputs_by_default():
    text = build_tsv(
        "INPUT:left INPUT:right OUTPUT:best ASSIGNMENT:task_id ASSIGNMENT:worker_id",
        ("a | b", "c", "L", "t1", "ann"),
        ("a", "b | c", "R", "t2", "ann"),
        ("a", "", "R", "t3", "ann"),
    )
    assert read_export(toloka, text, "item") == [(r"a \| b | c",), (r"a | b \| c",), ("a | ",)]
    actual = read_export(toloka, text, "item left", item="task_id", keep="left")
    assert actual == [("t1", "a | b"), ("t2", "a"), ("t3", "a")]


def test_toloka_outputs_become_targets_and_parse_json():
    text = build_tsv(
        "INPUT:url OUTPUT:pets OUTPUT:note",
        ("a", {"cat": True, "dog": False}, "[sic]"),
        ("b", ["cat", "dog"], ""),
    )
    assert read_export(toloka, text, "target label") == [
        ("pets", ["cat"]),
        ("pets", ["cat", "dog"]),
        ("note", "[sic]"),
        ("note", None),
    ]
    assert read_export(toloka, text, "target", label="note") == [("note",)] * 2


APPEN_REPORT = build_csv(
    "_unit_id _created_at _golden _tainted _worker_id pet size pet_gold lost_gold text",
    (1, "1/2/2020 9:05:00", "true", "false", 11, "cat", "big", "cat", "", "one"),
    (1, "10/2/2020 19:05", "true", "true", 12, "cat", "small", "cat", "", "one"),
    (2, "1/2/2020 9:05:00", "true", "false", 11, "cat", "big", "cat\ndog", "", "two"),
    (3, "1/2/2020 9:05:00", "false", "false", 11, "cat\r\ndog", "big", "dog", "", "three"),
)


def test_appen_questions_have_gold_or_vary_within_a_unit():
    assert set(read_export(appen, APPEN_REPORT, "target")) == {("pet",), ("size",)}


def test_appen_gold_requires_a_test_question_with_one_answer():
    assert read_export(appen, APPEN_REPORT, "label gold exclusion", label="pet") == [
        ("cat", "cat", None),
        ("cat", "cat", "tainted"),
        ("cat", None, None),
        (["cat", "dog"], None, None),
    ]


def test_appen_parses_dates_month_first():
    times = read_export(appen, APPEN_REPORT, "time", repeats="last")
    assert times[:2] == [("2020-01-02T09:05:00",), ("2020-10-02T19:05:00",)]


def test_appen_ambiguous_answer_columns_raise(write):
    path = write(
        build_csv("_unit_id _worker_id pet text", (1, 11, "cat", "a"), (2, 11, "dog", "b"))
    )
    with pytest.raises(consensio.InputError, match="'pet', 'text'") as error:
        aggregate_majority(path)
    assert error.value.options == {"label": None}
    assert aggregate_majority(path, label="pet", item="text") == [("a", "cat"), ("b", "dog")]


def test_appen_aggregated_report_raises(write):
    text = build_csv("_unit_id _unit_state _trusted_judgments pet", (1, "finalized", 3, "cat"))
    with pytest.raises(consensio.InputError, match="full report"):
        aggregate_majority(write(text))


def build_task(value, key="T0"):
    return {"task": key, "task_label": "Which?", "value": value}


def build_classifications(*annotations):
    rows = [(number, "ann", number, [annotation]) for number, annotation in enumerate(annotations)]
    return build_csv("classification_id user_name subject_ids annotations", *rows)


DROPDOWN_VALUES = [
    {"select_label": "Land", "option": True, "value": "3f2a", "label": "Peru"},
    {"select_label": "Town", "option": False, "value": "Ica"},
]


@pytest.mark.parametrize(
    ("values", "answers"),
    [
        (["cat", None, []], [("T0", "cat"), ("T0", None), ("T0", None)]),
        ([["a", "b"], []], [("T0", ["a", "b"]), ("T0", [])]),
        ([[build_task("cat", "T1"), build_task(["a"], "T2")]], [("T1", "cat"), ("T2", ["a"])]),
        ([DROPDOWN_VALUES], [("T0.Land", "Peru"), ("T0.Town", "Ica")]),
        (
            [[{"choice": "a"}], [{"choice": "a"}, {"choice": "b"}]],
            [("T0", "a"), ("T0", ["a", "b"])],
        ),
    ],
)
def test_zooniverse_parses_each_task_type(values, answers):
    assert (
        read_export(zooniverse, build_classifications(*map(build_task, values)), "target label")
        == answers
    )


def test_zooniverse_sets_exclusion_reasons():
    text = build_classifications(
        build_task("cat"),
        build_task("unknown answer label"),
        {"task": "T0", "value": 1},
        {"task": "slider", "value": 1},
        build_task([{"x": 1, "y": 2}], "T1"),
        build_task([], "T1"),
    )
    reasons = [None, "untranslated", "untranslated", None, "drawing", "drawing"]
    assert read_export(zooniverse, text, "exclusion") == [(reason,) for reason in reasons]


ZOONIVERSE_EXPORT = build_csv(
    "classification_id user_name workflow_id gold_standard annotations subject_data subject_ids",
    (1, "ann", 10, "true", [build_task("cat")], {"5": {"retired": None, "File": "a.jpg"}}, 5),
    (2, "not-logged-in-9f3b", 20, "", [build_task("big")], {"5": {"File": "a.jpg"}}, 5),
)


def test_zooniverse_separates_workflows_and_drops_anonymous_names():
    assert read_export(
        zooniverse, ZOONIVERSE_EXPORT, "target rater gold user_name", keep="user_name"
    ) == [("10:T0", "ann", "cat", "ann"), ("20:T0", None, None, None)]


def test_zooniverse_counts_anonymous_raters(write):
    assert len(aggregate_majority(write(ZOONIVERSE_EXPORT))) == 2


def test_zooniverse_item_option_selects_a_subject_field(write):
    assert aggregate_majority(write(ZOONIVERSE_EXPORT), item="file", label="10:T0") == [
        ("a.jpg", "cat")
    ]
