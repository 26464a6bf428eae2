"""Placeholders, failure codes, invalid labels and joined tags."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio.core.options import Options
from consensio.io.inputs import read_labels
from consensio.preprocessing.filtering import filter_labels
from consensio.preprocessing.summary import summarize_partition
from tests.preprocessing.helpers import build_frame, get_diagnostic_counts, get_error_options


def build_labels(labels):
    """Return three raters' labels for each item."""
    return build_frame([(row // 3, "abc"[row % 3], label) for row, label in enumerate(labels)])


def filter_summary(frame, **keywords):
    options = Options(**keywords)
    summary = summarize_partition(read_labels(frame, options)).to_table()
    return filter_labels(summary, options, None, [])


@pytest.mark.parametrize(
    ("labels", "missing", "expected"),
    [
        (["-", "-", "cat", "dog", "dog", "dog"], ["-"], "cat"),
        (["?", "\u2014", "cat", "dog", "dog", "NA"], ["?", "\u2014", "NA"], "cat"),
        ([".", ".", "3", ".", ".", "4"], ["."], "3"),
        ([-1, -1, 9, 1, 1, 10], ["-1"], 9),
        ([-1, -1, 3, 0, 1, 2], ["-1"], 3),
        ([-99, -99, -2, -1, 0, 2], ["-99"], -2),
        ([999, 999, 4, 1, 2, 5], ["999"], 4),
        ([-1.0, -1.0, 0.9, *[0.1, 0.7, 1.0] * 4], ["-1"], 0.9),
    ],
)
def test_placeholders_require_missing_option(labels, missing, expected):
    frame = build_labels(labels)
    options = get_error_options(frame, None)
    assert options == {"missing": missing}
    method = "median" if isinstance(expected, float) else "majority"
    assert consensio.aggregate(frame, method=method, **options).items[0, 1] == expected
    with pytest.raises(consensio.InputError) as error:
        filter_summary(frame)
    assert error.value.options == options
    assert len(filter_summary(frame, missing="", kind="nominal")) == len(set(labels))


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 1, 1],
        [-1, -1, 0, 1],
        [-2, -1, -1, 0, 1, 2],
        [-5, -5, 0, 5],
        [99, 99, 40, 70],
        [-1.0, -1.0, -0.4, *[2.3, 7.1] * 6],
        ["+", "-", "0"],
        ["*", "**", "none"],
        ["yes, often", "yes, rarely", "no, often", "no, rarely"],
        ["animal", "animal/cat", "animal/dog"],
        ["A+", "A", "B+", "B"],
        ["1/5", "5/5", "2/5"],
    ],
)
def test_ordinary_labels_are_accepted(labels):
    assert len(filter_summary(build_labels(labels))) == len(set(labels))


def test_failure_codes_are_detected_for_each_question():
    scales = {"score": [-1, -1, 9, 1, 5, 5], "stance": [-1, 0, 1, -1, 1, 1]}
    frame = pl.concat(
        build_labels(labels).with_columns(target=pl.lit(name)) for name, labels in scales.items()
    )
    assert get_error_options(frame, None) == {"missing": ["-1"], "question": ["score"]}


def test_unlisted_failure_code_is_reported():
    result = consensio.aggregate(build_labels(["-1", "skip", "9", "1", "2", "2"]), missing="skip")
    assert "possible-placeholders" in get_diagnostic_counts(result)


@pytest.mark.parametrize(
    ("invalid", "options"),
    [("7", {"order": "0,1,2,3"}), ("no, sorry", {"order": "0,1,2,3"}), ("timeout", {})],
)
def test_invalid_labels_are_counted_by_rater(invalid, options):
    frame = build_labels([invalid, "0", "0", "junk", "3", None, "2", "2", "1"])
    assert get_error_options(frame, None, **options)["invalid"] == "missing"
    result = consensio.aggregate(frame, method="majority", invalid="missing", **options)
    assert result.items["label"].to_list() == ["0", "3", "2"]
    assert result.raters.sort("rater")["n_missing"].to_list() == [2, 0, 1]
    assert get_diagnostic_counts(result)["invalid-labels"] == 2
    assert len(filter_summary(frame, invalid="missing", **options)) == 4


@pytest.mark.parametrize("join", ["|".join, "; ".join, ",".join, "/".join, json.dumps, repr])
@pytest.mark.parametrize("names", [["cat", "dog", "fox"], [1, 2, 3]])
def test_joined_tags_match_lists(join, names):
    choices = [[0, 1], [1, 0], [0, 1, 2], [2], [2], [2, 0]]
    lists = [[names[index] for index in indices] for indices in choices]
    expected = consensio.aggregate(build_labels([[*map(str, tags)] for tags in lists])).items
    is_literal = join in (json.dumps, repr)
    frame = build_labels([join(tags if is_literal else map(str, tags)) for tags in lists])
    if names[0] == 1 and join == "/".join:
        return  # These are fractions or dates.
    options = {} if is_literal and names[0] == "cat" else get_error_options(frame, None)
    assert_frame_equal(consensio.aggregate(frame, **options).items, expected)
    assert len(consensio.aggregate(frame, tags="", kind="nominal").items) == 2
    with pytest.raises(consensio.InputError):
        filter_summary(frame)


def test_separator_applies_only_to_questions_that_contain_it():
    answers = {"animals": ["cat|dog", "dog|cat", "cat"], "tone": ["calm", "calm", "rude"]}
    frame = pl.concat(
        build_labels(labels).with_columns(target=pl.lit(name)) for name, labels in answers.items()
    )
    items = consensio.aggregate(frame, **get_error_options(frame, None)).items
    assert items["target"].to_list() == ["animals:cat", "animals:dog", "tone"]


def test_list_literals_apply_to_gold_and_prediction():
    frame = build_labels(['["x", "y"]', '["x"]', "[]", "['y']", "['y']", "['x']"])
    gold = pl.DataFrame({"item": [0], "label": ['["y"]']})
    result = consensio.aggregate(frame, method="majority", gold=gold, tags=",")
    assert result.items["label"].to_list() == ["no", "yes", "no", "yes"]
    assert result.model.predict(frame.head(1)).items["label"].to_list() == ["yes", "yes"]


def test_negative_grade_in_a_tiny_table_is_a_label():
    labels = pl.DataFrame({"item": [1, 1, 2, 2, 3, 3], "rater": [*"ababab"]})
    labels = labels.with_columns(label=pl.Series([-2, -2, 0, 1, 3, 3]))
    result = consensio.aggregate(labels, "ordinal", "majority")
    assert result.items["label"][0] == -2
