"""Encoding of ids, targets and item metadata."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import consensio
from consensio.preprocessing.rows import compute_sort_order
from tests.factories import build_table
from tests.preprocessing.helpers import (
    HEADER,
    build_frame,
    get_diagnostic_counts,
    get_error_options,
)

ROWS = st.lists(
    st.tuples(st.integers(-3, 3), st.sampled_from("abc"), st.integers(0, 3), st.sampled_from("xy")),
    min_size=1,
)


@given(ROWS)
def test_every_row_is_assigned_to_its_unit(rows):
    result = consensio.aggregate(
        build_table(*rows), method="majority", target="target", repeats="count"
    )
    sizes = Counter((item, target) for item, _, _, target in rows)
    votes = Counter((item, target, label) for item, _, label, target in rows)
    actual = {row[:3]: row[3] for row in result.probabilities.rows() if row[3]}
    assert actual == {key: count / sizes[key[:2]] for key, count in votes.items()}
    assert result.items.select("item", "target").rows() == sorted(sizes)


def test_target_column_constant_within_items_is_ignored():
    labels = build_table((1, "a", 0, "yes"), (1, "b", 1, "yes"), (2, "a", 1, "no"))
    result = consensio.aggregate(labels)
    assert "target" not in result.items.columns
    assert "target-column-ignored" in get_diagnostic_counts(result)
    assert "target" in consensio.aggregate(labels, target="target").items.columns


def test_target_groups_have_separate_classes():
    answers = {"colour": ["red", "blue"], "size": ["big", "small", "tiny"]}
    rows = [
        (item, rater, classes[(item + rater // 2) % len(classes)], target)
        for item in range(6)
        for rater in range(3)
        for target, classes in answers.items()
    ]
    result = consensio.aggregate(build_table(*rows), method="dawid-skene")
    pairs = {(target, label) for target in answers for label in answers[target]}
    assert set(result.probabilities.select("target", "label").rows()) == pairs
    assert set(result.details["confusion"].select("target", "label").rows()) == pairs
    assert result.raters["n_labels"].to_list() == [12] * 3


@given(st.permutations(["1,,x", "1,,x", "1,NA,x", "1,a,y", "2,,y", "2,a,y", "2,b,x", "3,,x"]))
def test_anonymous_raters_are_distinct_in_any_row_order(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "anonymous.csv"
    results = []
    for ordering in rows, sorted(rows):
        path.write_text(HEADER + "\n".join(ordering))
        results.append(consensio.aggregate(path))
    assert results[0].items["n_labels"].to_list() == [4, 3, 1]
    assert results[0].raters["rater"].to_list() == ["a", "b"]
    assert_frame_equal(results[0].items, results[1].items, check_exact=True)


@pytest.mark.parametrize(
    ("rows", "expected", "code"),
    [
        ("1,a,x\n1,b,x\n1,c,y", ["x"], "single-item"),
        ("1,a,x\n2,a,y", ["x", "y"], "single-rater"),
        ("1,a,x\n1,b,x\n2,a,x", ["x", "x"], "single-class"),
        ("1,a,x\n2,b,y", ["x", "y"], "no-overlap"),
        ("1,a,x\n1,b,x\n2,c,y\n2,d,y", ["x", "y"], "disconnected-raters"),
        ("1,a,x\n1,b,x\n1,c,\n2,a,y\n2,c,NaN", ["x", "y"], "raters-without-labels"),
    ],
)
def test_degenerate_design_returns_labels_and_diagnostic(rows, expected, code, write):
    result = consensio.aggregate(write(HEADER + rows))
    assert result.items["label"].to_list() == expected
    assert code in get_diagnostic_counts(result)


def test_unicode_forms_of_ids_and_labels_merge():
    rows = [(1, "Jos\u00e9", "caf\u00e9"), (2, "Jose\u0301", "cafe\u0301"), (2, "b", "caf\u00e9")]
    result = consensio.aggregate(build_frame(rows))
    assert result.items["label"].to_list() == ["café", "café"]
    assert result.raters["rater"].to_list() == ["José", "b"]


def test_constant_item_column_raises_only_with_repeats(write):
    repeated = "".join(f"sentiment,r{row % 5},{row % 2}\n" for row in range(500))
    path = write("Task,rater,label\n" + repeated)
    options = get_error_options(path, "column 'Task' is 'sentiment' in all 500 rows")
    assert options.keys() == {"item", "repeats"}
    distinct = "".join(f"poll,r{row},{row % 3 > 0}\n" for row in range(500))
    result = consensio.aggregate(write("Task,rater,label\n" + distinct))
    assert "constant-item-column" in get_diagnostic_counts(result)


def test_keep_and_exclude_rater_flags_are_repeatable(write, cli):
    path = write("item,rater,label,text,confidence\n1,a,x,hi,9\n1,b,y,,9\n1,c,y,hi,9\n2,a,x,ho,3\n")
    options = "--keep text --keep confidence --exclude-rater b --exclude-rater c"
    run = cli("aggregate", path, "--method", "majority", *options.split())
    assert run.out.splitlines() == [
        "item,label,confidence,tied,n_labels,source,text,confidence_kept",
        "1,x,1.0,false,1,raters,hi,9",
        "2,x,1.0,false,1,raters,ho,3",
    ]
    assert "no rater 'z'" in cli("aggregate", path, "--exclude-rater", "z").err


@pytest.mark.parametrize("name", ["truth", "rater", "above"])
def test_kept_column_is_not_cast_by_name(name):
    columns = {"item": [1, 1, 2], "worker": [7, 8, 7], "label": [0, 1, 1], name: [0.75, 0.75, 0.5]}
    result = consensio.aggregate(pl.DataFrame(columns), rater="worker", keep=[name])
    for frame in result.items, result.probabilities, result.next(10):
        assert set(frame.select("item", name).rows()) == {(1, 0.75), (2, 0.5)}


def test_oversized_cell_raises(write):
    path = write(HEADER + "1,a,x\n1,b," + "y" * 2_000_000 + "\n")
    with pytest.raises(consensio.InputError, match="row 3 is longer than the limit"):
        consensio.aggregate(path)


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 5, 2**31, 2**32 - 1])] * 3), min_size=1))
def test_compute_sort_order_is_stable_for_any_key_width(rows):
    keys = np.array(rows, np.uint32).T.copy()
    assert compute_sort_order(list(keys)).tolist() == sorted(range(len(rows)), key=rows.__getitem__)
