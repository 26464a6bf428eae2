import json
import zipfile

import pytest

import consensio
from consensio.core.errors import InputError
from consensio.core.messages import Count, Option
from consensio.core.options import Options
from consensio.io.inputs import read_labels
from tests.io.platforms.builders import aggregate_majority, get_diagnostics


@pytest.fixture
def write_json(write):
    return lambda content, name="log.json": write(json.dumps(content), name)


@pytest.fixture
def write_lines(write):
    return lambda records, name="log.jsonl": write("\n".join(map(json.dumps, records)), name)


def read_columns(data, names="target rater label", **options):
    table = read_labels(data, Options(**options), with_target=True)
    columns = {**table.item_metadata, **table.columns}
    return sorted(zip(*(columns[name].to_series() for name in names.split()), strict=True))


def count_excluded(data, **options):
    diagnostics = get_diagnostics(read_labels(data, Options(**options)), "excluded-answers")
    return sum(
        part.value for entry in diagnostics for part in entry.parts if isinstance(part, Count)
    )


def build_judgment(judge, system, score, turn=1, template="single-v1"):
    key = {"question_id": 81, "model": system, "turn": turn}
    return key | {"judge": [judge, template], "score": score, "tstamp": 10.5 - score}


def test_fastchat_items_are_questions_by_system_and_turn(write_lines):
    paths = [
        write_lines(
            [
                build_judgment(judge, "small", 3, template="single-math-v1"),
                build_judgment(judge, "small", 5, 2, "single-v1-multi-turn"),
                build_judgment(judge, "large", score),
            ],
            f"{judge}_single.jsonl",
        )
        for judge, score in [("a", 9), ("b", -1), ("c", -1)]
    ]
    expected = [("81/large/1", "large", 1, 9), ("81/small/1", "small", 1, 3)]
    expected.append(("81/small/2", "small", 2, 5))
    for options in {}, {"item": "question_id"}, {"item": "question_id,model", "keep": "system"}:
        assert aggregate_majority(paths, "item system turn label", **options) == expected
    assert count_excluded(paths) == 2
    assert {*read_columns(paths, "target rater")} == {("score", judge) for judge in "abc"}


def test_fastchat_repeats_are_ordered_by_timestamp(write_lines):
    path = write_lines([build_judgment("a", "small", score) for score in (2, 7)])
    assert aggregate_majority(path, "label", repeats="last") == [(2,)]


@pytest.mark.parametrize("convert", [float, str])
def test_fastchat_key_types_do_not_change_the_item(write_lines, convert):
    record = build_judgment("a", "small", 2, convert(1)) | {"question_id": convert(81)}
    assert read_columns(write_lines([record]), "item") == [("81/small/1",)]


def test_fastchat_custom_templates_are_questions(write_lines):
    path = write_lines([build_judgment("a", "s", 2, template=name) for name in ("safety", "style")])
    assert read_columns(path, "target") == [("safety",), ("style",)]


def test_fastchat_pairwise_judgments_are_refused(write_lines):
    record = {"question_id": 1, "model_1": "a", "model_2": "b", "judge": ["c", "pair-v2"]}
    with pytest.raises(InputError, match="pairwise"):
        consensio.aggregate(write_lines([record | {"g1_winner": "tie", "g2_winner": "tie"}]))


def test_plain_records_with_fastchat_keys_are_not_an_export(write_lines):
    path = write_lines([{"question_id": 1, "model": "a", "judge": "b", "score": -1}])
    assert read_labels(path, Options(item="question_id")).layout == "long"


def build_annotation(judge, preference, instruction="Add", system="small", baseline="base"):
    outputs = {"output_1": "x", "output_2": "y", "generator_1": baseline, "generator_2": system}
    return outputs | {"instruction": instruction, "annotator": judge, "preference": preference}


def test_alpaca_eval_directory(write_json, tmp_path):
    for judge, preferences in {"a": [2, 0, 1.25], "b": [2.0, None, -1]}.items():
        keys = {}, {"system": "large"}, {"baseline": "other"}
        pairs = zip(preferences, keys, strict=True)
        write_json([build_annotation(judge, value, **key) for value, key in pairs], f"{judge}.json")
    write_json([{"instruction": "Add", "output": "y", "generator": "small"}], "model_outputs.json")
    assert read_columns(tmp_path, "item system rater label") == [
        ("Add/large/base", "large", "a", "1.5"),
        ("Add/small/base", "small", "a", "2"),
        ("Add/small/base", "small", "b", "2"),
        ("Add/small/other", "small", "a", "1.25"),
    ]
    assert count_excluded(tmp_path) == 2
    result = consensio.aggregate(tmp_path)
    assert result.items.height == 3
    assert get_diagnostics(result, "files-skipped")


def test_alpaca_eval_preference_outside_the_scale_is_refused(write_json):
    with pytest.raises(InputError, match="record 1"):
        consensio.aggregate(write_json([build_annotation("a", 0.3)]))


def build_verdict(has_passed, kind="llm-rubric", value="Polite", extra=None, **assertion):
    verdict = {"pass": has_passed, "score": 0.75 if has_passed else 0, "reason": "Because"}
    return verdict | {"assertion": {"type": kind, "value": value, **assertion}} | (extra or {})


def build_result(*verdicts, topic="tea", system="small", grader=None, **fields):
    return {
        "testIdx": 0,
        "promptIdx": 0,
        "testCase": {"vars": {"topic": topic}, "options": {"provider": grader}},
        "vars": {"topic": topic},
        "provider": {"id": system, "label": ""},
        "prompt": {"raw": f"On {topic}", "label": "On {{topic}}"},
        "gradingResult": {"pass": False, "componentResults": verdicts} if verdicts else None,
    } | fields


@pytest.fixture
def write_results(write_json):
    def write_file(*results, name="results.json"):
        return write_json({"evalId": "e", "results": {"version": 3, "results": results}}, name)

    return write_file


def test_promptfoo_graders_are_raters_and_deterministic_assertions_are_separate(write_results):
    path = write_results(
        build_result(
            build_verdict(True, provider="a", metric="tone"),
            build_verdict(True, provider={"id": "b", "config": {}}, metric="tone"),
            build_verdict(False, "contains", "please", metric="tone"),
            build_verdict(False, value="Brief"),
            grader="c",
        )
    )
    assert read_columns(path) == [
        ("llm-rubric: Brief", "c", "fail"),
        ("tone", "a", "pass"),
        ("tone", "b", "pass"),
        ("tone (contains)", "contains", "fail"),
    ]
    assert aggregate_majority(path, "system label", question="tone") == [("small", "pass")]
    [diagnostic] = get_diagnostics(read_labels(path, Options()), "scores-available")
    assert Option("label", "score") in diagnostic.parts
    assert read_columns(path, "label", label="score", question="tone") == [("0.75",)] * 2


def test_promptfoo_files_are_joined_by_test_content(write_results, write_lines):
    def build_results(grader, topics):
        return [
            build_result(build_verdict(topic == "tea"), topic=topic, grader=grader, testIdx=index)
            for index, topic in enumerate(topics)
        ]

    paths = [
        write_results(*build_results("a", ["tea", "jam"])),
        write_lines(build_results("b", ["jam", "tea"])),
    ]
    expected = [("jam", "fail", 2), ("tea", "pass", 2)]
    assert aggregate_majority(paths, "test label n_labels") == expected
    assert aggregate_majority(paths, "topic label n_labels", item="topic") == expected
    assert aggregate_majority(paths, "topic label n_labels", keep="topic") == expected
    assert read_columns(paths, "item", item="topic,testIdx")[0] == ("jam/0/small/On {{topic}}",)
    assert len({*read_columns(paths, "rater", rater="@file")}) == 2


def test_promptfoo_errors_are_excluded(write_results):
    path = write_results(
        build_result(
            build_verdict(False, provider="a"),
            build_verdict(False, provider="b", extra={"metadata": {"graderError": True}}),
            build_verdict(False, provider="c", extra={"reason": "API call error: 429"}),
            error="Because",
        ),
        build_result(topic="jam", error="Timeout"),
    )
    assert aggregate_majority(path, "test label n_labels") == [("tea", "fail", 1)]
    assert count_excluded(path) == 3


@pytest.mark.parametrize("is_flattened", [True, False])
def test_promptfoo_set_members_count_once_despite_a_metric_per_judge(write_results, is_flattened):
    members = [build_verdict(True, provider=name, metric=f"judge_{name}") for name in "ab"]
    total = {"pass": True, "score": 1, "componentResults": members}
    path = write_results(build_result(total, *(members if is_flattened else ())))
    assert read_columns(path) == [("llm-rubric: Polite", name, "pass") for name in "ab"]


def test_promptfoo_criteria_are_questions_unless_they_are_expected_answers(write_results):
    results = [
        build_result(
            build_verdict(True, "factuality", topic),
            build_verdict(True, value="Brief"),
            build_verdict(True),
            topic=topic,
        )
        for topic in ("tea", "jam")
    ]
    questions = {question for (question,) in read_columns(write_results(*results), "target")}
    assert questions == {"factuality", "llm-rubric: Brief", "llm-rubric: Polite"}


def test_promptfoo_providers_with_one_id_are_different_systems(write_results):
    path = write_results(*(build_result(build_verdict(True), promptIdx=index) for index in (0, 1)))
    assert read_columns(path, "system") == [("small #0",), ("small #1",)]


def build_sample(sample_id=1, epoch=1, **values):
    scores = {name: {"value": value} for name, value in values.items()}
    return {"id": sample_id, "epoch": epoch, "scores": scores, "metadata": {"topic": "tea"}}


def build_log(samples, scorers=(), model="small", task="quiz", **fields):
    specs = [{"name": name, "options": options} for name, options in scorers]
    evaluation = {"task": task, "model": model, "scorers": specs, **fields}
    return {"version": 2, "status": "success", "eval": evaluation, "plan": {}, "samples": samples}


def test_inspect_graders_are_raters_and_epochs_are_repeats(write_json):
    scorers = [("model_graded_qa", {"model": "a"}), ("model_graded_qa", {}), ("match", {})]
    samples = [
        build_sample(epoch=epoch, model_graded_qa="C", model_graded_qa1="C", match="I")
        for epoch in (1, 2)
    ]
    path = write_json(build_log(samples, scorers, model_roles={"grader": {"model": "b"}}))
    expected = [("grade", "a", "C"), ("grade", "b", "C"), ("match", "match", "I")]
    assert read_columns(path) == sorted(expected * 2)
    rows = aggregate_majority(path, "item target label topic", keep="topic")
    assert rows == [("1/small/quiz", "grade", "C", "tea"), ("1/small/quiz", "match", "I", "tea")]


def test_inspect_logs_are_joined_by_task_sample_and_system(write_json):
    keys = ["a small quiz", "b small quiz", "a large quiz", "a small exam"]
    paths = []
    for index, (judge, model, task) in enumerate(map(str.split, keys)):
        sample = build_sample(model_graded_fact="C")
        sample["scores"]["model_graded_fact"]["metadata"] = {"grading": [{}, {"model": judge}]}
        log = build_log([sample], [("model_graded_fact", {})], model, task)
        paths.append(write_json(log, f"{index}.json"))
    expected = [("large", "quiz", 1), ("small", "exam", 1), ("small", "quiz", 2)]
    assert aggregate_majority(paths, "system task n_labels") == expected


def test_inspect_failures_are_excluded(write_json):
    samples = [build_sample(1, judge="C"), build_sample(2, judge="I")]
    samples[1]["scores"]["judge"]["explanation"] = "Grade not found in model output: Hello"
    samples += [build_sample(3, judge=float("nan")), build_sample(4) | {"error": {"message": "x"}}]
    path = write_json(build_log(samples))
    assert aggregate_majority(path, "sample label") == [(1, "C")]
    assert count_excluded(path) == 3


def test_inspect_criteria_are_questions(write_json):
    path = write_json(build_log([build_sample(a={"tone": 1, "style": 2}, b={"tone": 3})]))
    assert read_columns(path) == [("style", "a", "2"), ("tone", "a", "1"), ("tone", "b", "3")]
    scorers = [(name, {"model": "a"}) for name in ("tone", "style")]
    path = write_json(build_log([build_sample(tone=1, style=2)], scorers))
    assert read_columns(path) == [("style", "a", "2"), ("tone", "a", "1")]


def test_inspect_custom_numeric_scorers_are_ambiguous(write_json):
    path = write_json(build_log([build_sample(a=1, b=2)]))
    with pytest.raises(InputError) as error:
        consensio.aggregate(path)
    advice = [part for part in error.value.parts if isinstance(part, Option)]
    assert [read_columns(path, "target rater", **dict([option])) for option in advice] == [
        [("score", "a"), ("score", "b")],
        [("a", "a"), ("b", "b")],
    ]


def test_inspect_log_without_samples_is_skipped(write_json, tmp_path):
    with pytest.raises(InputError, match="log_samples"):
        consensio.aggregate(write_json(build_log(None), "a.json"))
    write_json(build_log([build_sample(judge="C")]), "b.json")
    assert aggregate_majority(tmp_path, "sample label") == [(1, "C")]


def test_inspect_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("samples/1_epoch_1.json", json.dumps(build_sample(judge="C")))
    with pytest.raises(InputError, match="inspect log convert"):
        consensio.aggregate(tmp_path)
    with zipfile.ZipFile(tmp_path / "log.eval", "a") as archive:
        archive.writestr("header.json", json.dumps(build_log(None)))
    assert aggregate_majority(tmp_path) == [("1/small/quiz", "C")]


def build_examples(*labels):
    return [
        {"id": index, "text": f"text {index}", "label": label, "Comments": []}
        for index, label in enumerate(labels, 1)
    ]


def test_doccano_empty_lists_are_not_votes(write_lines, tmp_path):
    write_lines(build_examples(["pos"], ["neg"], ["pos"], ["neg"]), "ann.jsonl")
    write_lines(build_examples(["pos"], ["neg"], [], []), "bob.jsonl")
    write_lines(build_examples([], [], [], []), "admin.jsonl")
    assert aggregate_majority(tmp_path) == [(1, "pos"), (2, "neg"), (3, "pos"), (4, "neg")]
    assert {*read_columns(tmp_path, "rater")} == {("ann",), ("bob",)}
    assert count_excluded(tmp_path) == 6


def test_doccano_tags_apply_to_every_file(write_lines, tmp_path):
    write_lines(build_examples(["a", "b"]), "ann.jsonl")
    for name in "bob", "cy":
        write_lines(build_examples(["a"]), f"{name}.jsonl")
    assert aggregate_majority(tmp_path, "target label") == [("a", "yes"), ("b", "no")]


def test_doccano_files_with_one_name_are_different_raters(write_lines, tmp_path):
    for name in "ann", "bob":
        (tmp_path / name).mkdir()
        write_lines(build_examples(["pos"]), f"{name}/admin.jsonl")
    assert aggregate_majority(tmp_path, "label n_labels") == [("pos", 2)]


def test_doccano_spans_are_refused(write_lines):
    with pytest.raises(InputError, match="spans"):
        consensio.aggregate(write_lines(build_examples([], [[0, 4, "NAME"]])))
