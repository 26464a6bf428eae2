"""Empty selections, parts of items, ground truth and ids, on each platform that has them."""

import json

import pytest

import consensio
from tests.io.platforms.builders import aggregate_majority, build_csv, get_diagnostics

# The selections of three raters on two items.
SELECTIONS = [[["blur"], [], []], [["blur", "dark"], ["blur", "dark"], ["dark"]]]
EXPECTED_TAGS = [("blur", "no"), ("blur", "yes"), ("dark", "no"), ("dark", "yes")]
TABLE_HEADERS = {
    "mturk": "HITId WorkerId Answer.{}",
    "toloka": "INPUT:image ASSIGNMENT:worker_id OUTPUT:{}",
    "appen": "_unit_id _worker_id {}",
}


@pytest.fixture
def write_json(write):
    return lambda content, name="export.json": write(json.dumps(content), name)


def iter_votes(labels):
    for item, votes in enumerate(labels, 1):
        for rater, label in enumerate(votes, 1):
            yield item, rater, label


def build_table_export(platform, labels, question="q"):
    return build_csv(TABLE_HEADERS[platform].format(question), *iter_votes(labels))


def map_labels(transform, labels=SELECTIONS):
    return [[transform(label) for label in votes] for votes in labels]


def build_result(choices, question="q", geometry=None, **fields):
    return {"from_name": question, "value": {"choices": choices, **(geometry or {})}, **fields}


def build_tasks(results, **fields_by_rater):
    """Return Label Studio tasks. `rater_1={...}` adds fields to the annotations of rater 1."""
    return [
        {
            "id": item,
            "data": {"text": f"t{item}", "model": "m"},
            "annotations": [
                {"completed_by": rater, "result": result}
                | fields_by_rater.get(f"rater_{rater}", {})
                for rater, result in enumerate(votes, 1)
            ],
        }
        for item, votes in enumerate(results, 1)
    ]


def build_selection_results(choices):
    return [build_result(choices)] if choices else []


def build_loops(contents):
    return [
        {
            "humanLoopName": item,
            "humanAnswers": [
                {"workerId": rater, "answerContent": content} for rater, content in enumerate(votes)
            ],
        }
        for item, votes in enumerate(contents, 1)
    ]


def build_classifications(annotations):
    rows = [(f"{item}{rater}", item, rater, cell) for item, rater, cell in iter_votes(annotations)]
    return build_csv("classification_id subject_ids user_name annotations", *rows)


def build_lines(fields):
    return [
        {"_input_hash": item, "_annotator_id": rater, "answer": "accept"} | line
        for item, rater, line in iter_votes(fields)
    ]


@pytest.mark.parametrize(
    ("platform", "encode"),
    [
        ("mturk", "|".join),
        ("toloka", ",".join),
        ("appen", "\n".join),
        ("appen", lambda choices: choices or ""),
    ],
)
def test_blank_cell_is_an_empty_selection(write, platform, encode):
    path = write(build_table_export(platform, map_labels(encode)))
    assert aggregate_majority(path, "target label") == EXPECTED_TAGS


@pytest.mark.parametrize("platform", TABLE_HEADERS)
def test_blank_single_choice_is_missing(write, platform):
    path = write(build_table_export(platform, [["cat", "", ""], ["dog", "dog", "cat"]]))
    assert aggregate_majority(path, "label n_labels") == [("cat", 1), ("dog", 3)]


@pytest.mark.parametrize("platform", TABLE_HEADERS)
@pytest.mark.parametrize(
    ("value", "expected"), [("true", ("false", "true")), ("on", ("no", "yes"))]
)
def test_single_checkbox_has_two_classes(write, platform, value, expected):
    path = write(build_table_export(platform, [[value, "", ""], [value, value, ""]]))
    assert aggregate_majority(path) == [*enumerate(expected, 1)]


def test_toloka_cleared_checkbox_equals_blank(write):
    path = write(build_table_export("toloka", [["true", "", ""], ["true", "true", "false"]]))
    assert aggregate_majority(path) == [(1, "false"), (2, "true")]


def test_label_studio_empty_result_is_an_empty_selection(write_json, write):
    path = write_json(build_tasks(map_labels(build_selection_results)))
    assert aggregate_majority(path, "target label") == EXPECTED_TAGS
    cells = map_labels(lambda choices: {"choices": choices} if choices else "")
    rows = [(f"{item}{rater}", item, rater, cell) for item, rater, cell in iter_votes(cells)]
    path = write(build_csv("annotation_id id annotator q", *rows))
    assert aggregate_majority(path, "target label") == EXPECTED_TAGS


def test_label_studio_omitted_question_is_an_empty_selection(write_json):
    results = map_labels(
        lambda tags: [build_result(["cat"], "pet"), *build_selection_results(tags)]
    )
    path = write_json(build_tasks(results))
    for options in {"label": "q"}, {"question": "q"}:
        assert aggregate_majority(path, "target label", **options) == EXPECTED_TAGS
    path = write_json(build_tasks(results, rater_2={"was_cancelled": True}))
    assert set(aggregate_majority(path, "n_labels")) == {(2,)}


def test_label_studio_empty_single_choice_advises_tags(write_json):
    labels = [[["blur"], [], []], [["dark"], ["dark"], ["blur"]]]
    path = write_json(build_tasks(map_labels(build_selection_results, labels)))
    [diagnostic] = get_diagnostics(consensio.aggregate(path, method="majority"), "excluded-answers")
    assert diagnostic.count == 2
    assert aggregate_majority(path, "label", tags="|") == [("no",)] * 3 + [("yes",)]


def test_json_exports_read_empty_selections(write_json):
    loops = build_loops(map_labels(lambda tags: {"q": {"labels": tags}} if tags else {}))
    lines = build_lines(map_labels(lambda tags: {"accept": tags}))
    records = [
        {
            "id": item,
            "fields": {},
            "responses": {
                "pet": [{"user_id": rater, "value": "cat"} for rater in range(3)],
                "q": [
                    {"user_id": rater, "value": tags} for rater, tags in enumerate(votes) if tags
                ],
            },
        }
        for item, votes in enumerate(SELECTIONS)
    ]
    for content in loops, records:
        assert aggregate_majority(write_json(content), "target label", label="q") == EXPECTED_TAGS
    assert aggregate_majority(write_json(lines), "target label") == EXPECTED_TAGS


def test_at_most_one_selection_with_many_empty_is_multiple_choice(write, write_json):
    labels = [["blur", None, None], ["dark", "dark", None]]
    states = map_labels(lambda tag: {name: name == tag for name in ("blur", "dark")}, labels)
    rows = [(item, rater, *state.values()) for item, rater, state in iter_votes(states)]
    survey = map_labels(
        lambda tag: [{"task": "T0", "value": [{"choice": tag}] * bool(tag)}], labels
    )
    for path in (
        write(build_csv("HITId WorkerId Answer.q.blur Answer.q.dark", *rows)),
        write(build_classifications(survey), "survey.csv"),
        write_json(build_loops(map_labels(lambda state: {"q": state}, states))),
    ):
        assert aggregate_majority(path) == [(1, "no"), (1, "no"), (2, "no"), (2, "yes")]


def test_mturk_unused_slot_is_not_an_empty_selection(write):
    header = "HITId WorkerId Input.url1 Input.url2 Answer.pets1 Answer.pets2"
    text = build_csv(header, ("H1", "a", "u", "v", "cat|dog", ""), ("H2", "a", "w", "", "cat", ""))
    assert set(aggregate_majority(write(text), "item")) == {("H1:1",), ("H1:2",), ("H2:1",)}


def test_missing_value_in_sparse_column_is_not_a_checkbox(write):
    rows = [(*vote, "N/A" * (vote[1] == 1)) for vote in iter_votes([["cat"] * 3, ["dog"] * 3])]
    path = write(build_csv("HITId WorkerId Answer.q Answer.other", *rows))
    assert aggregate_majority(path, missing="N/A") == [(1, "cat"), (2, "dog")]


def test_sagemaker_named_buttons_form_one_question(write_json):
    labels = [["cat", "cat", "dog"], ["dog", "dog", "cat"]]
    contents = map_labels(
        lambda pet: {name: {"on": name == pet} for name in ("cat", "dog")}, labels
    )
    assert aggregate_majority(write_json(build_loops(contents))) == [(1, "cat"), (2, "dog")]


@pytest.mark.parametrize("labels", [["1,5", "1,5", "1"], ["Yes, sure", "Yes, sure", "Yes"]])
def test_toloka_comma_in_a_number_or_phrase_is_not_a_separator(write, labels):
    path = write(build_table_export("toloka", [labels]))
    assert len(aggregate_majority(path, kind="nominal")) == 1


@pytest.mark.parametrize("field", ["spans", "_task_hash"])
def test_prodigy_tasks_on_one_input_are_items(write_json, field):
    lines = [
        line | {field: [{"start": start, "end": 9}] if field == "spans" else start}
        for start, label in enumerate(["bad", "good"])
        for line in build_lines([[{"accept": [label]}] * 3])
    ]
    assert aggregate_majority(write_json(lines), "label n_labels") == [("bad", 3), ("good", 3)]


def test_prodigy_binary_block_is_a_vote(write_json):
    lines = [
        {"_view_id": "blocks", "label": "SPAM", "answer": answer} for answer in ("accept", "reject")
    ]
    path = write_json(build_lines([[lines[0]] * 2, [lines[1]] * 2]))
    assert aggregate_majority(path) == [(1, "yes"), (2, "no")]


def test_label_studio_item_index_is_an_item(write_json):
    results = [build_result([pet], item_index=index) for index, pet in enumerate(["cat", "dog"])]
    path = write_json(build_tasks([[results] * 3]))
    assert aggregate_majority(path) == [("1:0", "cat"), ("1:1", "dog")]
    assert aggregate_majority(path, item="text,model") == [("t1/m:0", "cat"), ("t1/m:1", "dog")]


@pytest.mark.parametrize("geometry", [{"rle": [0, 7]}, {"ranges": [{"start": 1}]}, {"other": 1}])
def test_label_studio_region_answers_are_excluded(write_json, geometry):
    regions = [build_result([pet], "pet", geometry) for pet in ("cat", "dog")]
    path = write_json(build_tasks([[[*regions, build_result(["day"])]] * 3]))
    result = consensio.aggregate(path, method="majority")
    assert result.items["label"].to_list() == ["day"]
    assert [entry.count for entry in get_diagnostics(result, "excluded-answers")] == [6]
    with pytest.raises(consensio.InputError, match="regions"):
        aggregate_majority(path, question="pet")


@pytest.mark.parametrize(
    "annotation",
    [
        {"task": "T1.0.0", "markIndex": 0, "value": 1},
        {"task": "T0", "value": [{"choice": "OWL", "answers": {"HOWMANY": "2"}}]},
    ],
)
def test_zooniverse_subtasks_are_excluded(write, annotation):
    survey = [] if annotation["task"] == "T0" else [{"task": "T0", "value": [{"choice": "OWL"}]}]
    path = write(build_classifications([[[*survey, annotation]] * 2]))
    result = consensio.aggregate(path, method="majority")
    assert result.items["label"].to_list() == ["OWL"]
    assert [entry.count for entry in get_diagnostics(result, "excluded-answers")] == [2]


def test_spans_and_boxes_are_named(write):
    text = build_csv("annotation_id annotator id label", (1, 1, 1, [{"start": 0, "end": 3}]))
    with pytest.raises(consensio.InputError, match="are spans"):
        aggregate_majority(write(text), question="label")
    box = [{"left": 1, "width": 2}]
    header = "HITId WorkerId Answer.r.boundingBoxes Answer.r.inputImageProperties.height"
    exports = [build_table_export(platform, [[box, []]]) for platform in TABLE_HEADERS]
    for text in build_csv(header, (1, 1, box, 100)), *exports:
        with pytest.raises(consensio.InputError, match="are boxes"):
            aggregate_majority(write(text))


@pytest.mark.parametrize(
    "header", ["_unit_id _worker_id pet key key_gold", "HITId WorkerId Answer.pet Answer.key x"]
)
def test_hidden_field_is_not_a_question(write, header):
    rows = [(*vote, f"frame/{vote[0]}", "") for vote in iter_votes([["cat", "cat", "dog"]] * 4)]
    path = write(build_csv(header, *rows))
    assert aggregate_majority(path, "label") == [("cat",)] * 4
    assert len(aggregate_majority(path, question="pet,key")) == 8


def test_mturk_reject_column_excludes_rows(write):
    header = "HITId WorkerId AssignmentStatus Answer.q Approve Reject"
    rows = (1, 1, "Submitted", "cat", "x", ""), (1, 2, "Submitted", "dog", "", "careless")
    assert aggregate_majority(write(build_csv(header, *rows)), "label n_labels") == [("cat", 1)]


def test_label_studio_files_with_one_user_id_are_raters(write):
    paths = []
    for project, name in enumerate(["ann", "bob", "cy"]):
        rows = [
            (
                f"{project}{item}",
                1,
                f"{project}{item}",
                f"/data/upload/{project}/{project:08x}-{item}.jpg",
                pet,
            )
            for item, pet in enumerate(["cat", "cat", "dog"])
        ]
        paths.append(write(build_csv("annotation_id annotator id image q", *rows), f"{name}.csv"))
    result = consensio.aggregate(paths, method="majority", item="image")
    assert sorted(result.raters["rater"]) == ["ann", "bob", "cy"]
    assert result.items["item"].to_list() == ["0.jpg", "1.jpg", "2.jpg"]
    for data, options in (paths, {"rater": "annotator"}), ([paths[0]] * 2, {}):
        assert (
            len(consensio.aggregate(data, method="majority", item="image", **options).raters) == 1
        )


def test_ground_truth_is_gold_and_not_a_vote(write_json):
    labels = [[["cat"], ["cat"]], [["fox"], ["dog"]], [["dog"]]]
    tasks = build_tasks(map_labels(build_selection_results, labels), rater_1={"ground_truth": True})
    result = consensio.aggregate(write_json(tasks), method="majority")
    assert result.items["label"].to_list() == ["cat", "fox", "dog"]
    assert sorted(result.raters.select("rater", "n_gold").rows()) == [(1, 0), (2, 2)]


def test_empty_ground_truth_is_gold(write_json):
    labels = [[[], ["blur", "dark"], ["blur"]]]
    tasks = build_tasks(map_labels(build_selection_results, labels), rater_1={"ground_truth": True})
    assert aggregate_majority(write_json(tasks), "label n_labels") == [("no", 2)] * 2


def test_label_studio_data_field_named_id_does_not_merge_tasks(write):
    labels = [["cat", "cat", "dog"], ["dog", "dog", "dog"]] * 2
    rows = [
        (f"{item}{rater}", rater, f"doc{(item - 1) // 2}", f"p{item}", pet)
        for item, rater, pet in iter_votes(labels)
    ]
    path = write(build_csv("annotation_id annotator id image pet", *rows))
    for options in {}, {"question": "pet"}, {"item": "image"}:
        assert [pet for _, pet in aggregate_majority(path, **options)] == ["cat", "dog"] * 2


@pytest.mark.parametrize(
    ("last_action", "decisions", "label_count"),
    [("rejected", [True, False], 1), ("updated", [False], 2), (None, [True, False], 1)],
)
def test_label_studio_last_review_action_decides(write_json, last_action, decisions, label_count):
    reviews = [
        {"accepted": accepted, "created_at": f"2026-01-0{day}"}
        for day, accepted in enumerate(decisions, 1)
    ]
    review = {"last_action": last_action, "reviews": reviews}
    path = write_json(build_tasks([[[build_result(["cat"])]] * 2], rater_2=review))
    assert aggregate_majority(path, "n_labels") == [(label_count,)]


def test_label_studio_nested_choice_is_one_class(write_json):
    path = write_json(build_tasks([[[build_result([["animal", "cat"]])]]]))
    assert aggregate_majority(path) == [(1, "animal > cat")]


def test_argilla_column_dictionary_is_transposed(write_json):
    columns = {
        "id": ["a", "b"],
        "q.responses": [["cat", "dog"], ["dog"]],
        "q.responses.users": [["ann", "bob"], ["ann"]],
        "q.responses.status": [["submitted", "draft"], ["submitted"]],
    }
    assert aggregate_majority(write_json(columns)) == [("a", "cat"), ("b", "dog")]


@pytest.mark.parametrize(
    "header",
    [
        "HITId WorkerId Answer.q Input.text Input.model",
        "ASSIGNMENT:task_id ASSIGNMENT:worker_id OUTPUT:q INPUT:text INPUT:model",
        "_unit_id _worker_id q text model",
        "id annotator q text model annotation_id",
    ],
)
def test_item_key_of_several_columns(write, header):
    votes = iter_votes([["cat", "cat", "dog"], ["dog", "dog", "cat"]])
    rows = [(*vote, "t", f"m{vote[0]}", index) for index, vote in enumerate(votes)]
    path = write(build_csv(header, *(row[: len(header.split())] for row in rows)))
    actual = aggregate_majority(path, "item text model label", item="text,model")
    assert actual == [("t/m1", "t", "m1", "cat"), ("t/m2", "t", "m2", "dog")]
    with pytest.raises(consensio.InputError) as error:
        aggregate_majority(path, item="text,absent")
    assert error.value.options == {"item": None}


def test_mturk_item_key_retains_slots(write):
    header = "HITId WorkerId Input.set Input.model Input.url1 Input.url2 Answer.pet1 Answer.pet2"
    path = write(build_csv(header, ("H", "a", "s", "m", "u", "v", "cat", "dog")))
    assert aggregate_majority(path, item="set,url") == [("s/u", "cat"), ("s/v", "dog")]
    assert aggregate_majority(path, item="set,model") == [("s/m:1", "cat"), ("s/m:2", "dog")]
