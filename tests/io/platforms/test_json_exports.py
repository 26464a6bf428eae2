import json

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import consensio
from benchmarks.exports.documents import WRITERS
from consensio.io import platforms
from consensio.io.formats.json import JsonSource
from consensio.io.limits import MAX_NESTING_DEPTH
from tests.io.platforms.builders import build_labels, get_diagnostics, read_rows

LABELS = build_labels("ab", ["cat", "cat", "dog", "dog", "cat", "dog"])
JSON_LINES = "".join(json.dumps(row) + "\n" for row in LABELS.to_dicts())


def aggregate_labels(data, **options):
    """Return the majority label by item, or by (item, target)."""
    items = consensio.aggregate(data, method="majority", **options).items
    return {
        row[0] if len(row) == 2 else row[:2]: row[-1]
        for row in items.select(pl.col("^(item|target)$"), "label").rows()
    }


def open_records(content):
    text = content if isinstance(content, str) else json.dumps(content)
    return JsonSource.from_content("file", text.encode(), None)


def read_export(name, content, *columns, **options):
    return read_rows(name, open_records(content), columns, **options)


@pytest.fixture
def write_json(write):
    return lambda content, name="export.json": write(json.dumps(content), name)


@pytest.mark.parametrize(
    "text",
    [
        JSON_LINES,
        "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
        json.dumps(LABELS.to_dicts(), indent=2, ensure_ascii=False),
        JSON_LINES + '{"item": "a", "rater": "cy", "label": NaN, "score\\"": -Infinity}',
        JSON_LINES + '{"item": "a", "rater": "cy", "text": "cut \\ud83d"}',
        '{"item": "a", "rater": "cy"}\n' + JSON_LINES,
    ],
)
def test_nonstandard_json_gives_the_same_consensus(write, text):
    assert aggregate_labels(write(text, "labels.json")) == {"a": "cat", "b": "dog"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, None, 2], [1, None, 2]),
        ([1, 2.5], [1.0, 2.5]),
        ([1, "1", 1.0, True, "", "NaN"], ["1", "1", "1", "true", None, "NaN"]),
        ([10**40, 1], [str(10**40), "1"]),
        ([["x", 1], [], "x"], ['["x","1"]', "[]", "x"]),
    ],
)
def test_homogeneous_values_keep_their_dtype(values, expected):
    [column] = open_records([{"key": value} for value in values]).read([0])
    assert column.to_series().to_list() == expected


@given(st.lists(st.dictionaries(st.text(), st.text(min_size=1), max_size=3), min_size=1))
def test_keys_and_strings_round_trip(records):
    source = open_records(records)
    assert set(source.header) == {key for record in records for key in record}
    for key, column in zip(source.header, source.read(range(len(source.header))), strict=True):
        assert column.to_series().to_list() == [record.get(key) for record in records]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JSON_LINES + '{"item": oops}\n', "line 7"),
        (JSON_LINES + '{"item": "a', "line 7"),
        (JSON_LINES + "\n\n3", "line 9.*Expected `object`"),
        ('[{"item": 1}, 3]', "record 2"),
        (JSON_LINES + '{"label": {"a": 1}}', "line 7.*'label'"),
        pytest.param(JSON_LINES + '{"a":' * 10**6, f"line 7.*{MAX_NESTING_DEPTH}", id="deep"),
        ("[]", "labels.json"),
    ],
)
def test_invalid_json_error_names_the_location(write, text, message):
    with pytest.raises(consensio.InputError, match=message):
        aggregate_labels(write(text, "labels.json"))


def test_nesting_limit_is_exact():
    nested = '{"a":' * MAX_NESTING_DEPTH + '"[[\\"[["' + "}" * MAX_NESTING_DEPTH
    assert open_records(nested).header == ["a"]
    with pytest.raises(consensio.InputError, match=str(MAX_NESTING_DEPTH)):
        open_records(f"[{nested}]")


@pytest.mark.parametrize("export_format", WRITERS)
@pytest.mark.parametrize("classes", [("cat", "dog"), (1, 2)])
def test_every_json_format_is_detected(tmp_path, export_format, classes):
    labels = LABELS.with_columns(pl.col("label").replace_strict(["cat", "dog"], classes))
    assert aggregate_labels(WRITERS[export_format](labels, tmp_path)) == dict(
        zip("ab", classes, strict=True)
    )


@pytest.mark.parametrize("export_format", WRITERS)
def test_overlapping_exports_are_deduplicated(tmp_path, export_format):
    paths = []
    for name, size in (("early", 4), ("late", 6)):
        (tmp_path / name).mkdir()
        paths.append(WRITERS[export_format](LABELS.head(size), tmp_path / name))
    result = consensio.aggregate(paths, method="majority", repeats="count")
    assert result.raters["n_labels"].to_list() == [2, 2, 2]
    [duplicates] = get_diagnostics(result, "duplicate-export-answers")
    assert duplicates.count == 4


@pytest.mark.parametrize("name", ["argilla", "label-studio", "prodigy", "sagemaker"])
@pytest.mark.parametrize("text", [JSON_LINES, LABELS.write_csv()])
def test_explicit_format_reports_missing_keys(write, name, text):
    with pytest.raises(consensio.InputError, match="is missing") as error:
        aggregate_labels(
            write(text, "labels.jsonl" if text == JSON_LINES else "labels.csv"), format=name
        )
    assert error.value.options == {"format": None}


def build_annotation(rater, value=None, question="q", **fields):
    result = [{"from_name": question, "value": value}] if value else []
    return {"completed_by": rater, "result": result, **fields}


def build_task(*annotations, id=1, text="one", **fields):
    return {"id": id, "data": {"text": text}, "annotations": annotations, **fields}


CAT, DOG = {"choices": ["cat"]}, {"choices": ["dog"]}


def test_label_studio_sets_exclusion_reasons():
    export = build_task(
        build_annotation({"id": 1, "email": "ann@example.org"}, CAT, ground_truth=True),
        build_annotation(2, was_cancelled=True),
        build_annotation(3, DOG, was_cancelled=True, ground_truth=True),
        build_annotation(4),
        build_annotation(5, DOG, reviews=[{"accepted": False}]),
        build_annotation(6, {"start": 0, "end": 3, "choices": ["cat"]}),
        build_annotation(7, {"text": ["a remark"]}, "note"),
        drafts=[build_annotation(None, DOG)],
        predictions=[build_annotation(None, DOG)],
    )
    assert read_export("label-studio", export, "rater", "target", "label", "exclusion", "gold") == [
        (1, "q", "cat", None, "cat"),
        (2, None, None, "cancelled", None),
        (3, "q", "dog", "cancelled", None),
        (5, "q", "dog", "rejected", None),
        (6, "q", None, "spans", None),
        (7, "note", None, "unsupported", None),
        (None, None, None, "draft", None),
        (4, "q", None, "empty", None),
        (7, "q", None, "omitted", None),
    ]


@pytest.mark.parametrize(
    ("value", "label"),
    [
        ({"rating": 0}, "0"),
        ({"number": 3.5}, "3.5"),
        ({"selected": "left"}, "left"),
        ({"taxonomy": [["pet", "cat"]]}, "pet > cat"),
        ({"choices": ["cat", "dog"]}, ["cat", "dog"]),
    ],
)
def test_label_studio_parses_each_value_type_in_both_formats(value, label):
    assert read_export("label-studio", build_task(build_annotation(1, value)), "label") == [
        (label,)
    ]
    cell = value if "choices" in value else [value]
    row = {"id": 1, "annotator": 1, "annotation_id": 1, "text": "one", "q": cell}
    assert read_export("label-studio", row, "label") == [(label,)]


def test_label_studio_projects_join_on_a_data_field(write_json):
    paths = [
        write_json([build_task(build_annotation(rater, value), id=rater)], f"{rater}.json")
        for rater, value in enumerate([CAT, DOG, DOG])
    ]
    assert aggregate_labels(paths, item="text") == {"one": "dog"}
    with pytest.raises(consensio.InputError, match=r"no field 'txt'.*'text'"):
        aggregate_labels(paths, item="txt")
    with pytest.raises(consensio.InputError):
        aggregate_labels(paths, keep="completed_by,annotations")


def test_label_studio_applies_column_options(write_json):
    path = write_json(
        build_task(
            build_annotation(1, DOG, created_at="2025-01-02T00:00:00Z", updated_by=8, lead_time=1),
            build_annotation(1, CAT, created_at="2025-01-01T00:00:00Z", updated_by=8, lead_time=2),
            build_annotation(
                1, {"rating": 3}, "stars", created_at="2025-01-03T00:00:00Z", updated_by=8
            ),
        )
    )
    assert aggregate_labels(path, label="q", repeats="last") == {1: "dog"}
    assert aggregate_labels(path, label="q", repeats="last", time="lead_time") == {1: "cat"}
    result = consensio.aggregate(
        path, method="majority", label="q", rater="updated_by", keep="text"
    )
    assert (result.raters["rater"].item(), result.items["text"].item()) == (8, "one")
    with pytest.raises(consensio.InputError, match="'q', 'stars'"):
        aggregate_labels(path, label="star")


def test_label_studio_csv_infers_questions_or_raises(write):
    header = "annotation_id,annotator,id,pet,source,text\n"
    rows = "1,1,1,cat,web,one\n2,1,2,cat,web,two\n,,3,,web,three\n"
    conflicts = "3,2,1,dog,web,one\n4,3,1,dog,web,one\n"
    assert aggregate_labels(write(header + rows + conflicts)) == {1: "dog", 2: "cat"}
    with pytest.raises(consensio.InputError) as error:
        aggregate_labels(write(header + rows))
    assert error.value.options == {"question": None}
    assert aggregate_labels(write(header + rows), question="pet") == {1: "cat", 2: "cat"}


def build_line(answer="accept", **fields):
    return {"_input_hash": -5, "text": "one", "answer": answer, **fields}


def test_prodigy_maps_reject_to_no_and_file_name_to_rater(write_json):
    paths = [
        write_json(
            [build_line(answer, label="CAT"), build_line("reject", label="DOG")], f"{name}.jsonl"
        )
        for name, answer in [("ann", "accept"), ("bob", "accept"), ("cy", "reject")]
    ]
    assert aggregate_labels(paths) == {(-5, "CAT"): "yes", (-5, "DOG"): "no"}
    assert consensio.aggregate(paths, method="majority").raters["rater"].unique().len() == 3


def test_prodigy_sets_exclusion_reasons():
    lines = [
        build_line(accept=[2], _annotator_id="ann", _session_id="pets-ann"),
        build_line(accept=[], _session_id="pets-bob"),
        build_line("reject", accept=[1]),
        build_line("ignore", accept=[]),
        build_line(_view_id="ner_manual", spans=[]),
        build_line(_view_id="review", accept=[1]),
    ]
    assert read_export("prodigy", lines, "rater", "label", "exclusion") == [
        ("ann", "2", None),
        ("pets-bob", None, None),
        (None, "1", "rejected"),
        (None, None, "ignored"),
        (None, None, "unsupported"),
        (None, None, "review"),
    ]


def test_prodigy_empty_multiple_choice_is_a_label():
    lines = [
        build_line(accept=choices, config={"choice_style": "multiple"}) for choices in (["cat"], [])
    ]
    assert read_export("prodigy", lines, "label") == [(["cat"],), ([],)]


def build_flat_responses(question, values, statuses):
    return {
        f"{question}.responses": values,
        f"{question}.responses.users": values and ["ann", "bob", "cy"][: len(values)],
        f"{question}.responses.status": statuses,
    }


@pytest.mark.parametrize("export_format", ["json", "parquet", "polars", "pandas", "arrow"])
def test_argilla_excludes_drafts_spans_and_rankings(write_json, tmp_path, export_format):
    rows = [
        {"id": "a", "text": "one"}
        | build_flat_responses("pet", ["cat", "dog", "dog"], ["submitted", "draft", "discarded"])
        | build_flat_responses("rank", [["x", "y"], ["y", "x"]], [None, None])
        | build_flat_responses("span", [[{"start": 0, "end": 1}]], None)
        | build_flat_responses("unasked", None, None),
        {"id": "b", "text": "two"} | build_flat_responses("pet", ["dog"], [None]),
        {"id": "c", "text": "three"},
    ]
    frame = pl.DataFrame(rows)
    frame.write_parquet(parquet := tmp_path / "train.parquet")
    forms = {"json": write_json(rows), "parquet": parquet, "polars": frame}
    forms |= {"pandas": pd.DataFrame(rows), "arrow": frame.to_arrow()}
    items = consensio.aggregate(forms[export_format], method="majority", keep="text").items
    assert [list(items[name].to_numpy()) for name in ("text", "label")] == [
        ["one", "two"],
        ["cat", "dog"],
    ]


def test_argilla_unequal_list_lengths_raise(write_json, write):
    row = {"id": "a"} | build_flat_responses("pet", ["cat", "dog"], ["submitted"])
    csv = write("id,pet.responses,pet.responses.users\na,['cat'],['ann']\n")
    for data in (write_json(row), pl.DataFrame([row]), csv):
        with pytest.raises(consensio.InputError, match="equal length"):
            aggregate_labels(data)


def test_sagemaker_parses_each_element_type():
    content = {
        "one": {"label": "cat"},
        "several": {"labels": ["cat"]},
        "radio": {"cat": False, "dog": True},
        "box": {"on": False},
        "slider": 3,
        "shapes": {"boundingBoxes": [{"top": 1}]},
    }
    loop = {"humanLoopName": "a", "humanAnswers": [{"workerId": "w", "answerContent": content}]}
    assert read_export("sagemaker", loop, "label", "exclusion") == [
        *((label, None) for label in ("cat", ["cat"], "dog", "no", "3")),
        (None, "unsupported"),
    ]


def test_sagemaker_separates_iterations_and_names_invalid_file(tmp_path):
    job = WRITERS["sagemaker"](LABELS, tmp_path)
    first = job / "annotations" / "worker-response" / "iteration-1"
    (second := first.with_name("iteration-2")).mkdir()
    (first / "b").rename(second / "a")
    assert aggregate_labels(job) == {"iteration-1/a": "cat", "iteration-2/a": "dog"}
    assert not platforms.sagemaker.is_response(
        job / "consolidation-request/iteration-1/0/time.json"
    )
    (second / "a" / "cut.json").write_text('{"answers": [')
    with pytest.raises(consensio.InputError, match=r"cut\.json"):
        aggregate_labels(job)


def test_sagemaker_manifest_error_names_the_response_directory(write_json):
    metadata = {"class-name": "cat", "confidence": 0.9, "human-annotated": "yes"}
    with pytest.raises(consensio.InputError, match="worker-response"):
        aggregate_labels(
            write_json({"source": "one", "pet": 0, "pet-metadata": metadata}, "output.manifest")
        )


def test_sagemaker_manifest_is_detected_by_suffix_and_in_directory(write_json):
    path = write_json({"source-ref": "one", "pet": 0}, "output.manifest")
    for data in path, path.parent:
        with pytest.raises(consensio.InputError, match=r"output\.manifest.*worker-response"):
            aggregate_labels(data)


def test_label_studio_rater_id_falls_back_to_email(write_json):
    path = write_json(
        build_task(*(build_annotation({"email": f"{name}@example.org"}, CAT) for name in "ab"))
    )
    raters = consensio.aggregate(path).raters["rater"]
    assert raters.to_list() == ["a@example.org", "b@example.org"]


def test_label_studio_csv_reports_inferred_data_columns(write):
    path = write("annotation_id,annotator,id,pet,size,text\n1,1,1,cat,S,one\n2,2,1,dog,S,one\n")
    [diagnostic] = get_diagnostics(consensio.aggregate(path), "inferred-data-columns")
    assert "'size', 'text'" in str(diagnostic)
    assert not get_diagnostics(consensio.aggregate(path, question="pet,size"), diagnostic.code)
