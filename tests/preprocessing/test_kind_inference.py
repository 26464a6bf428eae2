"""Inference of the kind and the classes."""

import polars as pl
import pytest

import consensio
from tests.factories import build_table
from tests.preprocessing.helpers import build_frame, get_diagnostic_counts, get_error_options


@pytest.mark.parametrize(
    ("labels", "options", "kind"),
    [
        (["cat", "dog"], {}, "nominal"),
        ([True, False], {}, "nominal"),
        (range(20), {}, "nominal"),
        ([1.0, 2.0], {}, "nominal"),
        ([1.5, 2], {}, "continuous"),
        ([1.5, 2], {"method": "majority"}, "nominal"),
        (range(30), {"method": "median"}, "continuous"),
        (range(30), {"method": "majority"}, "nominal"),
        (range(3), {"method": "separating-width"}, "ordinal"),
        (["cat", "dog"], {"method": "separating-width"}, "nominal"),
        (["bad", "good"], {"order": "bad, good"}, "ordinal"),
    ],
)
def test_kind_is_inferred_from_labels_method_and_order(labels, options, kind):
    frame = pl.DataFrame({"label": pl.Series(labels, strict=False), "rater": 0})
    assert consensio.aggregate(frame.with_row_index("item"), **options).kind == kind


def test_many_distinct_integers_require_kind():
    labels = build_frame([(item, "a", item) for item in range(21)])
    assert get_error_options(labels, "21 distinct integers") == {"kind": None}


def test_a_plain_kind_applies_to_all_questions(write):
    path = write("item,rater,mood,stars,size\n1,a,sad,1,0.5\n1,b,sad,2.0,0.7\n2,a,glad,2,1.5\n")
    result = consensio.aggregate(path, "nominal", question="mood,stars")
    classes = result.probabilities.group_by("target").agg(pl.col("label").unique().sort())
    assert dict(classes.rows()) == {"mood": ["glad", "sad"], "stars": ["1", "2"]}


def test_free_text_labels_raise():
    labels = build_frame([(row // 3, row % 3, f"I think that {row}") for row in range(300)])
    assert "label" in get_error_options(labels, "free text")


def test_case_variants_merge_into_most_frequent_spelling():
    labels = build_table((1, "a", "Yes"), (1, "b", "yes "), (1, "c", "yes"), (1, "d", "None"))
    result = consensio.aggregate(labels, method="majority")
    assert result.probabilities.rows() == [(1, "None", 0.25), (1, "yes", 0.75)]
    assert "case-merged" in get_diagnostic_counts(result)
    assert len(consensio.aggregate(labels, case="keep").probabilities) == 3


def test_order_may_include_unused_grades():
    result = consensio.aggregate(build_table((1, "a", 3), (2, "a", 1)), order="3,2,1")
    assert result.probabilities["label"].to_list() == [3, 2, 1] * 2
